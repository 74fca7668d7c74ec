"""Two replicas and one Lease."""

import asyncio
import time

import pytest

from oarlock.controller.kube import ApiError
from oarlock.controller.lease import DURATION_SECONDS, Lease
from tests.unit.controller.api_server import ApiServer


class Replica:
    def __init__(self, server, name, monkeypatch):
        monkeypatch.setattr("socket.gethostname", lambda: name)
        self.server, self.told, self.link = server, [], "up"
        self.lease = Lease(self, "system/oarlock", lambda: self.told.append("gained"), lambda: self.told.append("lost"))
        self.task = asyncio.create_task(self.lease.keep_trying())

    async def call(self, *arguments, **options):
        if self.link == "hung":
            await asyncio.sleep(40)
        if self.link == "down":
            raise ApiError(0, "no answer")
        return await self.server.call(*arguments, **options)


@pytest.fixture
def pair(run, monkeypatch):
    async def start():
        server = ApiServer()
        replicas = [Replica(server, name, monkeypatch) for name in ("first", "second")]
        await asyncio.sleep(61)
        return replicas

    return run(start())


async def seconds_until_second_leads(first, second):
    start = time.monotonic()
    while not second.lease.is_held():
        assert time.monotonic() < start + 60
        await asyncio.sleep(0.05)
    assert not first.lease.is_held()
    return time.monotonic() - start


def test_the_leader_stays_for_as_long_as_it_renews(pair):
    assert [(one.lease.is_held(), one.told) for one in pair] == [(True, ["gained"]), (False, [])]


@pytest.mark.parametrize("link", ["down", "hung"])
def test_a_leader_that_cannot_renew_stops_before_another_starts_and_later_learns_of_it(run, pair, link):
    first, second = pair
    first.link = link

    assert DURATION_SECONDS - 2 <= run(seconds_until_second_leads(*pair)) <= DURATION_SECONDS + 1

    first.link = "up"
    run(asyncio.sleep(60))
    assert (first.told, first.lease.is_held(), second.lease.is_held()) == (["gained", "lost"], False, True)


def test_a_leader_that_stops_hands_over_at_once(run, pair):
    pair[0].task.cancel()
    run(pair[0].lease.release())
    assert run(seconds_until_second_leads(*pair)) < 1


def test_a_replica_that_stands_by_releases_nothing(run, pair):
    run(pair[1].lease.release())
    assert pair[0].server.stored("leases")[0]["spec"]["holderIdentity"].startswith("first_")


def test_a_restarted_leader_does_not_wait_for_its_own_lease(run, pair, monkeypatch):
    async def restart():
        pair[0].task.cancel()
        again = Replica(pair[0].server, "first", monkeypatch)
        await asyncio.sleep(0.1)
        return again

    assert run(restart()).lease.is_held()
