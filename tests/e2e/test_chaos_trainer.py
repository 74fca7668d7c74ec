"""Faults in real DeepSpeed training. Each job must end with the very weights of an undisturbed run."""

import json

import pytest
import safetensors.numpy

from sandbox.jobs import Job, manifest
from tests.e2e import faults
from tests.e2e.faults import FIRST, LAST, SLOW_FROM
from tests.e2e.training import MODEL, SAVE_EVERY, STEPS, crawling, logged_steps, training, undisturbed_weights, weights

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_false_alarm")]


def check_outcome(job, stage, reason, restarts):
    """Returns the one failure."""
    status = job.wait_for_phase("Complete", timeout=600)
    assert weights(job) == undisturbed_weights(job.cluster, stage)
    (failure,) = status["recentFailures"]
    assert (failure["reason"], failure["charged"], status["totalRestarts"]) == (reason, bool(restarts), restarts)
    return failure


def cases(*, first_stage, ci=False):
    """Both nodes and both stages."""
    last = pytest.param(LAST, 5 - first_stage, marks=[pytest.mark.ci] if ci else [])
    return pytest.mark.parametrize(("victim", "stage"), [(FIRST, first_stage), last])


@cases(first_stage=2, ci=True)
def test_a_crash_is_blamed_on_its_rank_and_cured_in_the_same_pods(cluster, victim, stage):
    job = training(cluster, "victim", stage, **faults.sabotaged(cluster, FAULT="crash", FAULT_RANK=victim))
    job.wait_for_phase("Running")
    pods, nodes = job.pod_names(), job.nodes()

    failure = check_outcome(job, stage, "WorkerCrashed", restarts=1)

    assert (failure["rank"], failure["node"], failure["exitCode"]) == (victim, nodes[victim], 1)
    assert failure["message"].endswith("ValueError: an injected crash")
    assert job.pod_names() == pods
    assert f"rank {victim} on {nodes[victim]}, exit code 1: ValueError" in cluster.kubectl("describe", "tj", job.name)
    assert "an injected crash" in (job.volume / f"attempts/1/{pods[victim]}.log").read_text()


@cases(first_stage=2, ci=True)
def test_a_hang_is_blamed_on_the_rank_that_the_others_wait_for(cluster, victim, stage):
    job = training(cluster, "victim", stage, **faults.sabotaged(cluster, FAULT="hang", FAULT_RANK=victim))
    job.wait_for_attempt(1)
    cluster.wait_for(lambda: logged_steps(job)[-1] >= SLOW_FROM - 1, "the hang")
    job.patch(recovery={"hangTimeoutSeconds": 5})
    job.wait_until(lambda status: status["attempt"] == 2, "a restart")
    job.patch(recovery={"hangTimeoutSeconds": 300})

    failure = check_outcome(job, stage, "Hung", restarts=1)

    assert failure["rank"] == victim
    assert "sitecustomize.py" in failure["message"]
    assert f"which rank {victim} never joined" in failure["message"]
    dumps = sorted((job.volume / "attempts/1").glob("*.worker-stack-*.txt"))
    assert [("oarlock_trainer" in dump.read_text()) for dump in dumps] == [True, True]


def test_a_rank_that_spins_while_the_model_is_built_is_no_sign_of_life(cluster):
    job = training(cluster, "victim", 3, **faults.sabotaged(cluster, FAULT="spin", FAULT_RANK=LAST))
    job.wait_for_message("Building the model")
    job.patch(recovery={"startupTimeoutSeconds": 10})
    job.wait_until(lambda status: status["phase"] == "Restarting" or status["attempt"] == 2, "a restart", timeout=120)
    job.patch(recovery={"startupTimeoutSeconds": 1800})

    assert check_outcome(job, 3, "StartupTimedOut", restarts=1)["rank"] == LAST


@cases(first_stage=2, ci=True)
def test_an_eviction_saves_first_and_replaces_one_pod(cluster, victim, stage):
    job = crawling(cluster, stage)
    pods = job.pod_names()

    cluster.evict(pods[victim])

    assert check_outcome(job, stage, "Disrupted", restarts=0)["pod"] == pods[victim]
    assert logged_steps(job) == list(range(1, STEPS + 1))
    assert set(pods) & set(job.pod_names()) == {pods[1 - victim]}


@cases(first_stage=3)
def test_a_kill_during_a_save_goes_back_to_the_checkpoint_before(cluster, victim, stage):
    job = training(cluster, "victim", stage, **faults.sabotaged(cluster, FAULT="kill-in-save", FAULT_RANK=victim))

    failure = check_outcome(job, stage, "WorkerCrashed", restarts=1)

    assert (failure["rank"], failure["exitCode"]) == (victim, 137)
    lines = map(json.loads, (job.volume / "metrics.jsonl").read_text().splitlines())
    resumed_at = next(line["step"] for line in lines if line["attempt"] == 2 and "loss" in line)
    # The save that it died in began at or before its last step, and the one before that had committed.
    assert resumed_at % SAVE_EVERY == 1 and SAVE_EVERY < resumed_at <= failure["step"]


@pytest.mark.exclusive
@cases(first_stage=3, ci=True)
def test_a_dead_node_holds_nothing_up(cluster, victim, stage):
    with faults.away_from_the_operator(cluster):
        job = crawling(cluster, stage)
    pods, nodes = job.pod_names(), job.nodes()

    cluster.kill(nodes[victim])

    assert check_outcome(job, stage, "NodeLost", restarts=0)["node"] == nodes[victim]
    assert set(pods) & set(job.pod_names()) == {pods[1 - victim]}
    assert cluster.get("pod", pods[victim]) is None


@pytest.mark.exclusive
@cases(first_stage=2)
def test_a_partitioned_pod_is_replaced_while_it_lives_on(cluster, victim, stage):
    with faults.away_from_the_operator(cluster):
        job = crawling(cluster, stage)
    pods, nodes = job.pod_names(), job.nodes()

    cluster.cut(nodes[victim])
    job.wait_for_attempt(2)
    cluster.heal(nodes[victim])

    assert check_outcome(job, stage, "NodeLost", restarts=0)["node"] == nodes[victim]
    assert set(pods) & set(job.pod_names()) == {pods[1 - victim]}


@pytest.mark.ci
def test_a_full_gpu_is_cured_with_no_restart_to_spend_and_the_result_stays(cluster):
    def trained(name, **spec):
        trainer = {
            "model": {"config": MODEL | {"attention_dropout": 0.0}},
            "data": {"train": "/usr/share/common-licenses/GPL-3", "sequenceLength": 32},
            "steps": 4,
            "globalBatchSize": 8,
            "optimizer": {"name": "SGD", "learningRate": 0.5},
        }
        job = Job(cluster, manifest(name, trainer=trainer, checkpoint={"volume": {"size": "64Mi"}}, **spec))
        return job, job.wait_for_phase("Complete", timeout=600)

    fault = faults.sabotaged(cluster, FAULT="full-gpu", FAULT_RANK=LAST)
    job, status = trained("victim", recovery={"maxRestarts": 0}, **fault)

    assert status["adjustments"] == {"microBatchSize": 1, "activationCheckpointing": True}
    assert [(one["reason"], one["charged"]) for one in status["recentFailures"]] == [("GPUOutOfMemory", False)] * 3
    assert "microBatchSize goes from 4 to 2" in cluster.kubectl("describe", "tj", job.name)
    ours, theirs = (safetensors.numpy.load(weights(one)) for one in (job, trained("roomy")[0]))
    assert max(abs(ours[name] - theirs[name]).max() for name in theirs) < 1e-5
