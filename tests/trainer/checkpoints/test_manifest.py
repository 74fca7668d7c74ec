import json
import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oarlock.formats.folder import FolderWriter
from oarlock.formats.manifest import Damaged, Manifest, NewerFormat, checksum
from tests.trainer.checkpoints.builders import commit, flip_a_byte, manifest

# As released. Every later version must still read this very text.
VERSION_1 = """
{"formatVersion": 1, "step": 400, "writer": 3, "fingerprint": {"seed": 0},
 "files": {"shard.pt": {"size": 0, "xxh128": "99aa06d3014798d86001c324468d497f"}},
 "samples": 6400, "evalLoss": 2.5, "layout": {"data": 2, "pipeline": 1, "tensor": 1, "zeroStage": 3},
 "precision": "bf16", "optimizer": "Adam", "hasAllParameters": true, "state": {}, "savedAt": 1.5,
 "checksum": "f74d15d3d2a7087e4975f0ccb4312065"}
"""


def write_changed(folder, **changes):
    content = json.loads(VERSION_1) | changes
    del content["checksum"]
    (folder / "manifest.json").write_text(json.dumps(content | {"checksum": checksum(content)}))


@pytest.mark.parametrize("text", [VERSION_1, "\ufeff" + VERSION_1.replace("\n", "\r\n")], ids=["plain", "BOM and CRLF"])
def test_reads_version_1(tmp_path, text):
    (tmp_path / "manifest.json").write_bytes(text.encode())
    (tmp_path / "shard.pt").touch()
    read = Manifest.read(tmp_path)
    assert (read.step, read.samples, read.eval_loss, read.layout.zero_stage) == (400, 6400, 2.5, 3)
    assert read.content_problem(tmp_path) is None


def test_passes_over_fields_from_a_later_release(tmp_path):
    write_changed(tmp_path, novel=1, files={"a": {"size": 1, "xxh128": "0", "novel": 1}})
    assert Manifest.read(tmp_path).size_bytes == 1


def test_a_newer_format_is_not_taken_for_damage(tmp_path):
    write_changed(tmp_path, formatVersion=2, layout="unheard of")
    with pytest.raises(NewerFormat, match="format version 2"):
        Manifest.read(tmp_path)


@pytest.mark.parametrize("name", ["../other", "/absolute"])
def test_lists_only_files_inside_its_folder(tmp_path, name):
    write_changed(tmp_path, files={name: {"size": 1, "xxh128": "0"}})
    with pytest.raises(Damaged, match="outside its folder"):
        Manifest.read(tmp_path)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.data())
def test_a_changed_manifest_is_damaged_or_means_the_same(tmp_path_factory, data):
    text = bytearray(VERSION_1.encode())
    at = data.draw(st.integers(0, len(text) - 1))
    text[at : at + data.draw(st.sampled_from([0, 1, len(text)]))] = data.draw(st.binary(max_size=2))
    folder = tmp_path_factory.mktemp("manifest")
    (folder / "manifest.json").write_bytes(text)
    try:
        read = Manifest.read(folder)
    except Damaged:
        return
    assert read == Manifest.model_validate(json.loads(VERSION_1))


@pytest.mark.parametrize(
    ("now", "differences"),
    [
        ({"seed": 0, "data": "a"}, ""),
        ({"seed": 0, "data": "a", "novel": 1}, "novel was not set and is now 1"),
        ({"seed": 0}, 'data was "a" and is now not set'),
        ({"seed": 1, "data": "b"}, 'seed was 0 and is now 1; data was "a" and is now "b"'),
    ],
)
def test_names_the_parts_in_which_runs_differ(now, differences):
    assert manifest(1, fingerprint={"seed": 0, "data": "a"}).differences(now) == differences


def test_checkpoints_can_be_listed_and_verified_without_torch(tmp_path):
    writer = FolderWriter.take(tmp_path)
    commit(writer, 1)
    flip_a_byte(commit(writer, 2).folder / "shard.pt")
    script = """
import pathlib, sys
from oarlock_trainer.checkpoints import store
for entry in store.history(pathlib.Path(sys.argv[1])):
    print(entry.step, entry.manifest.content_problem(entry.folder))
assert "torch" not in sys.modules
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], env=environment, text=True)
    assert output.splitlines() == ["2 shard.pt does not match its checksum", "1 None"]
