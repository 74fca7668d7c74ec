"""Listing and fetching checkpoints, from a folder that stands in for the volume. The transport is the real one."""

import contextlib
import dataclasses
import os
import sys

import pytest

from oarlock.api.status import CheckpointStatus, Phase
from oarlock.client import volume, volume_access
from oarlock.formats import files
from oarlock.formats.folder import FolderWriter
from oarlock.formats.manifest import Completion, Layout, Manifest
from tests.unit import builders

WEIGHTS = bytes(range(256)) * 1000


def draft_of(writer, salt):
    draft = writer.begin()
    contents = {"weights.pt": WEIGHTS + salt.encode(), "sub folder/é $(x)": b"text", "empty": b""}
    for name, content in contents.items():
        (draft / name).parent.mkdir(exist_ok=True)
        (draft / name).write_bytes(content)
    listed = {name: files.measure(draft / name) for name in contents}
    return draft, {"writer": writer.number, "fingerprint": {}, "files": listed}


@pytest.fixture
def root(tmp_path, monkeypatch):
    root = tmp_path / "volume"
    writer = FolderWriter.take(root)
    layout = Layout(data=2, pipeline=1, tensor=1, zero_stage=2)
    fixed = {"layout": layout, "precision": "fp32", "optimizer": "Adam", "has_all_parameters": True, "state": {}}
    for step, loss in ((10, 2.0), (20, 1.5), (30, 1.75)):
        draft, record = draft_of(writer, str(step))
        writer.commit(draft, Manifest(step=step, samples=step, eval_loss=loss, saved_at=0, **fixed, **record))
    draft, record = draft_of(writer, "final")
    writer.publish(draft, Completion(step=30, **record))
    reach(monkeypatch, volume.on_this_machine(root))
    return root


def reach(monkeypatch, opened):
    monkeypatch.setattr(volume_access, "opened", lambda *_: contextlib.nullcontext(opened))


def tree(folder):
    return {name: (folder / name).read_bytes() for name in files.files_under(folder)}


def test_the_list_marks_final_latest_best_and_damaged(oarlock, root):
    (root / "step-000010-w1/manifest.json").write_text("{}")
    rows = [line.split() for line in oarlock("checkpoints", "--dir", root).out.splitlines()]
    assert [[*row[:6], row[7]] for row in rows[1:]] == [
        ["final", "30", "256.0kB", "-", "-", "-", "final"],
        ["step-000030-w1", "30", "256.0kB", "1.7500", "2", "2", "latest"],
        ["step-000020-w1", "20", "256.0kB", "1.5000", "2", "2", "best"],
        ["step-000010-w1", "10", "-", "-", "-", "-", "damaged:"],
    ]
    assert oarlock("checkpoints", "job", "-ojson").json["items"][2]["tags"] == ["best"]
    assert "is damaged" in oarlock("download", "job", "--step=10").err


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ([], "final"),
        (["--step", "best"], "step-000020-w1"),
        (["--step", "Latest"], "step-000030-w1"),
        (["--step", "30"], "step-000030-w1"),
        (["--path", "step-000010-w1/"], "step-000010-w1"),
    ],
)
def test_a_download_is_the_folder_byte_for_byte(oarlock, root, tmp_path, options, name):
    assert oarlock("download", "job", *options).out.startswith(f"job/{name}: 4 files")
    assert sorted(os.listdir(tmp_path / "job")) == [".oarlockignore", name]
    assert tree(tmp_path / "job" / name) == tree(root / name)


def test_a_model_that_later_checkpoints_have_passed_comes_with_a_remark(oarlock, root):
    assert "trained further" not in oarlock("download", "job").err
    writer = FolderWriter.take(root)
    draft, record = draft_of(writer, "40")
    writer.commit(draft, Manifest.read(root / "step-000030-w1").model_copy(update={"step": 40, **record}))
    assert "of step 30, and the job has since been trained further, to step 40" in oarlock("download", "job").err


