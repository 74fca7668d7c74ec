"""Suspension, changes to the spec, deadlines, and the ways in which a job ends."""

import pytest

from sandbox.jobs import Job, manifest, variables
from tests.e2e.light_job import HOLD_AT, LightJob


def test_a_crash_gives_a_new_attempt_in_the_same_pods(cluster):
    job = LightJob(cluster).wait_until_held()
    pods = job.pod_names()

    job.inject("crash", rank=1)
    job.wait_for_attempt(2)

    status = job.finish()
    (failure,) = status["recentFailures"]
    assert (failure["reason"], failure["rank"], failure["step"]) == ("WorkerCrashed", 1, HOLD_AT)
    assert (status["restarts"], status["totalRestarts"], job.pod_names()) == (0, 1, pods)
    cluster.kubectl("wait", "--for=condition=Complete", f"tj/{job.name}", "--timeout=0")
    cluster.wait_for(lambda: [pod["status"]["phase"] for pod in job.pods()] == ["Succeeded"] * 2, "the pods to end")
    assert {"AttemptStarted", "WorkerCrashed", "Completed"} <= set(job.event_reasons())


def test_suspending_saves_first_and_frees_the_pods(cluster):
    job = LightJob(cluster).wait_until_held()

    job.patch(suspend=True)
    assert job.wait_for_phase("Suspended")["checkpoint"]["latestStep"] == HOLD_AT
    assert cluster.pods(job.name) == []
    job.patch(suspend=False)

    status = job.finish()
    assert (status["attempt"], status["totalRestarts"], status["recentFailures"]) == (2, 0, [])
    assert job.lost_no_step()


def test_a_fatal_exit_code_ends_the_job_at_once(cluster):
    job = LightJob(cluster, env=variables(FAULT="exit-42"), recovery={"fatalExitCodes": [42]})

    status = job.wait_for_phase("Failed")

    assert (status["attempt"], status["recentFailures"][0]["exitCode"]) == (1, 42)
    assert status["message"].startswith("FatalExitCode: rank 1 on ")
    cluster.wait_for(lambda: [pod["status"]["phase"] for pod in job.pods()] == ["Failed"] * 2, "the pods to end")


@pytest.mark.slow
@pytest.mark.ci
def test_a_changed_spec_saves_first_and_keeps_the_pods_if_it_can(cluster):
    job = LightJob(cluster).wait_until_held()
    pods = job.pod_names()

    job.patch(args=["--ignored"], recovery={"maxRestarts": 7})
    job.wait_for_attempt(2)
    assert job.pod_names() == pods
    job.patch(resources={"requests": {"cpu": 0.01}})
    job.wait_for_attempt(3)
    assert not set(job.pod_names()) & set(pods)

    assert job.finish()["totalRestarts"] == 0
    assert job.lost_no_step()


@pytest.mark.slow
def test_a_job_held_at_its_last_restart_goes_on_once_fixed(cluster):
    job = LightJob(cluster, env=variables(FAULT="crash"), recovery={"maxRestarts": 1, "onExhausted": "Suspend"})
    assert "an injected crash" in job.wait_for_phase("Suspended")["message"]
    assert cluster.pods(job.name) == []

    job.patch(env=[variable for variable in job.manifest["spec"]["env"] if variable["name"] != "FAULT"])

    assert job.finish()["attempt"] == 3


@pytest.mark.slow
@pytest.mark.ci
def test_the_deadline_saves_first_and_the_ttl_leaves_the_claim(cluster):
    job = LightJob(cluster).wait_until_held()

    job.patch(activeDeadlineSeconds=1)
    status = job.wait_for_phase("Failed")
    assert status["message"].startswith("DeadlineExceeded")
    assert status["checkpoint"]["latestStep"] == HOLD_AT

    job.patch(ttlSecondsAfterFinished=1)
    cluster.wait_for(lambda: cluster.get("tj", job.name) is None and not cluster.pods(job.name), "the job to go")
    assert (job.volume / "saved").exists()


@pytest.mark.slow
def test_only_a_script_that_reports_progress_can_time_out(cluster):
    recovery = {"hangTimeoutSeconds": 1, "startupTimeoutSeconds": 1, "maxRestarts": 1}
    silent = Job(cluster, manifest("silent", nodes=1, command=["sleep", "infinity"], recovery=recovery))
    silent.wait_for_phase("Running")
    recovery["progressPattern"] = r"step (?P<step>\d+)"
    expected = Job(cluster, manifest("expected", nodes=1, command=["sleep", "infinity"], recovery=recovery))

    assert [one["reason"] for one in expected.wait_for_phase("Failed")["recentFailures"]] == ["StartupTimedOut"] * 2
    assert (silent.status["phase"], silent.status["attempt"]) == ("Running", 1)
