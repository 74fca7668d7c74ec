"""Jobs in the queues of a real Kueue. OARLOCK_KUEUE names a checkout of it, with `bin/manager` built."""

import contextlib
import os
from pathlib import Path

import pytest

from oarlock.api.scheduling import QUEUE_LABEL
from tests.e2e import faults, kueue
from tests.e2e.faults import FIRST, LAST
from tests.e2e.light_job import LightJob
from tests.e2e.room import SLOT, priority_class, slots

CHECKOUT = os.environ.get("OARLOCK_KUEUE")
QUEUE, QUOTA = "team-a", 3

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHECKOUT, reason="set OARLOCK_KUEUE to a checkout of Kueue with bin/manager built"),
]


@pytest.fixture(scope="module")
def with_kueue(module_cluster):
    with kueue.running(module_cluster, Path(CHECKOUT).absolute()):
        module_cluster.upgrade_chart("--set=gangScheduler=kueue")
        yield module_cluster


@pytest.fixture
def cluster(with_kueue):
    own = with_kueue.in_namespace(f"kueue-{os.urandom(3).hex()}")
    own.create_namespace()
    kueue.make_queue(own, QUEUE, QUOTA)
    yield own
    own.delete_namespace()


def queued(cluster, name="light", scheduling=None, **spec):
    return LightJob(cluster, name, scheduling={"queue": QUEUE, **(scheduling or {})}, **slots(1), **spec)


def workloads(cluster):
    return [workload["metadata"]["uid"] for workload in cluster.list("workloads")]


def wait_for_use(cluster, count):
    cluster.wait_for(lambda: kueue.slots_in_use(cluster) == count, f"{count} slots of the quota to be in use")


def admitted(cluster, **spec):
    job = queued(cluster, **spec).wait_until_held()
    wait_for_use(cluster, job.manifest["spec"]["nodes"])
    return job


def wait_in_queue(job):
    status = job.wait_for_message(f"waiting in queue {QUEUE}: couldn't assign flavors")
    assert f"insufficient unused quota for {SLOT}" in status["message"]
    assert set(job.nodes()) == {None}
    return status


def wait_until_nothing_is_left(cluster):
    wait_for_use(cluster, 0)
    cluster.wait_for(lambda: not cluster.list("pods") and not workloads(cluster), "the pods and the Workload to go")


def test_a_job_is_admitted_whole_once_another_completes_and_its_wait_counts_against_no_timeout(cluster):
    first = admitted(cluster)
    impatient = {"scheduling": {"placementTimeoutSeconds": 1}, "activeDeadlineSeconds": 1}
    second = LightJob(cluster, "second", labels={QUEUE_LABEL: QUEUE}, **impatient, **slots(1))

    status = wait_in_queue(second)  # Kueue's reason is first read after 2 s
    assert (status["phase"], status["group"]["activeSeconds"], status["group"]["incarnation"]) == ("Pending", 0, 1)
    second.patch(activeDeadlineSeconds=None, scheduling=None)
    first.finish()

    assert second.wait_until_held().finish()["attempt"] == 1
    wait_for_use(cluster, 0)
    assert "finished" in cluster.logs(first.pod_names()[FIRST])


def test_a_replacement_takes_the_place_of_an_evicted_pod_ahead_of_the_queue(cluster):
    job = admitted(cluster)
    pods, workload = job.pod_names(), workloads(cluster)

    cluster.evict(pods[LAST])

    job.wait_for_attempt(2)
    assert (set(pods) & set(job.pod_names()), workloads(cluster)) == ({pods[FIRST]}, workload)
    assert (job.finish()["totalRestarts"], job.lost_no_step()) == (0, True)
    assert cluster.get("pod", pods[LAST]) is None
    assert "ExcessPodDeleted" not in [event["reason"] for event in cluster.events()]


def test_a_replacement_takes_the_place_of_a_pod_on_a_dead_node(cluster):
    with faults.away_from_the_operator(cluster):
        job = admitted(cluster)
    pods, node, workload = job.pod_names(), job.nodes()[FIRST], workloads(cluster)

    cluster.kill(node)
    try:
        job.wait_for_attempt(2)
    finally:
        cluster.revive(node)

    assert (set(pods) & set(job.pod_names()), workloads(cluster)) == ({pods[LAST]}, workload)
    assert (job.finish()["totalRestarts"], [failure["reason"] for failure in job.failures]) == (0, ["NodeLost"])


