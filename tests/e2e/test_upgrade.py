"""From each release to this checkout and back, under running jobs. A release is built from the repository's history."""

import subprocess

import pytest

from sandbox.kubernetes.layout import OPERATOR_NAMESPACE, RELEASE, REPOSITORY
from tests.e2e import faults
from tests.e2e.faults import FIRST, LAST, SLOW_FROM
from tests.e2e.light_job import LightJob
from tests.e2e.training import STEPS, logged_steps, training, weights

pytestmark = [pytest.mark.slow, pytest.mark.ci, pytest.mark.exclusive]


@pytest.fixture(params=sorted(path.parent.name for path in REPOSITORY.glob("tests/released/*/names.json")))
def release(request, tmp_path):
    archive = subprocess.run(["git", "-C", REPOSITORY, "archive", request.param], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks commit {request.param}: run `git fetch --unshallow`")
    subprocess.run(["tar", "--extract", "--directory", tmp_path], input=archive.stdout, check=True)
    return tmp_path


def wait_for_operator(cluster, image, *jobs):
    def images():
        pods = cluster.in_namespace(OPERATOR_NAMESPACE).list("pods", "app.kubernetes.io/component=operator")
        return [pod["spec"]["containers"][0]["image"] for pod in pods]

    cluster.wait_for(lambda: images() == [image], f"only {image} to run")
    for job in jobs:
        job.wait_until_the_operator_acts()


def wait_until_held(job, attempt):
    def held(status):
        return status["attempt"] >= attempt and status["group"]["current"]["step"] >= attempt * SLOW_FROM

    return job.wait_until(held, f"attempt {attempt} to be held")


def record(job):
    status = job.status
    return status["attempt"], [failure["reason"] for failure in job.failures], job.pod_names()


def test_jobs_train_on_through_an_upgrade_and_a_rollback_and_recover_under_both(cluster, release):
    released = cluster.install_from(release)
    assert released["operator"] != cluster.operator_image
    wait_for_operator(cluster, released["operator"])
    undisturbed = training(cluster, "undisturbed", 2)
    old = training(cluster, "old", 2, **faults.sabotaged(cluster, FAULT="hold"))
    wait_until_held(old, 1)
    pods = old.pod_names()

    cluster.upgrade_chart()
    wait_for_operator(cluster, cluster.operator_image, old)
    new = LightJob(cluster, "new").wait_until_held()
    assert record(old) == (1, [], pods)

    cluster.signal_worker(pods[LAST])
    wait_until_held(old, 2)
    assert record(old) == (2, ["WorkerCrashed"], pods)

    cluster.delete("pod", pods[FIRST])
    wait_until_held(old, 3)
    assert {pod["spec"]["containers"][0]["image"] for pod in old.pods()} == {released["trainer"]}
    assert set(pods) & set(old.pod_names()) == {pods[LAST]}
    before = record(old), record(new)

    cluster.helm("rollback", RELEASE, f"--namespace={OPERATOR_NAMESPACE}", "--wait")
    wait_for_operator(cluster, released["operator"], old, new)
    assert (record(old), record(new)) == before

    cluster.delete("pod", new.pod_names()[LAST])
    new.wait_for_attempt(2)
    assert (new.finish()["totalRestarts"], new.lost_no_step()) == (0, True)
    (old.volume / "release").touch()
    status = old.wait_for_phase("Complete")
    undisturbed.wait_for_phase("Complete")
    assert weights(old) == weights(undisturbed)
    assert (record(old)[:2], status["totalRestarts"]) == ((3, ["WorkerCrashed", "Disrupted"]), 1)
    assert set(logged_steps(old)) == set(range(1, STEPS + 1))
