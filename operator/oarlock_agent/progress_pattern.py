"""Finds progress in an unchanged script's output.

It runs as a process of its own, because a regular expression holds the interpreter for as long as it takes.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import Iterator

from oarlock_agent import client, output
from oarlock_agent.attempt_log import RANK_LABEL

_MAX_LINE_BYTES = 4096
_CPU_SECONDS_PER_LINE = 0.25
_F_SETPIPE_SZ = 1031
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Matcher:
    """The agent's end."""

    def __init__(self, pattern: str, env: dict[str, str]) -> None:
        reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)
        with contextlib.suppress(OSError):
            fcntl.fcntl(self._writer, _F_SETPIPE_SZ, 1 << 20)
        start = f"import sys; sys.path.insert(0, sys.argv[1]); from {__name__} import main; main(sys.argv[2])"
        root = str(Path(__file__).parent.parent)
        self.process = subprocess.Popen([sys.executable, "-ISc", start, root, pattern], stdin=reader, env=env)
        os.close(reader)

    def feed(self, chunk: bytes) -> None:
        """Output that the matcher cannot keep up with is skipped: it must never slow the script."""
        with contextlib.suppress(OSError):
            os.write(self._writer, chunk)

    def close(self) -> None:
        os.close(self._writer)


def _lines() -> Iterator[str]:
    """Progress bars end their lines with a carriage return."""
    rest = b""
    for chunk in output.chunks(0):
        *lines, rest = re.split(rb"[\r\n]", rest + chunk)
        rest = rest[:_MAX_LINE_BYTES]
        for line in filter(None, lines):
            yield _COLOURS.sub("", line[:_MAX_LINE_BYTES].decode(errors="replace"))


def _number(match: re.Match[str], group: str) -> float | None:
    try:
        return float(match[group].replace(",", ""))
    except (AttributeError, IndexError, ValueError):
        return None


def _time_is_up(*_: object) -> None:
    raise TimeoutError


def _search(pattern: re.Pattern[str], line: str) -> re.Match[str] | None:
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS_PER_LINE)
    try:
        label = RANK_LABEL.match(line)
        # First without the label, or its number could be taken for the step.
        return (label and pattern.search(line[label.end() :])) or pattern.search(line)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def main(source: str) -> None:
    pattern = re.compile(source)
    signal.signal(signal.SIGVTALRM, _time_is_up)
    last_seen = None
    warned = False
    for line in _lines():
        try:
            match = _search(pattern, line)
        except TimeoutError:
            client.heartbeat()  # the line may have been progress
            if not warned:
                client.event(
                    "SlowProgressPattern", f"progressPattern is too slow, and skips lines such as: {line:.200}"
                )
            warned = True
            continue
        if match is None:
            continue
        step, loss, total = (_number(match, group) for group in ("step", "loss", "total"))
        # A progress bar that only redraws itself is no progress.
        if step is not None and (step, match.groupdict().get("loss")) != last_seen:
            last_seen = (step, match.groupdict().get("loss"))
            with contextlib.suppress(ValueError, OverflowError):
                client.report(int(step), loss, None if total is None else int(total))
