"""What every kind of store promises."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from oarlock.formats import stores
from oarlock.formats.objects import path as object_path
from oarlock.formats.store import Attempt, Superseded
from tests.stores.contents import commit, publish, put, stored, visible
from tests.trainer.checkpoints.builders import manifest


@pytest.fixture(params=["folder", "s3", "azure"])
def root(request, tmp_path, credentials):
    if request.param == "folder":
        return tmp_path / "volume"
    if request.param == "s3":
        return request.getfixturevalue("bucket") / "runs/a run"
    credentials(**request.getfixturevalue("azurite"))
    return object_path.BucketPath.parse(f"az://tests/{os.urandom(4).hex()}/a run")


@pytest.fixture
def store(root):
    return stores.at(root)


@pytest.fixture
def before_each_step(root, monkeypatch):
    """Has `action` called before each system call or request with which a store reads or changes its names."""

    def install(patch, action):
        on_disk = [(os, name) for name in ("mkdir", "rename", "open", "listdir")]
        for owner, name in on_disk if isinstance(root, Path) else [(object_path, "call")]:
            original = getattr(owner, name)
            patch.setattr(owner, name, lambda *a, original=original, **k: (action(), original(*a, **k))[1])

    return install


def test_an_empty_store_holds_nothing(store):
    assert (store.history(), store.model()) == ([], None)


def test_what_is_committed_is_read_back_newest_first_and_a_draft_is_not(store):
    first = store.take()
    commit(first, 9), commit(first, 1_000_000)
    second = store.take()
    commit(second, 5)
    second.write(second.begin(6), "shard.pt", lambda sink: sink.write(b"half"))

    assert visible(store) == (["step 5", "step 1000000", "step 9"], None)
    assert [store.size_problem(entry.folder, entry.manifest) for entry in store.history()] == [None] * 3


def test_racing_attempts_get_different_numbers_and_one_is_current(store):
    with ThreadPoolExecutor(4) as pool:
        writers = list(pool.map(lambda _: store.take(), range(8)))

    numbers = [writer.number for writer in writers]
    assert len(set(numbers)) == 8
    assert [writer.number for writer in writers if writer.is_current()] == [max(numbers)]


def test_a_step_that_is_committed_again_counts_once(store, root):
    writer = store.take()
    commit(writer, 1), commit(writer, 1)
    writer.sweep()
    assert (visible(store), len(stored(root))) == ((["step 1"], None), 2)


def test_pruned_replaced_and_unfinished_work_leaves_nothing(store, root):
    writer = store.take()
    old = commit(writer, 1)
    publish(writer, 1)
    commit(writer, 2), publish(writer, 2)
    assert writer.discard(old.folder, old.manifest) is None
    needed = stored(root)
    writer.write(writer.begin(3), "shard.pt", lambda sink: sink.write(b"half"))

    store.take().sweep()

    assert (visible(store), stored(root), len(needed)) == ((["step 2"], "model 2"), needed, 2 + 3)


def test_only_our_own_files_are_deleted(store, root):
    writer = store.take()
    added, edited, untouched = (commit(writer, step) for step in (1, 2, 3))
    shard = "shard.pt" if isinstance(root, Path) else "shard.pt.00000"
    theirs = [root / "notes.txt", root / "step-000001/a", added.folder / "sub/b", edited.folder / shard]
    theirs = [put(path, b"their own") for path in (*theirs, publish(writer, 1) / "README.md")]

    spared = [writer.discard(one.folder, one.manifest) for one in (added, edited, untouched)]
    publish(writer, 2)
    store.take().sweep()

    assert (spared, [entry.step for entry in store.history()]) == (["sub/b", "shard.pt", None], [2, 1])
    assert [path.read_bytes() for path in theirs] == [b"their own"] * 5


def test_damage_is_named(store):
    writer = store.take()
    entry = commit(writer, 1)
    longer = entry.manifest.files["shard.pt"].model_copy(update={"size": 7})
    assert "has 6 bytes instead of 7" in store.size_problem(entry.folder, manifest(1, files={"shard.pt": longer}))
    assert "is missing" in store.size_problem(entry.folder, manifest(1, files={"other.pt": longer}))

    put(entry.folder / "manifest.json", b"{}")
    put(publish(writer, 1) / "model.bin", b"an edit, and longer")

    assert [one.damage for one in store.history()] == ["manifest.json does not match its checksum"]
    assert store.changes_to(store.model()) == ([], ["model.bin"])


def work(writer, first):
    commit(writer, 2)
    writer.discard(first.folder, first.manifest)
    writer.sweep()
    publish(writer, 2)


def test_a_writer_paused_at_any_point_changes_nothing_once_it_wakes_after_its_successor(
    root, before_each_step, monkeypatch
):
    def run(store, pause_at):
        old = store.take()
        first = commit(old, 1)
        publish(old, 1)
        steps, left_by_the_successor = itertools.count(1), []

        def let_the_successor_work():
            if next(steps) == pause_at:
                (new := store.take()).sweep()
                for step in (50, 51):
                    commit(new, step)
                publish(new, 50)
                left_by_the_successor.append((new, visible(store)))

        with monkeypatch.context() as patch, suppress(Superseded, FileNotFoundError):
            before_each_step(patch, let_the_successor_work)
            work(old, first)
        return left_by_the_successor

    for pause_at in itertools.count(1):
        store = stores.at(root / str(pause_at))
        if not (found := run(store, pause_at)):
            break
        ((new, seen),) = found
        assert visible(store) == seen and (seen[0][0], seen[1]) == ("step 51", "model 50")
        new.sweep()
        assert len(stored(store.root)) == 2 * len(seen[0]) + 3, "something of the old writer's is left"
    assert pause_at > 20


def test_a_kill_at_any_point_loses_nothing_and_leaves_nothing(root, before_each_step, monkeypatch):
    for kill_at in itertools.count(1):
        store, steps = stores.at(root / str(kill_at)), itertools.count(1)
        writer = store.take()
        first = commit(writer, 1)
        publish(writer, 1)

        def die(steps=steps, kill_at=kill_at):
            if next(steps) >= kill_at:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            before_each_step(patch, die)
            work(writer, first)
        store.take().sweep()

        checkpoints, model = visible(store)
        assert checkpoints in (["step 1"], ["step 2", "step 1"], ["step 2"]) and model in ("model 1", "model 2")
        assert len(stored(store.root)) == 2 * len(checkpoints) + 3
        if next(steps) <= kill_at:
            break
    assert kill_at > 20 and (checkpoints, model) == (["step 2"], "model 2")


def test_an_attempt_paused_at_any_point_of_its_take_over_never_fences_its_successor(
    root, before_each_step, monkeypatch
):
    for pause_at in itertools.count(1):
        store, steps, successors = stores.at(root / str(pause_at)), itertools.count(1), []

        def let_the_successor_in(store=store, steps=steps, successors=successors, pause_at=pause_at):
            if next(steps) == pause_at:
                successors.append(store.take(Attempt("job", 10)))

        with monkeypatch.context() as patch, suppress(Superseded):
            before_each_step(patch, let_the_successor_in)
            store.take(Attempt("job", 9))
        if not successors:
            break
        assert successors[0].is_current()
        assert store.take(Attempt("applied-again", 1)).is_current()
    assert pause_at > 3


def test_a_replaced_writer_is_told_what_happened(store):
    old = store.take()
    store.take()
    with pytest.raises(Superseded, match=r"a later attempt has taken over .* If two jobs share this"):
        old.begin(1)
