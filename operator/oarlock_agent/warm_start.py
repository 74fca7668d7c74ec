"""Starts the pod's standby, and asks it for processes. Whatever goes wrong, the caller can start cold instead."""

from __future__ import annotations

import array
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence

from oarlock_agent.rundir import socket_address
from oarlock_agent.settings import say

IMPORTS_VARIABLE = "OARLOCK_STANDBY"
SOCKET_VARIABLE = "OARLOCK_STANDBY_SOCKET"
SOCKET_NAME = "standby.sock"
PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)

_PACKAGE = Path(__file__).absolute().parent
# A standby that is still importing is ahead of any cold start, so it is waited for.
WARMING_SECONDS = 300
_KNOCKING_SECONDS = 15


def python_of(script: str | None) -> str | None:
    """The interpreter that a console script names in its first line."""
    with contextlib.suppress(OSError), open(script or "", "rb") as file:
        line = os.fsdecode(file.readline(4096)).strip()
        words = line[2:].split() if line.startswith("#!") else []
        name = words[-1] if len(words) == 1 or (len(words) == 2 and words[0].endswith("/env")) else ""
        if os.path.basename(name).startswith("python"):
            return shutil.which(name)
    return None


class SideProcess(NamedTuple):
    """As for `python -c`. The standby forks it once torch is imported, and it sends its process id up its input."""

    stdin: int
    code: str
    arguments: list[str]


def start_standby(env: dict[str, str], side: SideProcess | None) -> int | None:
    """Returns its process id. It takes requests at once, and answers them when it is warm."""
    python = python_of(shutil.which("torchrun"))
    if python is None:
        say("no warm standby, so attempts start cold: there is no plain torchrun on PATH")
        return None
    path = Path(env[SOCKET_VARIABLE])
    try:
        with socket.socket(socket.AF_UNIX) as listener, socket_address(path) as address:
            path.unlink(missing_ok=True)
            _mark(path).unlink(missing_ok=True)
            listener.bind(address)
            path.chmod(0o600)
            listener.listen(256)
            command = [python, str(_PACKAGE / "standby.py"), str(listener.fileno()), env[IMPORTS_VARIABLE]]
            command += [str(_mark(path)), json.dumps(side)]
            descriptors = [listener.fileno(), *([side.stdin] if side else [])]
            options = {"stdin": subprocess.DEVNULL, "pass_fds": descriptors, "start_new_session": True}
            return subprocess.Popen(command, env=env, **options).pid  # type: ignore[call-overload,no-any-return]
    except OSError as error:
        say(f"no warm standby, so attempts start cold: {error}")
        return None


def is_warm(site: Path) -> bool:
    return _mark(site / SOCKET_NAME).exists()


def _mark(socket_path: Path) -> Path:
    return socket_path.with_suffix(".warm")


class WarmProcess:
    """Leads a session of its own, so the signals that its asker's group gets are passed on to it."""

    def __init__(self, pid: int, answers: Iterator[bytes]) -> None:
        self.pid, self._answers = pid, answers
        for number in PASSED_ON:
            signal.signal(number, self._pass_on)

    def _pass_on(self, number: int, _: object) -> None:
        try:
            os.killpg(self.pid, number)
        except ProcessLookupError:  # it has not made its session yet, or has ended
            with contextlib.suppress(OSError):
                os.kill(self.pid, number)

    def wait(self) -> int:
        """As Popen gives it: negative for a signal."""
        try:
            return int(next(self._answers))
        except (OSError, StopIteration):
            return -signal.SIGKILL


def fork(python: str, arguments: Sequence[str], env: dict[str, str], stderr: int = 2) -> WarmProcess | None:
    if SOCKET_VARIABLE not in env:
        return None
    request = {"python": python, "arguments": list(arguments), "env": env, "cwd": os.getcwd()}
    link = socket.socket(socket.AF_UNIX)
    try:
        with socket_address(Path(env[SOCKET_VARIABLE])) as address:
            link.connect(address)
        link.settimeout(WARMING_SECONDS)
        answers = link.makefile("rb")
        next(answers)  # only now does a process exist that the agent would find, and kill, at the attempt's end
        link.settimeout(None)
        link.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [0, 1, stderr]))])
        link.sendall(json.dumps(request).encode() + b"\n")
        answer = json.loads(next(answers))
    except (OSError, StopIteration):
        link.close()
        return None
    if answer["pid"] is None:
        say(f"a cold start: {answer['doubt']}")
        return None
    return WarmProcess(answer["pid"], answers)


def through_standby(command: list[str], env: dict[str, str]) -> list[str]:
    """For torchrun, a command that stands in for a warm one. In a shell line torchrun is cold, and its workers warm."""
    if SOCKET_VARIABLE not in env or command[0] != "torchrun" or not shutil.which("torchrun"):
        return command
    start = f"import sys; sys.path.insert(0, sys.argv[1]); from {__name__} import stand_in; stand_in(sys.argv[2:])"
    return [sys.executable, "-ISc", start, str(_PACKAGE.parent), *command]


def _wait_for_rank_zero() -> None:
    """A torchrun that comes too early sleeps for up to a second before it knocks again."""
    deadline = time.monotonic() + _KNOCKING_SECONDS
    while os.environ.get("PET_NODE_RANK", "0") != "0" and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            return socket.create_connection(
                (os.environ["PET_MASTER_ADDR"], int(os.environ["PET_MASTER_PORT"])), 1
            ).close()
        time.sleep(0.02)
    return None


def stand_in(command: list[str]) -> None:
    _wait_for_rank_zero()
    script = shutil.which(command[0]) or command[0]
    process = fork(python_of(script) or sys.executable, [script, *command[1:]], dict(os.environ))
    if process is None:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execv(script, command)
    code = process.wait()
    sys.exit(128 - code if code < 0 else code)
