"""What is particular to a store in a folder. `test_contract.py` has the rest."""

import os
import shutil
from pathlib import Path

import pytest

from oarlock.formats.errors import CheckpointUnusable
from oarlock.formats.folder import FolderWriter, history
from oarlock.formats.manifest import Completion
from tests.trainer.checkpoints.builders import commit, contents, debris, fill, publish, steps


def test_checkpoints_copied_from_elsewhere_stay_older_than_new_ones(tmp_path):
    for _ in range(5):
        writer = FolderWriter.take(tmp_path / "old")
    copied = commit(writer, 10).folder
    shutil.copytree(copied, tmp_path / "new" / copied.name)
    commit(FolderWriter.take(tmp_path / "new"), 11)
    assert steps(tmp_path / "new") == [11, 10]


def test_order_ignores_file_times_and_name_length(tmp_path):
    writer = FolderWriter.take(tmp_path)
    for age, step in enumerate([9, 999_999, 1_000_000]):
        folder = commit(writer, step).folder
        for path in [folder, *folder.iterdir()]:
            os.utime(path, (1000 - age, 1000 - age))
    assert steps(tmp_path) == [1_000_000, 999_999, 9]


def test_a_renamed_checkpoint_is_damaged(tmp_path):
    commit(FolderWriter.take(tmp_path), 1).folder.rename(tmp_path / "step-000009-w1")
    assert [entry.damage for entry in history(tmp_path)] == ["its manifest is that of step-000001-w1"]


def test_sweep_removes_unfinished_work_but_not_a_later_writers(tmp_path):
    first, second = FolderWriter.take(tmp_path), FolderWriter.take(tmp_path)
    fill(second.begin(), "half")
    first.sweep()
    assert len(debris(tmp_path)) == 1
    FolderWriter.take(tmp_path).sweep()
    assert debris(tmp_path) == []


def put(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    return {name: name.encode() for name in names}


def test_files_that_we_did_not_write_stay_where_they_are(tmp_path):
    writer = FolderWriter.take(tmp_path)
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
    publish(FolderWriter.take(root), 1)
    (root / "final/shard.pt").write_text("model X")
    os.utime(root / "final/shard.pt", (0, 0))


def link_to_a_model(root):
    publish(FolderWriter.take(root / "other"), 1)
    (root / "final").symlink_to(root / "other/final")


@pytest.mark.parametrize(
    "prepare",
    [lambda root: put(root, "final"), lambda root: put(root, "final/config.json"), edit_in_place, link_to_a_model],
    ids=["a file", "a model of one's own", "an edit", "a link"],
)
def test_no_model_is_published_over_what_is_not_ours(prepare, tmp_path):
    prepare(tmp_path)
    writer = FolderWriter.take(tmp_path)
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
    publish(FolderWriter.take(tmp_path), 1)
    theirs, renames, rename = put(tmp_path, "final/README.md", "final/sub/model.gguf"), [], Path.rename

    def rename_or_die(path, target):
        renames.append(path)
        if len(renames) == killed_at:
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", rename_or_die)
        publish(FolderWriter.take(tmp_path), 2)
    FolderWriter.take(tmp_path).sweep()
    record = Completion.read(tmp_path / "final")
    assert (record.step, record.content_problem(tmp_path / "final")) == (1 if killed_at <= 2 else 2, None)
    assert theirs.items() <= contents(tmp_path).items() and not debris(tmp_path)


def test_discarding_a_linked_checkpoint_leaves_what_it_points_at(tmp_path):
    elsewhere = commit(FolderWriter.take(tmp_path / "other"), 1).folder
    (elsewhere / "notes.txt").write_text("theirs")
    before = contents(tmp_path / "other")
    writer = FolderWriter.take(tmp_path / "own")
    (writer.root / elsewhere.name).symlink_to(elsewhere)
    [linked] = history(writer.root)
    writer.discard(linked.folder, linked.manifest)
    assert (steps(writer.root), contents(tmp_path / "other")) == ([], before)
