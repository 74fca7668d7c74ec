"""The operator's side of the checkpoint volume."""

import pytest

from oarlock.api.quantity import parse_bytes
from sandbox.kubernetes import storage
from tests.e2e.light_job import LightJob

pytestmark = [pytest.mark.slow, pytest.mark.ci]


def claim(cluster, name):
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "16Mi"}}}
    cluster.apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec})


def test_the_claim_grows_before_it_fills_and_no_further_than_max_size(cluster):
    job = LightJob(cluster, checkpoint={"volume": {"size": "16Mi", "maxSize": "20Mi"}}).wait_until_held()

    (job.volume / "ballast").write_bytes(bytes(14 * 2**20))

    def capacity():
        return parse_bytes(cluster.status("light-checkpoints", "pvc")["capacity"]["storage"])

    cluster.wait_for(lambda: capacity() == 20 * 2**20, "the claim to grow")
    assert job.finish()["attempt"] == 1
    assert "VolumeGrowing" in job.event_reasons()


def test_a_claim_that_cannot_grow_says_so_and_training_goes_on(cluster):
    volume = {"size": "16Mi", "storageClassName": storage.FIXED_CLASS}
    job = LightJob(cluster, checkpoint={"volume": volume}).wait_until_held()

    job.patch(checkpoint={"volume": {"size": "32Mi"}})

    cluster.wait_for(lambda: "VolumeCannotGrow" in job.event_reasons(), "the Event")
    assert job.finish()["attempt"] == 1


def test_an_expansion_that_a_quota_refused_goes_through_once_the_quota_is_gone(cluster):
    job = LightJob(cluster, nodes=1).wait_until_held()
    cluster.kubectl("create", "quota", "storage", "--hard=requests.storage=16Mi")
    cluster.wait_for(lambda: cluster.status("storage", "quota")["used"], "the quota to be in force")
    job.patch(checkpoint={"volume": {"size": "32Mi"}})
    cluster.wait_for(lambda: "VolumeCannotGrow" in job.event_reasons(), "the refusal")

    cluster.delete("quota", "storage")

    cluster.wait_for(lambda: cluster.status("light-checkpoints", "pvc")["capacity"]["storage"] == "32Mi", "growth", 90)


def test_an_existing_claim_is_used_under_its_sub_path_and_left_alone(cluster):
    claim(cluster, "team")
    job = LightJob(cluster, hold=False, checkpoint={"volume": {"existingClaim": "team", "subPath": "runs/a"}})
    job.wait_for_phase("Complete")

    cluster.delete("tj", job.name, "--cascade=foreground", wait=True)

    assert (cluster.claim_path("team") / "runs/a/result").exists()
    assert [one["metadata"].get("ownerReferences") for one in cluster.list("pvc")] == [None]


def test_a_strangers_claim_of_the_same_name_is_not_adopted(cluster):
    claim(cluster, "light-checkpoints")

    job = LightJob(cluster, checkpoint={"volume": {"size": "16Mi", "retention": "Delete"}})

    job.wait_for_message("Oarlock did not make it")
    assert "ownerReferences" not in cluster.get("pvc", "light-checkpoints")["metadata"]
    assert cluster.pods(job.name) == []
