"""Finding, signalling and reaping everything that the agent started, however it detached itself."""

from __future__ import annotations

import contextlib
import os
import signal
from pathlib import Path
from typing import Iterable

_PR_SET_CHILD_SUBREAPER = 36
_OOM_COUNTERS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")

spared: set[int] = set()
"""Children that belong to no attempt: the standby and the uploader, while they live."""


def adopt_orphans() -> None:
    """Process 1 inherits orphans by itself. Under a shared process namespace the agent is not process 1."""
    if os.getpid() != 1:
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _stat(pid: int) -> list[bytes]:
    """The fields after the name, which may itself hold spaces and brackets. Empty once the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []


def is_alive(pid: int) -> bool:
    return _stat(pid)[:1] not in ([], [b"Z"], [b"X"])


def is_frozen(pid: int) -> bool:
    return _stat(pid)[:1] in ([b"T"], [b"t"])


def descendants() -> list[int]:
    """Parents before their children. A spared process is left out, but not its children."""
    children: dict[int, list[int]] = {}
    for name in os.listdir("/proc"):
        fields = _stat(int(name)) if name.isdigit() else []
        if fields:
            children.setdefault(int(fields[1]), []).append(int(name))
    found = children.pop(os.getpid(), [])
    for pid in found:
        found.extend(children.pop(pid, []))
    return [pid for pid in found if pid not in spared]


def send(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def reap() -> dict[int, int]:
    """The exit codes of children that have ended, as a shell gives them."""
    ended = {}
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                break
            spared.discard(pid)
            ended[pid] = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    return ended


def oom_kills() -> int:
    """How many processes of this container the kernel has killed for memory."""
    for path in _OOM_COUNTERS:
        with contextlib.suppress(OSError):
            for line in Path(path).read_text().splitlines():
                if line.startswith("oom_kill "):
                    return int(line.split()[1])
    return 0
