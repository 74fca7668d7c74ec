"""The work queue: one pass of a job at a time, and none forgotten."""

import asyncio
import time

import pytest

from oarlock.controller.kube import ApiError
from oarlock.controller.queue import WorkQueue

A, B = ("team", "a"), ("team", "b")


def passes(run, run_pass, additions, seconds=60):
    """When each pass began. `additions` are (seconds, key)."""
    began = []

    async def scenario():
        queue, start = WorkQueue(), time.monotonic()

        async def noted(key):
            began.append((round(time.monotonic() - start, 1), key))
            return await run_pass(key)

        workers = [asyncio.create_task(queue.work(noted)) for _ in range(4)]
        for moment, key in additions:
            asyncio.get_running_loop().call_later(moment, queue.add, key)
        await asyncio.sleep(seconds)
        assert not any(worker.done() for worker in workers)

    run(scenario())
    return began


def test_changes_during_a_pass_make_one_more_after_it_and_hold_no_other_job_up(run):
    began = passes(run, lambda _: asyncio.sleep(10), [(0, A), (1, A), (2, A), (3, B)])
    assert began == [(0, A), (3, B), (10, A)]


def test_a_change_takes_the_place_of_the_pass_that_was_asked_for(run):
    began = passes(run, lambda _: asyncio.sleep(0, result=20), [(0, A), (5, A)])
    assert [moment for moment, _ in began] == [0, 5, 25, 45]


@pytest.mark.parametrize("error", [ApiError(500, "etcd is away"), KeyError("a bug")])
def test_a_failing_pass_is_retried_ever_more_slowly_until_one_succeeds(run, error):
    outcomes = iter([*[error] * 9, None, error, None])

    async def run_pass(_):
        if outcome := next(outcomes):
            raise outcome

    began = [moment for moment, _ in passes(run, run_pass, [(0, A), (50, A)])]
    assert began == [0, 0.1, 0.3, 0.7, 1.5, 3.1, 6.3, 12.7, 22.7, 32.7, 50, 50.1]
