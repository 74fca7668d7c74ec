"""Stands between torchrun and each worker, as PYTHON_EXEC, to record how the worker really ended.

torchrun exits 1 whatever its worker's code was, and leaves no record after a SIGKILL.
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

from oarlock_agent import attempt_log, rundir, warm_start
from oarlock_agent.output import Tail, pump


def _launchers_python() -> str:
    """The interpreter that torchrun would have used: its own, which need not be the agent's."""
    with contextlib.suppress(OSError):
        name = os.fsdecode(Path(f"/proc/{os.getppid()}/cmdline").read_bytes().partition(b"\0")[0])
        if "python" in os.path.basename(name):
            return shutil.which(name) or sys.executable
    return sys.executable


def python_path(site_dir: str, env: dict[str, str]) -> str:
    return os.pathsep.join(filter(None, dict.fromkeys([site_dir, *env.get("PYTHONPATH", "").split(os.pathsep)])))


def _start(python: str, env: dict[str, str], stderr: int) -> warm_start.WarmProcess | subprocess.Popen[bytes]:
    warm = warm_start.fork(python, sys.argv[1:], env, stderr)
    if warm is not None:
        return warm
    # torchrun signals the whole process group, so the worker hears these too. This process must outlive it.
    for number in warm_start.PASSED_ON:
        signal.signal(number, lambda *_: None)
    return subprocess.Popen([python, *sys.argv[1:]], env=env, stderr=stderr)


def _wake_the_agent() -> None:
    with contextlib.suppress(OSError):
        os.kill(int(os.environ["OARLOCK_AGENT_PID"]), signal.SIGCHLD)


def main(site_dir: str) -> int:
    folder = Path(os.environ[rundir.RUN_DIR_VARIABLE])
    rank = int(os.environ.get("RANK", "0"))
    env = dict(os.environ, OARLOCK_WATCHER=f"worker:{os.getpid()}")
    del env["PYTHON_EXEC"]
    # A command such as `PYTHONPATH=/app torchrun ...` has dropped the agent's entry.
    env["PYTHONPATH"] = python_path(site_dir, env)
    if os.environ.get("LOCAL_WORLD_SIZE", "1") != "1":
        attempt_log.use_own_pipe(folder, rank)
        _wake_the_agent()
    errors, writer = os.pipe()
    child = _start(env.get("OARLOCK_PYTHON_EXEC") or _launchers_python(), env, writer)
    os.close(writer)
    rundir.write(folder, rundir.WORKER, rank, {"pid": child.pid})
    tail = Tail(rundir.TAIL_CHARS)
    copier = threading.Thread(target=pump, args=(errors, 2, [tail.add]), daemon=True)
    copier.start()

    code = child.wait()
    ended_at = time.time()
    code = 128 - code if code < 0 else code
    copier.join(0.2)  # the worker's own children may hold the pipe open
    record = {"pid": child.pid, "exitCode": code, "tail": tail.text(), "time": ended_at}
    rundir.write(folder, rundir.WORKER, rank, record)
    _wake_the_agent()
    # During a stop, torchrun must not answer one worker's exit by killing another that is still saving.
    return 0 if (folder / rundir.STOP).exists() else code
