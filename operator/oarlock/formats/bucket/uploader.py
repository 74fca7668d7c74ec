"""Copies a pod's logs, metrics and traces to the job's bucket, until its standard input closes.

The agent has no bucket client, and workers die without notice, so this is a process of its own beside them.
Running jobs name this module, so it cannot be renamed.
"""

import contextlib
import select
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from oarlock.formats.objects.path import BucketPath
from oarlock.formats.objects.requests import Patience
from oarlock_agent import kept_files
from oarlock_agent.settings import say

METRICS = "metrics.jsonl.d"
"""A bucket has no append, so each writer has a file of its own here, and readers join them."""

_KEPT = ("attempts/*/*", f"{METRICS}/*", "profiles/**/*", "tensorboard/**/*", "wandb/**/*")
_KEPT_CACHES = ("cache/digests.json", "cache/compiled-*.zip")
_LOOK_SECONDS = 0.5
_SOONEST_SECONDS = 20
_BYTES_PER_SECOND = 100_000
"""A file that grows is sent whole each time, and so ever more rarely."""
_READ_WHOLE_BYTES = 2**25


class Uploader:
    def __init__(self, folder: Path, root: BucketPath) -> None:
        self._folder, self._root = folder, root
        self._sent: dict[Path, tuple[int, int]] = {}
        self._due_at: dict[Path, float] = {}

    def send(self, at_once: bool) -> None:
        for path in self._files():
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                stamp, is_due = (status.st_size, status.st_mtime_ns), time.monotonic() >= self._due_at.get(path, 0)
                if status.st_mtime_ns and stamp != self._sent.get(path) and (is_due or at_once):
                    self._send_one(path, status.st_size)
                    self._sent[path] = stamp
                    self._due_at[path] = time.monotonic() + max(_SOONEST_SECONDS, status.st_size / _BYTES_PER_SECOND)

    def prune(self) -> None:
        attempts = self._root / kept_files.ATTEMPTS
        ours = {key: stat for key, stat in attempts.walk().items() if kept_files.is_ours(key)}
        times = {
            key.partition("/")[0]: stat.modified for key, stat in sorted(ours.items(), key=lambda one: one[1].modified)
        }
        outdated = set(kept_files.outdated(times))
        attempts.delete(*(key for key in ours if key.partition("/")[0] in outdated))

    def _files(self) -> Iterator[Path]:
        found = (path for pattern in (*_KEPT, *_KEPT_CACHES) for path in self._folder.glob(pattern))
        return (path for path in found if path.is_file() and not path.is_symlink() and not path.name.startswith("."))

    def _send_one(self, path: Path, size: int) -> None:
        target = self._root / str(path.relative_to(self._folder))
        if size < _READ_WHOLE_BYTES:
            target.write_bytes(path.read_bytes())
        else:
            target.upload(path)


def main(folder: str, url: str) -> None:
    uploader = Uploader(Path(folder), BucketPath.parse(url, Patience(seconds=10)))
    has_failed = ends = False
    while not ends:
        ends = bool(select.select([sys.stdin], [], [], _SOONEST_SECONDS if has_failed else _LOOK_SECONDS)[0])
        try:
            uploader.send(at_once=kept_files.take(Path(folder), kept_files.FLUSH) or ends or has_failed)
            if kept_files.take(Path(folder), kept_files.PRUNE):
                uploader.prune()
        except OSError as error:
            if not has_failed:
                say(f"logs and metrics wait in the pod: {error}")
            has_failed = True
        else:
            has_failed = False
