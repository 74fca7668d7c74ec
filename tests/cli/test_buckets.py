"""The commands on a bucket, with the user's own credentials."""

import json
import os
import sys

import pytest
import yaml

from oarlock.formats.bucket import parts
from oarlock.formats.bucket.store import BucketStore
from sandbox import buckets
from sandbox.harness import CORPUS, LLAMA
from sandbox.jobs import manifest
from tests.cli.process import Command
from tests.stores.contents import commit, publish


@pytest.fixture
def store(bucket, monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 3)
    store = BucketStore(bucket / "run")
    writer = store.take()
    commit(writer, 10), commit(writer, 20), publish(writer, 20)
    writer.write(writer.begin(30), "shard.pt", lambda sink: sink.write(b"half of it"))
    return store


def test_only_what_is_committed_is_listed(oarlock, store):
    listed = oarlock("checkpoints", "--url", f"{store.root}/", "-ojson").json["items"]
    assert [(one["name"], one["tags"]) for one in listed] == [
        ("final", ["final"]),
        ("step-000020-w1", ["latest"]),
        ("step-000010-w1", []),
    ]
    assert f"The model is in {store.model().folder}" in oarlock("checkpoints", "--url", store.root).err


@pytest.mark.parametrize(
    ("options", "file", "content"),
    [([], "final/adapter/é #%?.bin", "model 20"), (["--step=10"], "step-000010-w1/shard.pt", "step 10")],
)
def test_a_download_is_the_folder_that_a_volume_would_hold(oarlock, store, falter, tmp_path, options, file, content):
    falter(buckets.flaky(share=0.1))
    assert oarlock("download", "job", "--url", store.root, *options).code == 0
    assert (tmp_path / "job" / file).read_text() == content


def test_damage_is_found_and_nothing_appears(oarlock, store, tmp_path):
    (store.model().folder / "model.bin").write_bytes(b"model 21")
    (store.history()[0].folder / "shard.pt.00001").write_bytes(b"p 3")
    for options in ([], ["--step=20"]):
        result = oarlock("download", "job", "--url", store.root, *options)
        assert (result.code, "checksum" in result.err) == (1, True)
    assert not list((tmp_path / "job").glob("[!.]*"))


@pytest.mark.parametrize("is_named_final", [False, True])
def test_a_models_own_url_gets_the_command_that_fetches_it(oarlock, store, tmp_path, is_named_final):
    name = "final" if is_named_final else store.model().folder.name
    advice = oarlock("download", "job", "--url", store.root / name).err.partition("write ")[2]
    assert oarlock("download", "job", *advice.split()).code == 0
    assert (tmp_path / "job" / name / "model.bin").read_text() == "model 20"


def test_an_attempt_that_only_an_earlier_job_of_the_name_had_is_found(oarlock, bucket):
    for key, text in {"1/job-0-0-aaaaa": "old 1", "2/job-0-0-aaaaa": "old 2", "1/job-0-0-bbbbb": "new 1"}.items():
        (bucket / f"attempts/{key}.log").write_bytes(text.encode())
    last, first, second = (
        oarlock("logs", "job", "--url", bucket, *more) for more in ([], ["--attempt=1"], ["--attempt=2"])
    )
    assert [one.out for one in (last, first, second)] == ["[job-0] new 1\n", "[job-0] new 1\n", "[job-0] old 2\n"]
    assert (first.err, "an earlier job's" in second.err) == ("", True)


@pytest.mark.parametrize(("model", "said"), [("typo", "there is no folder s3://"), ("run", "Its model is s3://")])
def test_check_with_storage_refuses_a_model_that_is_not_there(oarlock, store, bucket, tmp_path, model, said):
    trainer = {"model": {"nameOrPath": f"{bucket}/{model}"}, "data": {"train": "/data"}, "steps": 1}
    job = manifest("job", trainer=trainer, checkpoint={"storage": {"url": f"{bucket}/new"}})
    (tmp_path / "job.yaml").write_text(yaml.dump(job))
    results = [oarlock("check", "job.yaml", *options) for options in ([], ["--storage"])]
    assert [(result.code, said in result.out) for result in results] == [(0, True), (1, True)]


def test_check_does_not_repeat_a_key_in_a_models_url(oarlock, bucket, tmp_path):
    trainer = {"model": {"nameOrPath": "s3://me:hunter2@bucket/model"}, "data": {"train": "/data"}, "steps": 1}
    job = manifest("job", trainer=trainer, checkpoint={"storage": {"url": f"{bucket}/new"}})
    (tmp_path / "job.yaml").write_text(yaml.dump(job))
    result = oarlock("check", "job.yaml")
    assert "with no credentials" in result.out
    assert "hunter2" not in result.out + result.err


def test_each_writers_metrics_are_joined(oarlock, store, tmp_path):
    for name, text in {"w000010.jsonl": "third\n", "w000002.jsonl": "first\nsecond\n"}.items():
        (store.root / "metrics.jsonl.d" / name).write_bytes(text.encode())
    assert oarlock("download", "job", "--url", store.root, "--path=metrics.jsonl").err == ""
    assert (tmp_path / "job/metrics.jsonl").read_text() == "first\nsecond\nthird\n"


@pytest.mark.parametrize(
    ("url", "code", "said"),
    [
        ("s3://no-such-bucket/run", 1, "the bucket does not exist"),
        ("https://bucket/run", 2, "write it as in s3://"),
        ("s3://me:hush-word@bucket/run", 1, "with no credentials"),
    ],
)
def test_a_wrong_url_is_explained(oarlock, bucket, url, code, said):
    result = oarlock("checkpoints", "--url", url)
    assert (result.code, said in result.err, "hush" in result.err) == (code, True, False)


def test_check_tries_the_bucket_and_reads_data_from_it(oarlock, bucket, falter, tmp_path):
    (bucket / "data/a.txt").upload(CORPUS)
    trainer = {"model": {"config": LLAMA}, "data": {"train": f"{bucket}/data/*", "sequenceLength": 32}, "steps": 1}
    job = manifest("job", trainer=trainer, checkpoint={"storage": {"url": f"{bucket}/run", "secretName": "keys"}})
    (tmp_path / "job.yaml").write_text(yaml.dump(job))

    result = oarlock("check", "job.yaml", "--storage", "--data", "--no-estimate")
    assert (result.code, "honours create-if-absent" in result.out, f"{bucket}/data" in result.out) == (0, True, True)

    falter(lambda *_: "overwrite")
    result = oarlock("check", "job.yaml", "--storage", "--no-estimate")
    assert (result.code, "lets create-if-absent overwrite" in result.out) == (1, True)


def test_a_local_run_leaves_its_logs_in_the_bucket_without_the_keys(oarlock, bucket, tmp_path):
    script = "import os, sys; print(*map(os.getenv, ['OARLOCK_CHECKPOINT_URL', 'AWS_ACCESS_KEY_ID'])); sys.exit(3)"
    checkpoint = {"storage": {"url": f"{bucket}/run/", "secretName": "keys"}}
    job = manifest("job", command=[sys.executable, "-c", script], checkpoint=checkpoint, recovery={"maxRestarts": 0})
    (tmp_path / "job.yaml").write_text(json.dumps(job))

    Command("run", "job.yaml", cwd=tmp_path).ends_with(1)

    assert f"] {bucket}/run ***" in oarlock("logs", "job", "--attempt=1", "--url", f"{bucket}/run").out
    assert os.listdir(tmp_path) == ["job.yaml"]
