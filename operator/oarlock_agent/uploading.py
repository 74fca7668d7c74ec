"""Keeps the process alive that copies this pod's logs to the job's bucket, if the image has it."""

from __future__ import annotations

import contextlib
import subprocess
import sys
from pathlib import Path

from oarlock_agent import processes
from oarlock_agent.settings import say

_START = """
import sys
try:
    import obstore
    from oarlock.formats.bucket.uploader import main
except ImportError:
    print("[oarlock] this image lacks the oarlock package, so logs are not copied to the bucket", file=sys.stderr)
    sys.exit()
main(*sys.argv[1:])
"""


class Uploading:
    def __init__(self, folder: Path, url: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._command = [sys.executable, "-c", _START, str(folder), url]
        self._process: subprocess.Popen[bytes] | None = None

    def ensure(self) -> None:
        """The kernel may have killed it for memory."""
        if self._process is not None and self._process.pid in processes.spared:
            return
        try:
            self._process = subprocess.Popen(self._command, stdin=subprocess.PIPE, start_new_session=True)
        except OSError as error:
            say(f"logs are not copied to the bucket: {error}")
        else:
            processes.spared.add(self._process.pid)

    def finish(self, wait_seconds: float) -> None:
        if self._process is not None and self._process.pid in processes.spared:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=wait_seconds)
