"""The agent's end of the preflight: it starts `probe.py`, passes it the operator's requests, and reads its results."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any, Iterator

from oarlock_agent import launch, processes, redaction, warm_start
from oarlock_agent.protocol import Finding, Link, Order, Probe
from oarlock_agent.settings import Settings, say

# By its path, since the image may hold another version of this package.
_START = "import sys; sys.path[:1] = [sys.argv[1]]; from oarlock_agent.probe import main; main(*sys.argv[2:])"


class Preflight:
    def __init__(self, settings: Settings, site: Path) -> None:
        self._site, self._file = site, settings.state_dir / "probe.json"
        self._link: socket.socket | None = None
        self._pid: int | None = None
        self.state: Probe | None = None

    @contextlib.contextmanager
    def opening(self) -> Iterator[warm_start.SideProcess]:
        """For the caller to start a new probe, in place of the last one."""
        self.stop()
        self._link, theirs = socket.socketpair()
        with theirs:
            yield warm_start.SideProcess(theirs.fileno(), _START, [str(self._site / "lib"), str(self._file)])

    def warm_up(self) -> None:
        """Importing torch is most of a probe, and need not wait for the group."""
        python = warm_start.python_of(shutil.which("torchrun")) or sys.executable
        env = {**launch.pod_environment(self._site), "PYTHONSAFEPATH": ""}
        with self.opening() as probe:
            command = [python, "-c", probe.code, *probe.arguments]
            self._pid = subprocess.Popen(command, env=env, cwd="/", stdin=probe.stdin, start_new_session=True).pid
        processes.spared.add(self._pid)

    def begin(self, order: Order) -> None:
        is_busy = self.state is not None and not self.state.done
        if is_busy or not self._is_alive():
            self.warm_up()
        assert self._link is not None
        self.state = Probe(order.sequence)
        with contextlib.suppress(OSError):  # `observe` finds it dead.
            self._link.sendall(json.dumps({**(order.probe or {}), "sequence": order.sequence}).encode() + b"\n")

    def stop(self) -> None:
        if self._link is not None:
            with self._link, contextlib.suppress(OSError):
                self._link.shutdown(socket.SHUT_RDWR)  # One that is yet to be forked finds this, and ends.
                if self._is_alive() and self._pid is not None:
                    os.killpg(self._pid, signal.SIGKILL)
        self._link = self._pid = self.state = None

    def _is_alive(self) -> bool:
        """One that the standby forks sends its process id. Until then, it counts as alive while the standby is."""
        if self._link is not None and self._pid is None:
            try:
                self._pid = int(self._link.recv(32, socket.MSG_DONTWAIT))
            except BlockingIOError:
                return True
            except (OSError, ValueError):
                return False
            if processes.is_alive(self._pid):
                processes.spared.add(self._pid)
        return self._pid in processes.spared and processes.is_alive(self._pid)

    def observe(self) -> None:
        is_alive = self._is_alive()
        if self.state is None or self.state.done:
            return
        with contextlib.suppress(FileNotFoundError):
            told = json.loads(self._file.read_bytes(), object_hook=_masked)
            if told["sequence"] == self.state.sequence:
                parts = {"findings": Finding, "links": Link}
                self.state = Probe(**{**told, **{key: [of(**one) for one in told[key]] for key, of in parts.items()}})
        if not self.state.done and not is_alive:
            self.state = dataclasses.replace(self.state, done=True, skipped="its process has died; see the pod's log")
        if self.state.done:
            say(f"preflight: {_summary(self.state)}")


def _masked(part: dict[str, Any]) -> dict[str, Any]:
    """Only the free text. A pod's name may well hold a word from a Secret, and its partner looks for it."""
    return {key: redaction.of_json(it) if key in ("message", "error", "skipped") else it for key, it in part.items()}


def _summary(probe: Probe) -> str:
    links = [f"with {one.partner}: {one.error or f'{one.seconds:.3g} s'}" for one in probe.links if one.partner]
    skipped = [f"skipped, since {probe.skipped}"] if probe.skipped else []
    return "; ".join([*(finding.message for finding in probe.findings), *skipped, *links]) or "passed"
