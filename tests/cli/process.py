"""The command as a process of its own, with its output in a file or on a terminal."""

import contextlib
import os
import pty
import subprocess
import sys
import tempfile
import threading
import time

from sandbox.kubernetes.layout import REPOSITORY

PATIENCE_SECONDS = 300
SOURCES = f"{REPOSITORY / 'operator'}:{REPOSITORY / 'trainer_image'}"


class Command:
    def __init__(self, *arguments, cwd=None, env=None, terminal=False, program=(sys.executable, "-m", "oarlock.cli")):
        environment = {**os.environ, "PYTHONPATH": SOURCES, "TERM": "xterm", "COLUMNS": "100", **(env or {})}
        reader, writer = pty.openpty() if terminal else os.pipe()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._output = bytearray()
        self.process = subprocess.Popen(
            [*program, *map(str, arguments)],
            cwd=cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=writer,
            stderr=writer if terminal else self._errors,
        )
        os.close(writer)
        self._copier = threading.Thread(target=self._copy, args=(reader,), daemon=True)
        self._copier.start()

    def _copy(self, reader):
        with open(reader, "rb", buffering=0) as source, contextlib.suppress(OSError):  # how a terminal ends
            while chunk := source.read(65536):
                self._output += chunk

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def out(self):
        return self._output.decode(errors="replace")

    @property
    def err(self):
        return os.pread(self._errors.fileno(), 2**20, 0).decode(errors="replace")

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            ended = not self._copier.is_alive()
            with contextlib.suppress(FileNotFoundError, IndexError):
                if condition():
                    return
            assert not ended and time.monotonic() < deadline, f"it never happened:\n{self.out}\n{self.err}"
            time.sleep(0.05)

    def wait_for_text(self, text):
        self.wait_until(lambda: text in self.out)

    def ends_with(self, code):
        with self:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(PATIENCE_SECONDS)
            self._copier.join(5)
            assert self.process.returncode == code, f"{self.out}\n{self.err}"
        assert "Traceback" not in self.err
        return self
