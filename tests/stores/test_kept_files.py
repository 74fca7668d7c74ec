"""Logs and metrics reach a bucket, and old attempts' logs go from either kind of store."""

import os

import pytest

from oarlock.formats.bucket.uploader import Uploader
from oarlock_agent import kept_files
from tests.stores.contents import put, stored

LOG = "job-0-0-abcde.log"


@pytest.mark.parametrize("kind", ["folder", "bucket"])
def test_the_oldest_attempts_logs_go_and_other_files_stay(kind, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(kept_files, "KEPT_ATTEMPTS", 2)
    root = tmp_path if kind == "folder" else bucket
    theirs = {"attempts/8/notes.log", "attempts/mine/" + LOG}
    for name in ("7/" + LOG, "7/deepspeed.json", "7/job-1-2-abcde.worker-stack-1.txt", "8/" + LOG):
        put(root / "attempts" / name)
    kept = {f"attempts/{attempt}/{LOG}" for attempt in (9, 10)}
    for name in (*theirs, f"attempts/9/{LOG}", f"attempts/10/{LOG}"):
        put(root / name)

    kept_files.prune(root) if kind == "folder" else Uploader(tmp_path, root).prune()

    assert stored(root) == kept | theirs


def test_a_job_that_is_applied_again_keeps_its_new_logs(monkeypatch):
    monkeypatch.setattr(kept_files, "KEPT_ATTEMPTS", 2)
    assert kept_files.outdated({"1": 30.0, "2": 10.0, "3": 20.0}) == ["2"]


def test_only_logs_and_the_like_are_sent_and_again_only_when_changed(bucket, falter, tmp_path):
    sent, uploader = [], Uploader(tmp_path, bucket)
    falter(lambda method, path, _: sent.append(path.split("/", 2)[2]) if method == "PUT" else None)
    log = put(tmp_path / "attempts/1" / LOG, b"one")
    put(tmp_path / "cache/model-1/weights"), put(tmp_path / f"attempts/1/.{LOG}")
    (tmp_path / "attempts/1/link").symlink_to(put(tmp_path / "private"))
    os.utime(put(tmp_path / "cache/digests.json"), (0, 0))

    uploader.send(at_once=False)
    uploader.send(at_once=True)
    log.write_bytes(b"one two")
    uploader.send(at_once=False)
    assert sent == [f"attempts/1/{LOG}"]

    uploader.send(at_once=True)
    assert (bucket / "attempts/1" / LOG).read_bytes() == b"one two"
