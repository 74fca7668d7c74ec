"""The built-in trainer's checkpoints on real claims, as a job's owner sees them."""

import errno
import json
import re

import pytest

from oarlock.api.job import START_FROM_DIR
from oarlock.api.quantity import parse_bytes
from oarlock.formats.folder import history
from sandbox.jobs import Job, manifest
from tests.e2e import faults
from tests.trainer.checkpoints.builders import flip_a_byte

pytestmark = pytest.mark.slow

# A checkpoint takes 1.7 MB.
MODEL = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
ENDLESS = 100_000


def training(cluster, steps, name="job", nodes=1, checkpoint=(), **spec):
    trainer = {
        "model": {"config": MODEL},
        "data": {"train": "/usr/share/common-licenses/GPL-3", "sequenceLength": 32},
        "steps": steps,
        "globalBatchSize": 4,
        "microBatchSize": 2,
        "schedule": {"name": "Constant"},
        "logging": {"everySteps": 1},
    }
    checkpoint = {"volume": {"size": "16Mi"}, "everySteps": 2, **dict(checkpoint)}
    return Job(cluster, manifest(name, nodes=nodes, trainer=trainer, checkpoint=checkpoint, **spec))


def crawling(cluster, **spec):
    job = training(cluster, ENDLESS, nodes=2, **faults.sabotaged(cluster), **spec)
    job.wait_until(lambda status: status["checkpoint"]["latestStep"] >= faults.SLOW_FROM, "checkpoints", timeout=600)
    return job


def completed(job):
    return job.wait_for_phase("Complete", timeout=600)


def logged(job):
    return [json.loads(line) for line in (job.volume / "metrics.jsonl").read_text().split("\n")[:-1]]


def weights(job):
    return (job.volume / "final/model.safetensors").read_bytes()


def event(job, reason):
    def find():
        return next((event for event in job.cluster.events(job.name) if event["reason"] == reason), None)

    return job.cluster.wait_for(find, f"the Event {reason}")


def fill_up(path):
    with path.open("ab", buffering=0) as file, pytest.raises(OSError) as full:
        while True:
            file.write(bytes(2**16))
    assert full.value.errno == errno.ENOSPC


@pytest.mark.ci
def test_a_full_disk_shows_in_status_and_as_an_event_and_the_save_is_tried_again(cluster):
    job = crawling(cluster)
    ballast = job.volume / "ballast"

    def is_failing(_):
        fill_up(ballast)  # Again and again, since a prune may just have made room.
        return job.status["checkpoint"]["error"]

    job.wait_until(is_failing, "a failed save")
    status = job.wait_until(lambda status: "saving fails" in status["message"], "the message")
    assert "No space left on device" in status["checkpoint"]["error"]
    assert event(job, "CheckpointFailed")["type"] == "Warning"
    last_good = history(job.volume)[0]
    assert last_good.step == status["checkpoint"]["latestStep"]
    assert last_good.manifest.content_problem(last_good.folder) is None
    job.wait_until(lambda now: now["progress"]["step"] > status["progress"]["step"], "training to go on")

    ballast.unlink()

    status = job.wait_until(lambda status: status["checkpoint"]["latestStep"] > last_good.step, "a good save")
    assert (status["attempt"], status["checkpoint"].get("error")) == (1, None)


def test_a_damaged_checkpoint_and_another_node_count_are_met_on_resume(cluster):
    job = crawling(cluster)
    job.patch(suspend=True)
    job.wait_for_phase("Suspended")
    newest, before = history(job.volume)
    assert newest.step == logged(job)[-1]["step"]
    flip_a_byte(next(newest.folder.glob("*rank_1_*optim_states.pt")))

    job.patch(suspend=False, nodes=1)

    job.wait_until(lambda status: status["checkpoint"]["latestStep"] > newest.step, "new checkpoints", timeout=600)
    assert f"Falling back to step {before.step}" in event(job, "CheckpointDamaged")["message"]
    assert "to world size 1" in event(job, "Resharded")["message"]
    assert next(line["step"] for line in logged(job) if line["attempt"] == 2) == before.step + 1


@pytest.mark.ci
def test_a_small_claim_grows_before_step_1_and_another_job_forks_from_it(cluster):
    origin = training(cluster, 6, "origin", checkpoint={"volume": {"size": "2Mi", "maxSize": "16Mi"}})
    assert completed(origin)["attempt"] == 1
    assert "VolumeGrowing" in origin.event_reasons()
    assert "CheckpointFailed" not in origin.event_reasons()

    start_from = {"claimName": "origin-checkpoints", "step": 4, "restore": "All"}
    fork = training(cluster, 6, "fork", checkpoint={"startFrom": start_from})

    completed(fork)
    mounts = fork.pods()[0]["spec"]["containers"][0]["volumeMounts"]
    assert [mount.get("readOnly") for mount in mounts if mount["mountPath"] == START_FROM_DIR] == [True]
    assert [line["step"] for line in logged(fork)] == [5, 6]
    assert weights(fork) == weights(origin)
    assert "step 4 of origin-checkpoints" in event(fork, "StartedFrom")["message"]


def test_a_job_applied_again_goes_on_from_its_claim(cluster):
    def anew(steps, size):
        cluster.delete("tj", "job", "--cascade=foreground", wait=True)
        return training(cluster, steps, checkpoint={"volume": {"size": size}})

    job = anew(4, "2Mi")
    message = job.wait_for_phase("Failed", timeout=600)["message"]
    size = re.match(r"InvalidConfig: .*too small.* Set checkpoint.volume.size to (\w+),", message)[1]
    assert parse_bytes(size) < 8 * 2**20

    job = anew(4, size)
    completed(job)
    assert "CheckpointFailed" not in job.event_reasons()
    lines, model = logged(job), weights(job)

    assert completed(anew(4, size))["checkpoint"]["latestStep"] == 4
    assert (logged(job), weights(job)) == (lines, model)

    assert completed(anew(6, "16Mi"))["checkpoint"]["latestStep"] == 6
    assert [line["step"] for line in logged(job)] == [1, 2, 3, 4, 5, 6]
    assert weights(job) != model
