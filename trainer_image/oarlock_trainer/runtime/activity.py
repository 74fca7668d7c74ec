"""Signs of life during long work between steps. They come as data moves, so work that is stuck counts as a hang.

Processor time is no such sign: a rank that waits for NCCL keeps a core busy.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

import psutil

from oarlock_agent import client

log = logging.getLogger(__name__)

BEAT_SECONDS = 1.0
_BEATS_PER_LOG_LINE = 30
# Within one beat. More than a log line or a poll, and less than the slowest download that would ever end.
_WORKING_BYTES = 32 * 1024
# A compiler moves little data, and waits for no other rank. An idle helper, such as a tracker's, stays far below this.
_COMPILER_CPU_SHARE = 0.1


@dataclass
class _Activity:
    text: str
    has_advanced: bool = False


_current: _Activity | None = None
_bounded: dict[object, str | None] = {}


@contextlib.contextmanager
def watch(text: str, announce: bool = True, runs_compilers: bool = False) -> Iterator[None]:
    """Send heartbeats while the work advances. Without `announce`, `text` shows only if it takes a while."""
    global _current
    outer, activity, done = _current, _Activity(text), threading.Event()
    _current = activity
    if announce:
        log.info(text)
        client.heartbeat(text)
    thread = threading.Thread(target=_beat, args=(activity, done, runs_compilers), name="heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        _current = outer
        if announce:
            client.heartbeat()


def advanced(text: str | None = None) -> None:
    """Tell of progress that may have moved no data. Any thread may call it. Outside `watch` it does nothing."""
    if activity := _current:
        activity.text, activity.has_advanced = text or activity.text, True


@contextlib.contextmanager
def bounded(text: str | None = None) -> Iterator[None]:
    """Work that may show no progress, but has a timeout of its own. Inside `watch` it counts as life, on any thread."""
    _bounded[token := object()] = text
    try:
        yield
    finally:
        del _bounded[token]
        advanced()


def sleep(seconds: float) -> None:
    """A deliberate wait, which the caller bounds."""
    with bounded():
        time.sleep(seconds)


def _beat(activity: _Activity, done: threading.Event, runs_compilers: bool) -> None:
    beats = 0
    while not done.is_set():
        # Outside the two byte counts, since finding the children reads all of /proc.
        cpu_seconds = _cpu_seconds_of_children() if runs_compilers else 0
        before = _byte_counts()
        if done.wait(BEAT_SECONDS):
            return
        moved = sum(abs(now - was) for now, was in zip(_byte_counts(), before, strict=True))
        compiles = runs_compilers and _cpu_seconds_of_children() - cpu_seconds > BEAT_SECONDS * _COMPILER_CPU_SHARE
        if activity is _current and (activity.has_advanced or _bounded or moved > _WORKING_BYTES or compiles):
            activity.has_advanced, beats = False, beats + 1
            client.heartbeat(next(filter(None, _bounded.copy().values()), activity.text))
            if beats % _BEATS_PER_LOG_LINE == 0:
                log.info(activity.text)


def _byte_counts() -> tuple[int, int, int]:
    """Read, written and resident. The last one changes as tensors are made, or read from a mapped file."""
    own = psutil.Process()
    try:
        counters = own.io_counters()
    except (AttributeError, OSError, RuntimeError, ValueError, psutil.Error):  # a kernel without I/O accounting
        return 0, 0, own.memory_info().rss
    return counters.read_chars, counters.write_chars, own.memory_info().rss


def _cpu_seconds_of_children() -> float:
    """Of those that run, and of those that have been waited for."""
    own = psutil.Process()
    seconds = float(sum(own.cpu_times()[2:4]))
    for child in own.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            seconds += sum(child.cpu_times()[:4])
    return seconds
