"""Jobs with no claim, whose model, data and checkpoints are in a bucket that falters. Each ends as if undisturbed."""

import json
import re

import pytest
import yaml

from oarlock.formats import files
from oarlock.formats.bucket.store import BucketStore
from oarlock.formats.objects.path import BucketPath
from sandbox import buckets
from sandbox.jobs import Job, manifest
from sandbox.kubernetes.layout import OPERATOR_NAMESPACE, REPOSITORY
from tests.cli.process import Command
from tests.e2e import faults
from tests.e2e.faults import FIRST, LAST, SLOW_FROM
from tests.e2e.training import MODEL, SAVE_EVERY

pytestmark = pytest.mark.slow
STEPS = 60
_undisturbed = []


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    from tests.trainer.specimens import ROWS, save_model, write_rows

    folder = tmp_path_factory.mktemp("inputs")
    save_model(folder / "model", MODEL)
    (folder / "data").mkdir()
    write_rows(folder / "data/a.jsonl", ROWS[:9])
    write_rows(folder / "data/b.jsonl", ROWS[9:])
    return folder


@pytest.fixture
def bucket(cluster, credentials, inputs):
    credentials(**cluster.make_bucket())
    bucket = BucketPath.parse(f"s3://{cluster.namespace}").waiting(120)
    for name in files.files_under(inputs):
        (bucket / name).upload(inputs / name)
    yield bucket
    cluster.set_bucket("well")


def training(cluster, name="victim", secret="bucket-keys", **spec):
    root = f"s3://{cluster.namespace}"
    trainer = {
        "model": {"nameOrPath": f"{root}/model"},
        "data": {"train": f"{root}/data/*.jsonl", "sequenceLength": 64},
        "steps": STEPS,
        "globalBatchSize": 4,
        "microBatchSize": 2,
        "optimizer": {"learningRate": 0.003},
        "zero": {"stage": 3},
        "logging": {"everySteps": 1},
    }
    checkpoint = {"storage": {"url": f"{root}/runs/{name}", "secretName": secret}, "everySteps": SAVE_EVERY}
    return Job(cluster, manifest(name, trainer=trainer, checkpoint=checkpoint, **spec))


def weights(bucket, name):
    return (BucketStore(bucket / f"runs/{name}").model().folder / "model.safetensors").read_bytes()


@pytest.fixture
def undisturbed(cluster, bucket):
    """Its weights. From here on the bucket throttles, fails, resets or loses the reply to one request in four."""
    if not _undisturbed:
        assert training(cluster, "undisturbed").wait_for_phase("Complete")["attempt"] == 1
        _undisturbed.append(weights(bucket, "undisturbed"))
    cluster.set_bucket("flaky")
    return _undisturbed[0]


def midway(job):
    job.wait_until(lambda status: status["progress"]["step"] >= SLOW_FROM, "the job is midway")
    return job


def causes(job):
    status = job.wait_for_phase("Complete", timeout=600)
    job.cluster.set_bucket("well")
    return [(failure["reason"], failure["charged"]) for failure in status["recentFailures"]]


@pytest.mark.ci
def test_a_crash_is_survived_and_all_can_be_read_also_after_the_job_is_deleted(
    cluster, bucket, undisturbed, oarlock, tmp_path
):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    job = training(cluster, **faults.sabotaged(cluster, FAULT="crash", FAULT_RANK=LAST))
    url = f"{bucket}/runs/victim"

    assert causes(job) == [("WorkerCrashed", True)]
    assert cluster.list("pvc") == []
    assert (job.status["checkpoint"]["url"], job.status["checkpoint"]["latestStep"]) == (url, STEPS)
    oarlock("download", "victim").ends_with(0)
    assert (tmp_path / "victim/final/model.safetensors").read_bytes() == undisturbed
    prompt = AutoTokenizer.from_pretrained(tmp_path / "victim/final")("abc", return_tensors="pt")
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "victim/final")(**prompt).logits.isfinite().all()
    listed = oarlock("checkpoints", "victim", "-ojson").ends_with(0).out
    assert [(one["step"], one["tags"]) for one in json.loads(listed)["items"]] == [
        (STEPS, ["final"]),
        (STEPS, ["latest"]),
        (STEPS - SAVE_EVERY, []),
    ]
    shown = cluster.describe() + json.dumps([cluster.list("pods"), cluster.list("tj")])
    shown += cluster.in_namespace(OPERATOR_NAMESPACE).kubectl("logs", "deployment/oarlock")
    assert buckets.KEY not in shown and buckets.SECRET not in shown

    cluster.delete("tj", "victim", "--cascade=foreground", wait=True)

    assert "give --url" in oarlock("checkpoints", "victim").ends_with(1).err
    assert oarlock("checkpoints", "--url", url, "-ojson").ends_with(0).out == listed
    log = oarlock("logs", "victim", "--attempt=1", "--url", url).ends_with(0).out
    assert re.search(r"\[victim-1\] .*ValueError: an injected crash", log)
    oarlock("download", "victim", "--url", url, "--path=metrics.jsonl").ends_with(0)
    lines = map(json.loads, (tmp_path / "victim/metrics.jsonl").read_text().splitlines())
    assert {line["step"] for line in lines if "loss" in line} == set(range(1, STEPS + 1))


