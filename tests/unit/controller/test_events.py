"""Every Event of the operator's own is posted once, whatever the workers and the API server do."""

import pytest

from oarlock.controller.kube import ApiError
from oarlock_agent.protocol import Outcome, WorkerEvent, WorkerFailure
from tests.unit.builders import job
from tests.unit.controller.rig import Operator
from tests.unit.simulation import World

POSTS = "POST .*/events"


def training(run, **spec):
    return Operator(run, World(job(**spec)).run_to_step(6))


def chatter(operator, round_):
    for name, machine in operator.world.machines.items():
        machine.tell(events=[WorkerEvent("", "Chatter", f"{round_} {name} {number}") for number in range(8)])


def crash(operator):
    for machine in operator.world.machines.values():
        machine.stop(Outcome.FAILED, WorkerFailure("WorkerCrashed", "boom", exit_code=1))


def test_a_script_gets_sixty_events_a_minute_and_crowds_out_none_of_the_operators(run):
    operator = training(run)
    for round_ in range(10):
        chatter(operator, round_)
        operator.run_pass(after=1)
    assert operator.event_reasons() == ["Chatter"] * 60

    crash(operator)
    operator.run_pass(after=1)

    assert operator.event_reasons()[60:] == ["WorkerCrashed", "AttemptStarted"]


def test_a_script_cannot_take_the_key_of_an_event_of_the_operators(run):
    operator = training(run, recovery={"maxRestarts": 0})
    operator.world.member(0).tell(events=[WorkerEvent("", "Failed", "")])
    operator.run_pass()

    crash(operator)
    operator.run_pass()

    assert operator.server.stored("events")[-1]["message"].endswith("(maxRestarts of 0 reached)")


def test_events_that_stay_in_the_reports_of_a_large_job_are_each_posted_once(run):
    operator = training(run, nodes=40, recovery={"hangTimeoutSeconds": 0})
    chatter(operator, 0)

    for _ in range(30):
        operator.run_pass(after=20)

    assert operator.server.count(POSTS) == len(operator.event_reasons()) == 320


@pytest.mark.parametrize("code", [0, 403, 429, 500])
def test_a_failed_post_is_retried_ever_more_slowly_even_after_the_job_has_ended(run, code):
    operator = training(run, recovery={"maxRestarts": 0})
    operator.server.refuse(POSTS, code)
    crash(operator)
    operator.run_pass()
    for machine in operator.world.machines.values():
        machine.show(all_ended=True)
    waits = [operator.run_pass()]
    for _ in range(7):
        waits.append(operator.run_pass(after=waits[-1] or 0))
    assert waits == [1, 2, 4, 8, 16, 32, 60, 60]

    operator.server.refusals.clear()

    assert (operator.run_pass(after=60), operator.run_pass()) == (0, None)
    assert sorted(operator.event_reasons()) == ["Failed", "WorkerCrashed"]


def test_an_event_that_the_api_server_calls_invalid_holds_up_no_other(run):
    operator = training(run)
    operator.server.refuse(POSTS, 422)
    chatter(operator, 0)
    operator.run_pass()
    operator.server.refusals.clear()

    crash(operator)
    operator.run_pass()

    assert operator.event_reasons() == ["WorkerCrashed", "AttemptStarted"]


def test_an_event_that_is_always_refused_holds_up_no_other_and_is_given_up_after_an_hour(run):
    operator = training(run)
    call = operator.server.call

    async def deny_one(method, url, body=None, **options):
        if body and body.get("reason") == "WorkerCrashed":
            raise ApiError(403, "denied by a policy")
        return await call(method, url, body, **options)

    operator.server.call = deny_one
    crash(operator)
    operator.run_pass()
    operator.world.member(0).tell(attempt=2, events=[WorkerEvent("", "Chatter", "")])
    operator.run_pass(after=5)
    assert operator.event_reasons() == ["AttemptStarted", "Chatter"]

    operator.run_pass(after=3600)

    assert operator.reconciler.memories["team", "job"].outbox.due_in is None


def test_a_new_operator_repeats_no_event(run):
    operator = training(run)
    chatter(operator, 0)
    operator.run_pass()

    operator.reconciler.forget_all()

    assert (operator.run_pass(), operator.event_reasons()) == (5, ["Chatter"] * 16)
