import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from oarlock_trainer.checkpoints import store
from oarlock_trainer.checkpoints.manifest import Completion
from oarlock_trainer.checkpoints.store import Superseded, Writer
from tests.trainer.checkpoints.builders import commit, contents, debris, fill, publish, steps


def test_racing_attempts_get_different_numbers(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        writers = list(pool.map(Writer.take, [tmp_path] * 32))
    assert sorted(writer.number for writer in writers) == list(range(1, 33))
    assert [writer.number for writer in writers if writer.is_current()] == [32]


def test_checkpoints_copied_from_elsewhere_stay_older_than_new_ones(tmp_path):
    for _ in range(5):
        writer = Writer.take(tmp_path / "old")
    copied = commit(writer, 10).folder
    shutil.copytree(copied, tmp_path / "new" / copied.name)
    commit(Writer.take(tmp_path / "new"), 11)
    assert steps(tmp_path / "new") == [11, 10]


def test_order_ignores_file_times_and_name_length(tmp_path):
    writer = Writer.take(tmp_path)
    for age, step in enumerate([9, 999_999, 1_000_000]):
        folder = commit(writer, step).folder
        for path in [folder, *folder.iterdir()]:
            os.utime(path, (1000 - age, 1000 - age))
    assert steps(tmp_path) == [1_000_000, 999_999, 9]


def test_a_renamed_checkpoint_is_damaged(tmp_path):
    commit(Writer.take(tmp_path), 1).folder.rename(tmp_path / "step-000009-w1")
    assert [entry.damage for entry in store.history(tmp_path)] == ["its manifest is that of step-000001-w1"]


def test_sweep_removes_unfinished_work_but_not_a_later_writers(tmp_path):
    first, second = Writer.take(tmp_path), Writer.take(tmp_path)
    fill(second.begin(), "half")
    first.sweep()
    assert len(debris(tmp_path)) == 1
    Writer.take(tmp_path).sweep()
    assert debris(tmp_path) == []


def test_files_that_we_did_not_write_are_never_deleted(tmp_path):
    writer = Writer.take(tmp_path)
    old = commit(writer, 1)
    theirs = ["notes.txt", "step-000001/a", f"{old.folder.name}/sub/b", "final/c", ".oarlock/scratch/d"]
    for name in theirs:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    writer.discard(old.folder, old.manifest)
    publish(writer, 1)
    (tmp_path / "final/c").write_text("another c")
    publish(writer, 2)
    writer.sweep()
    left = contents(tmp_path)
    assert {name.encode() for name in [*theirs, "another c"]} <= set(left.values())
    assert [text for name, text in left.items() if name.endswith("shard.pt")] == [b"model 2"]


def test_discarding_a_linked_checkpoint_leaves_what_it_points_at(tmp_path):
    elsewhere = commit(Writer.take(tmp_path / "other"), 1).folder
    (elsewhere / "notes.txt").write_text("theirs")
    before = contents(tmp_path / "other")
    writer = Writer.take(tmp_path / "own")
    (writer.root / elsewhere.name).symlink_to(elsewhere)
    [linked] = store.history(writer.root)
    writer.discard(linked.folder, linked.manifest)
    assert (steps(writer.root), contents(tmp_path / "other")) == ([], before)


def test_a_writer_paused_at_any_point_changes_nothing_once_it_is_superseded(tmp_path, monkeypatch):
    """The old attempt commits, prunes and publishes. A new one takes over just before its n-th change."""

    def run(root, pause_at):
        old = Writer.take(root)
        first = commit(old, 1)
        publish(old, 1)
        changes, taken_over = 0, None

        def pausing(original):
            def change(*arguments, **options):
                nonlocal changes, taken_over
                changes += 1
                if changes == pause_at:
                    new = Writer.take(root)
                    new.sweep()
                    commit(new, 50)
                    publish(new, 50)
                    taken_over = visible(root)
                return original(*arguments, **options)

            return change

        with monkeypatch.context() as patch, suppress(Superseded, FileNotFoundError):
            for name in ("mkdir", "rename", "open", "listdir"):
                patch.setattr(os, name, pausing(getattr(os, name)))
            commit(old, 2)
            old.discard(first.folder, first.manifest)
            old.sweep()
            publish(old, 2)
        return taken_over

    def visible(root):
        return {name: text for name, text in contents(root).items() if Path(name).parts[0] != ".oarlock"}

    pause_at = 1
    while taken_over := run(root := tmp_path / str(pause_at), pause_at):
        assert visible(root) == taken_over
        assert (steps(root)[0], Completion.read(root / "final").step) == (50, 50)
        pause_at += 1
    assert pause_at > 20


def test_a_superseded_writer_says_what_happened(tmp_path):
    old = Writer.take(tmp_path)
    Writer.take(tmp_path)
    with pytest.raises(Superseded, match="give each a subPath of its own"):
        old.begin()
    assert debris(tmp_path) == []