def test_an_outage_of_minutes_delays_a_save_and_a_restart_and_fails_nothing(cluster, bucket, undisturbed):
    job = midway(training(cluster, **faults.sabotaged(cluster, FAULT="hold")))
    cluster.set_bucket("cut")
    pods = job.pod_names()

    cluster.signal_worker(pods[FIRST])
    job.wait_for_message("Waiting for the bucket")
    cluster.set_bucket("flaky")
    job.wait_until(lambda status: status["progress"]["step"] >= 2 * SLOW_FROM, "the second attempt is held")
    cluster.set_bucket("cut")
    job.patch(recovery={"hangTimeoutSeconds": 30})
    for pod in pods:
        cluster.exec(pod, "touch", faults.RELEASE_IN_POD, container="trainer")
    job.wait_until(lambda status: "will be tried again" in status["checkpoint"]["error"], "a save has failed")
    job.wait_until(lambda status: status["progress"]["step"] > 4 * SAVE_EVERY - 2, "training has gone on")
    cluster.set_bucket("flaky")

    assert causes(job) == [("WorkerCrashed", True)]
    assert (weights(bucket, "victim"), job.status["checkpoint"].get("error")) == (undisturbed, None)


def evict(job):
    job.cluster.evict(midway(job).pod_names()[FIRST])


def delete_all_pods(job):
    job.cluster.kubectl("delete", "pods", *midway(job).pod_names(), "--wait=false")


def kill_node(job):
    job.cluster.kill(midway(job).nodes()[FIRST])


def partition(job):
    node = midway(job).nodes()[FIRST]
    job.cluster.cut(node)
    job.wait_for_attempt(2)
    job.cluster.heal(node)


def notice_the_hang(job):
    midway(job).patch(recovery={"hangTimeoutSeconds": 15})
    job.wait_until(lambda status: status["attempt"] == 2, "a restart")
    job.patch(recovery={"hangTimeoutSeconds": 300})


@pytest.mark.exclusive
@pytest.mark.parametrize(
    ("inside", "outside", "cause"),
    [
        ("kill-in-save", lambda _: None, ("WorkerCrashed", True)),
        ("hang", notice_the_hang, ("Hung", True)),
        (None, evict, ("Disrupted", False)),
        (None, delete_all_pods, ("Disrupted", False)),
        (None, kill_node, ("NodeLost", False)),
        (None, partition, ("NodeLost", False)),
    ],
    ids=["kill in a save", "hang", "eviction", "all pods deleted", "dead node", "partition"],
)
def test_a_fault_changes_nothing_and_leaves_nothing(cluster, bucket, undisturbed, inside, outside, cause):
    fault = {"FAULT": inside, "FAULT_RANK": LAST} if inside else {}
    with faults.away_from_the_operator(cluster):
        job = training(cluster, **faults.sabotaged(cluster, **fault))
        job.wait_for_phase("Running")

    outside(job)

    assert causes(job) == [cause]
    assert weights(bucket, "victim") == undisturbed
    kept = [name[:12] for name in (bucket / "runs/victim").children()[1] if name.startswith(("step-", "final-"))]
    assert kept == ["final-000060", "step-000050-", "step-000060-"]


def test_a_wrong_key_fails_the_job_at_once_and_is_never_shown(cluster, bucket):
    keys = cluster.get("secret", "bucket-keys")["data"]
    wrong = {"metadata": {"name": "wrong"}, "data": keys, "stringData": {"AWS_ACCESS_KEY_ID": "not-our-key"}}
    cluster.apply({"apiVersion": "v1", "kind": "Secret", **wrong})

    status = training(cluster, secret="wrong").wait_for_phase("Failed")

    assert (status["message"].partition(":")[0], status["attempt"]) == ("InvalidConfig", 1)
    assert "the credentials are wrong or have expired (HTTP 403 InvalidAccessKeyId)" in status["message"]
    assert "not-our-key" not in cluster.describe()


def test_the_script_example_loses_no_step_to_an_eviction(cluster, bucket, tmp_path):
    import torch
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    example, script = yaml.safe_load_all((REPOSITORY / "examples/bucket-script.yaml").read_text())
    cluster.apply(script)

    def start(name, **spec):
        storage = example["spec"]["checkpoint"]["storage"] | {"url": f"{bucket}/{name}"}
        return Job(cluster, manifest(name, **example["spec"] | {"checkpoint": {"storage": storage}} | spec))

    def saved(name):
        Command("download", name, "--url", f"{bucket}/{name}", "--path=saves", cwd=tmp_path).ends_with(0)
        *_, last = saves = sorted((tmp_path / name / "saves").iterdir())
        assert [one.name[:6] for one in saves] == ["000250", "000300"]
        dcp_to_torch_save(last, tmp_path / "state.pt")
        return torch.load(tmp_path / "state.pt")["model"]

    start("undisturbed").wait_for_phase("Complete")
    sabotage = faults.sabotaged(cluster, example["spec"]["mounts"])
    evicted = start("evicted", mounts=sabotage["mounts"], env=example["spec"]["env"] + sabotage["env"])

    evict(evicted)

    status = evicted.wait_until(lambda status: status["recentFailures"], "the eviction is recorded")
    assert status["checkpoint"]["latestStep"] == status["recentFailures"][0]["step"]
    assert causes(evicted) == [("Disrupted", False)]
    torch.testing.assert_close(saved("evicted"), saved("undisturbed"), rtol=0, atol=0)
