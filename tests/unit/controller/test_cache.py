"""The cache against watches and lists that arrive late, twice or not at all."""

import asyncio

import pytest

from oarlock.controller.cache import Store

KEY = ("team", "job")


def body(version, uid="a", name="pod"):
    return {"metadata": {"name": name, "uid": uid, "resourceVersion": str(version)}}


@pytest.fixture
def store():
    return Store(lambda body: int(body["metadata"]["resourceVersion"]), lambda _: KEY, lambda _: None)


def relist(store, *bodies, meanwhile=lambda: None):
    async def listing():
        meanwhile()
        for one in bodies:
            yield one

    asyncio.run(store.replace(listing(), lambda _: True))


def test_a_late_event_does_not_undo_a_newer_one(store):
    store.put(body(10))
    store.put(body(9))
    assert store.group(KEY) == {"pod": 10}


def test_an_amendment_holds_until_its_version_comes_whole(store):
    store.put(body(5))
    relist(store, body(6), meanwhile=lambda: store.amend(body(10), lambda _: "amended"))
    store.amend(body(11, uid="b"), lambda _: "another pod's")
    store.put(body(7))
    assert store.group(KEY) == {"pod": "amended"}
    store.put(body(10))
    store.amend(body(10), lambda _: "late")
    assert store.group(KEY) == {"pod": 10}


def test_a_deleted_object_does_not_come_back(store):
    store.remove(body(10))
    store.put(body(9))
    assert store.group(KEY) == {}


def test_a_late_deletion_spares_the_successor(store):
    store.put(body(12, uid="b"))
    store.remove(body(11))
    assert store.group(KEY) == {"pod": 12}


def test_a_list_removes_what_a_watch_missed_but_not_what_came_since(store):
    store.put(body(1))
    relist(store, meanwhile=lambda: store.put(body(5, uid="b", name="new")))
    assert store.group(KEY) == {"new": 5}


def test_a_list_wins_after_etcd_is_restored(store):
    store.put(body(900))
    relist(store, body(7))
    assert store.group(KEY) == {"pod": 7}