def test_a_preempted_job_saves_first_and_goes_on_later(cluster):
    low = admitted(cluster, name="low")

    high = queued(cluster, "high", {"priorityClassName": priority_class(cluster, "high", 100)}).wait_until_held()

    status = wait_in_queue(low)
    (failure,) = status["recentFailures"]
    assert (failure["reason"], "Preempted" in failure["message"]) == ("Disrupted", True)
    assert "activeSince" not in status["group"]
    high.finish()
    status = low.finish()
    assert (status["attempt"], status["totalRestarts"], low.lost_no_step()) == (2, 0, True)


def test_a_failed_job_releases_its_quota_and_keeps_its_logs(cluster):
    job = admitted(cluster, recovery={"maxRestarts": 0})

    job.inject("crash", LAST)

    job.wait_for_phase("Failed")
    wait_for_use(cluster, 0)
    assert "an injected crash" in cluster.logs(job.pod_names()[LAST])
    cluster.delete("tj", job.name)
    wait_until_nothing_is_left(cluster)


def test_a_suspended_job_releases_its_quota_and_a_resize_queues_again(cluster):
    job = admitted(cluster)

    job.patch(suspend=True)
    job.wait_for_phase("Suspended")
    wait_until_nothing_is_left(cluster)
    job.patch(suspend=False)
    job.wait_for_attempt(2)

    job.scale(QUOTA + 1)
    job.wait_for_message(f"waiting in queue {QUEUE}: couldn't assign flavors")
    wait_for_use(cluster, 0)
    job.scale(QUOTA)
    assert job.wait_for_attempt(3)["nodes"] == QUOTA
    wait_for_use(cluster, QUOTA)
    assert (job.finish()["totalRestarts"], job.failures, job.lost_no_step()) == (0, [], True)


@pytest.mark.parametrize(("cascade", "operator"), [("background", "up"), ("foreground", "up"), ("background", "down")])
def test_deleted_jobs_release_their_quota_and_their_place_in_the_queue(cluster, cascade, operator):
    running, waiting = admitted(cluster), queued(cluster, "waiting", nodes=QUOTA + 1)
    cluster.wait_for(lambda: len(workloads(cluster)) == 2, "both Workloads")
    assert "finalizers" not in cluster.get("tj", running.name)["metadata"]

    with faults.operator_away(cluster) if operator == "down" else contextlib.nullcontext():
        cluster.kubectl("delete", "tj", running.name, waiting.name, f"--cascade={cascade}", "--timeout=120s")
        if operator == "down":
            cluster.wait_for(
                lambda: all(pod["status"]["phase"] == "Failed" for pod in cluster.pods(running.name)), "pods"
            )
            assert kueue.slots_in_use(cluster) == 2  # Kueue still waits for replacements

    wait_until_nothing_is_left(cluster)
    assert (running.volume / "saved").read_text().startswith("[12,")


def test_a_deleted_namespace_releases_its_quota(cluster):
    admitted(cluster), queued(cluster, "waiting", nodes=QUOTA + 1)
    cluster.wait_for(lambda: len(workloads(cluster)) == 2, "both Workloads")

    cluster.delete("namespace", cluster.namespace)

    wait_until_nothing_is_left(cluster)


def test_min_nodes_is_refused_with_the_reason(cluster):
    status = queued(cluster, minNodes=1).wait_for_phase("Failed")

    assert status["message"].startswith("InvalidConfig: minNodes cannot be used in a Kueue queue")
    assert cluster.list("pods") == []


def test_a_job_in_no_queue_keeps_its_pods_when_scaled_until_there_is_a_default_queue(cluster):
    free = LightJob(cluster, "free", **slots(1)).wait_until_held()
    pods = free.pod_names()
    free.scale(1)
    free.wait_for_attempt(2)
    assert (free.pod_names(), workloads(cluster)) == (pods[:1], [])

    kueue.make_queue(cluster, "default", QUOTA)
    cluster.wait_for(lambda: cluster.status("default", "localqueue")["conditions"], "Kueue to see the default queue")
    LightJob(cluster, "defaulted", **slots(1)).wait_until_held()
    assert [workload["spec"]["podSets"][0]["count"] for workload in cluster.list("workloads")] == [2]


def test_quota_is_released_after_the_chart_has_moved_on_from_kueue(cluster, with_kueue):
    job = admitted(cluster)

    with_kueue.upgrade_chart()
    try:
        cluster.delete("tj", job.name)
        wait_until_nothing_is_left(cluster)
    finally:
        with_kueue.upgrade_chart("--set=gangScheduler=kueue")
