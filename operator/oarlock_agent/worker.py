"""Stands between torchrun and each worker, as PYTHON_EXEC, to record how the worker really ended.

torchrun exits 1 whatever its worker's code was, and leaves no record after a SIGKILL. It also lets the output of a
pod's workers run together, which is kept apart here.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Callable

from oarlock_agent import output, rundir, warm_start

_LAST_OUTPUT_SECONDS = 0.2


def _launchers_python() -> str:
    """The interpreter that torchrun would have used: its own, which need not be the agent's."""
    with contextlib.suppress(OSError):
        name = os.fsdecode(Path(f"/proc/{os.getppid()}/cmdline").read_bytes().partition(b"\0")[0])
        if "python" in os.path.basename(name):
            return shutil.which(name) or sys.executable
    return sys.executable


def python_path(site_dir: str, env: dict[str, str]) -> str:
    return os.pathsep.join(filter(None, dict.fromkeys([site_dir, *env.get("PYTHONPATH", "").split(os.pathsep)])))


class _Stream:
    """One of the worker's, passed on to ours of the same number."""

    def __init__(self, number: int, rank: int, *listeners: Callable[[bytes], None]) -> None:
        reader, self.writer = os.pipe()
        if _is_shared_log(number):
            self.copier = threading.Thread(target=output.pump_lines, args=(reader, number, listeners, rank))
        else:
            self.copier = threading.Thread(target=output.pump, args=(reader, number, listeners))
        self.copier.daemon = True
        self.copier.start()


def _is_shared_log(stream: int) -> bool:
    """What the command sends to a file or another program may be data, and stays as it is."""
    has_siblings = os.environ.get("LOCAL_WORLD_SIZE", "1") != "1"
    return has_siblings and output.identity(stream) == os.environ.get(output.LOG_PIPE_VARIABLE)


def _drain(streams: list[_Stream], seconds: float) -> None:
    """The worker's own children may hold the pipes open."""
    deadline = time.monotonic() + seconds
    for stream in streams:
        stream.copier.join(max(0, deadline - time.monotonic()))


def _start(env: dict[str, str], stdout: int, stderr: int) -> warm_start.WarmProcess | subprocess.Popen[bytes]:
    python = env.get("OARLOCK_PYTHON_EXEC") or _launchers_python()
    warm = warm_start.fork(python, sys.argv[1:], env, stdout, stderr)
    if warm is not None:
        return warm
    # torchrun signals the whole process group, so the worker hears these too. This process must outlive it.
    for number in warm_start.PASSED_ON:
        signal.signal(number, lambda *_: None)
    return subprocess.Popen([python, *sys.argv[1:]], env=env, stdout=stdout, stderr=stderr)


def main(site_dir: str) -> int:
    folder = Path(os.environ[rundir.RUN_DIR_VARIABLE])
    rank = int(os.environ.get("RANK", "0"))
    env = dict(os.environ, OARLOCK_WATCHER=f"worker:{os.getpid()}")
    del env["PYTHON_EXEC"]
    # A command such as `PYTHONPATH=/app torchrun ...` has dropped the agent's entry.
    env["PYTHONPATH"] = python_path(site_dir, env)
    tail = output.Tail(rundir.TAIL_CHARS)
    errors = _Stream(2, rank, tail.add)
    printed = _Stream(1, rank) if _is_shared_log(1) else None
    streams = [errors, printed] if printed else [errors]
    child = _start(env, printed.writer if printed else 1, errors.writer)
    for stream in streams:
        os.close(stream.writer)
    rundir.write(folder, rundir.WORKER, rank, {"pid": child.pid})

    code = child.wait()
    ended_at = time.time()
    code = 128 - code if code < 0 else code
    _drain(streams, _LAST_OUTPUT_SECONDS)
    record = {"pid": child.pid, "exitCode": code, "tail": tail.text(), "time": ended_at}
    rundir.write(folder, rundir.WORKER, rank, record)
    with contextlib.suppress(OSError):
        os.kill(int(os.environ["OARLOCK_AGENT_PID"]), signal.SIGCHLD)
    if printed:
        _drain(streams, output.UNFINISHED_LINE_SECONDS)
    # During a stop, torchrun must not answer one worker's exit by killing another that is still saving.
    return 0 if (folder / rundir.STOP).exists() else code