def test_a_stream_that_keeps_breaking_is_picked_up_where_it_broke(oarlock, root, tmp_path, monkeypatch):
    cut = f'{sys.executable} "$@" | head -c 70000 | tee -a {tmp_path}/sent'
    reach(monkeypatch, volume.Volume(["sh", "-c", cut, "sh"], str(root), "the claim"))
    assert oarlock("download", "job").code == 0
    assert tree(tmp_path / "job/final") == tree(root / "final")
    assert (tmp_path / "sent").stat().st_size < 1.1 * len(WEIGHTS)


def test_wrong_leftovers_of_an_earlier_try_do_not_get_in(oarlock, root, tmp_path):
    partial = tmp_path / "job/.final.partial/final"
    partial.mkdir(parents=True)
    for name in ("weights.pt", "empty", "stray"):
        (partial / name).write_bytes(b"of another run")
    assert oarlock("download", "job").code == 0
    assert tree(tmp_path / "job/final") == tree(root / "final")


def test_a_flipped_bit_is_found_and_nothing_appears(oarlock, root, tmp_path):
    (root / "final/weights.pt").write_bytes(b"\1" + WEIGHTS[1:] + b"final")
    result = oarlock("download", "job")
    assert (result.code, "final/weights.pt does not match its checksum" in result.err) == (1, True)
    assert not (tmp_path / "job/final").exists()


def test_what_is_there_already_is_verified_and_never_overwritten(oarlock, root, tmp_path):
    assert [oarlock("download", "job", "--to=here").code for _ in range(2)] == [0, 0]
    (tmp_path / "here/final/weights.pt").write_text("mine")
    assert "exists, with other content" in oarlock("download", "job", "--to=here").err
    assert (tmp_path / "here/final/weights.pt").read_text() == "mine"


@pytest.mark.parametrize(
    ("option", "code", "said"),
    [
        ("--step=25", 1, "has no step 25, only final, 30, 20, 10"),
        ("--step=worst", 2, "write final, latest, best or a step number"),
        ("--path=../outside", 1, "is not a file or folder inside the volume"),
        ("--path=absent", 1, "absent: No such file or directory"),
    ],
)
def test_a_wrong_choice_is_explained(oarlock, root, option, code, said):
    result = oarlock("download", "job", option)
    assert (result.code, said in result.err) == (code, True), result.err


def test_a_scripts_own_files_are_listed_and_fetched_by_path(oarlock, tmp_path, monkeypatch):
    (tmp_path / "volume").mkdir()
    (tmp_path / "volume/state.pt").write_bytes(WEIGHTS)
    reach(monkeypatch, volume.on_this_machine(tmp_path / "volume"))
    assert oarlock("checkpoints", "job").out.splitlines()[1].split()[:2] == ["state.pt", "256.0kB"]
    assert "choose with --path among state.pt" in oarlock("download", "job").err
    assert oarlock("download", "job", "--path=state.pt").code == 0
    assert tree(tmp_path / "job") == {".oarlockignore": b"*\n", "state.pt": WEIGHTS}


@pytest.mark.parametrize(
    ("phase", "saved", "has_final", "given"),
    [
        (Phase.COMPLETE, 30, True, "final"),
        (Phase.FAILED, None, True, None),
        (Phase.FAILED, 30, True, None),
        (Phase.FAILED, None, False, None),
        (Phase.FAILED, 30, False, "step-000030-w1"),
    ],
)
def test_an_earlier_runs_files_are_given_only_by_name(oarlock, root, monkeypatch, phase, saved, has_final, given):
    job = builders.job(trainer=builders.TRAINER)
    job.status.phase, job.status.checkpoint = phase, CheckpointStatus(latest_step=saved)
    reach(monkeypatch, dataclasses.replace(volume.on_this_machine(root), job=job))
    if not has_final:
        (root / "final").rename(root.parent / "elsewhere")
    result = oarlock("download", "job")
    assert [path.name for path in root.parent.glob("job/[!.]*")] == ([given] if given else [])
    if not given:
        assert result.code == 1 and "the job is Failed" in result.err
        named = oarlock("download", "job", "--step", "final" if has_final else "latest")
        assert named.code == 0 and "may be an earlier run's" in named.err
