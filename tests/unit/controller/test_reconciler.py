"""One pass: the status is stored first, and nothing happens unless it was."""

import pytest

from oarlock.controller.kube import ApiError
from tests.unit.builders import job
from tests.unit.controller.rig import JOB_URL, KEY, Operator
from tests.unit.simulation import World


@pytest.fixture
def operator(run):
    return Operator(run, World(job()))


def test_the_status_names_the_pods_before_they_are_made(operator):
    assert operator.run_pass() == 5

    assert operator.server.calls[0] == f"PUT {JOB_URL}/status"
    assert len(operator.status["group"]["members"]) == len(operator.server.stored("pods")) == 2


def test_a_pass_with_nothing_new_makes_no_call(run):
    operator = Operator(run, World(job()).run_to_step(6))
    operator.run_pass(after=10)
    operator.server.calls.clear()

    operator.run_pass(after=10)

    assert operator.server.calls == []


def test_a_decision_on_a_stale_job_is_void_and_the_next_pass_reads_the_edit(operator):
    stored = operator.server.objects[JOB_URL]
    operator.server.store(JOB_URL, stored | {"spec": stored["spec"] | {"nodes": 3}})

    assert (operator.run_pass(), operator.server.count("POST")) == (0, 0)

    operator.run_pass()
    assert len(operator.server.stored("pods")) == 3


def test_nothing_is_done_while_the_status_cannot_be_stored(operator):
    operator.server.refuse("PUT", 503)
    with pytest.raises(ApiError):
        operator.run_pass()
    assert operator.server.count("POST") == 0


def test_a_refusal_brings_on_a_pass_that_tells_the_user(operator):
    operator.server.refuse("POST .*/pods", 403)
    operator.run_pass()
    assert operator.woken == [KEY]

    operator.run_pass()

    assert (operator.status["message"], operator.woken) == ("refused with 403", [KEY])


def test_a_suspended_job_comes_back_to_a_refused_expansion(run):
    world = World(job(checkpoint={"volume": {"size": "1Gi"}})).run_to_step(6)
    world.edit(suspend=True)
    world.run(lambda status: status.phase == "Suspended").edit(checkpoint={"volume": {"size": "2Gi"}})
    operator = Operator(run, world)
    operator.server.refuse("PATCH .*/persistentvolumeclaims", 403)

    assert (operator.run_pass(), operator.run_pass(after=10)) == (30, 20)


def test_a_deleted_job_is_forgotten(operator):
    operator.run_pass()
    operator.cache.jobs.remove(operator.server.objects.pop(JOB_URL))

    assert (operator.run_pass(), operator.reconciler.memories) == (None, {})


def test_a_job_that_cannot_be_read_is_told_why_once(operator):
    stored = operator.server.objects[JOB_URL]
    operator.cache.jobs.put(operator.server.store(JOB_URL, stored | {"spec": stored["spec"] | {"nodes": "many"}}))
    operator.run_pass()
    operator.cache.jobs.put(operator.server.objects[JOB_URL])
    operator.run_pass()

    assert operator.status["message"].startswith("the job cannot be read: nodes")
    assert operator.server.calls == [f"PATCH {JOB_URL}/status"]
