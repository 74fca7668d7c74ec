import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from oarlock.formats import store
from oarlock.formats.errors import CheckpointUnusable
from oarlock.formats.manifest import Completion
from oarlock.formats.store import Superseded, Writer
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


def put(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    return {name: name.encode() for name in names}


def test_files_that_we_did_not_write_stay_where_they_are(tmp_path):
    writer = Writer.take(tmp_path)
    added, edited, untouched = (commit(writer, step) for step in (1, 2, 3))
    publish(writer, 1)
    theirs = put(tmp_path, "notes.txt", "step-000001/a", "final/sub/c", ".oarlock/scratch/d")
    theirs |= put(tmp_path, f"{added.folder.name}/sub/b", f"{edited.folder.name}/shard.pt")
    assert [writer.discard(one.folder, one.manifest) for one in (added, edited, untouched)] == [
        "sub/b",
        "shard.pt",
        None,
    ]
    publish(writer, 2)
    writer.sweep()
    assert theirs.items() | {("final/shard.pt", b"model 2")} <= contents(tmp_path).items()
    assert steps(tmp_path) == [2, 1]


def edit_in_place(root):
    publish(Writer.take(root), 1)
    (root / "final/shard.pt").write_text("model X")
    os.utime(root / "final/shard.pt", (0, 0))


def link_to_a_model(root):
    publish(Writer.take(root / "other"), 1)
    (root / "final").symlink_to(root / "other/final")


@pytest.mark.parametrize(
    "prepare",
    [lambda root: put(root, "final"), lambda root: put(root, "final/config.json"), edit_in_place, link_to_a_model],
    ids=["a file", "a model of one's own", "an edit", "a link"],
)
def test_no_model_is_published_over_what_is_not_ours(prepare, tmp_path):
    prepare(tmp_path)
    writer = Writer.take(tmp_path)
    before = (
        {name: text for name, text in contents(tmp_path).items() if text} if not (tmp_path / "other").exists() else {}
    )
    with pytest.raises(CheckpointUnusable, match=r"left as (it is|they are)"):
        publish(writer, 2)
    writer.sweep()
    assert all((tmp_path / name).read_bytes() == text for name, text in before.items())
    assert (tmp_path / "final").is_symlink() == (not before)


@pytest.mark.parametrize("killed_at", range(1, 6))
def test_a_kill_while_a_model_is_replaced_loses_no_file_of_its_owner(killed_at, tmp_path, monkeypatch):
    publish(Writer.take(tmp_path), 1)
    theirs, renames, rename = put(tmp_path, "final/README.md", "final/sub/model.gguf"), [], Path.rename

    def rename_or_die(path, target):
        renames.append(path)
        if len(renames) == killed_at:
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", rename_or_die)
        publish(Writer.take(tmp_path), 2)
    Writer.take(tmp_path).sweep()
    record = Completion.read(tmp_path / "final")
    assert (record.step, record.content_problem(tmp_path / "final")) == (1 if killed_at <= 2 else 2, None)
    assert theirs.items() <= contents(tmp_path).items() and not debris(tmp_path)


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
