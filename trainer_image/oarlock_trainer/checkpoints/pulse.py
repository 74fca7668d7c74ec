"""Signs of life while the loop waits for the volume. They come as bytes move, so a dead volume counts as a hang."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

from oarlock_agent import client

_INTERVAL_SECONDS = 1.0

_activity: str | None = None
_last_at = 0.0


@contextmanager
def waiting_for(activity: str) -> Iterator[None]:
    global _activity, _last_at
    outer, _activity, _last_at = _activity, activity, time.monotonic()
    try:
        yield
    finally:
        _activity = outer


def beat() -> None:
    """Any thread may call it. Behind a running loop it says nothing: the steps speak for themselves."""
    global _last_at
    activity = _activity
    if activity and time.monotonic() - _last_at >= _INTERVAL_SECONDS:
        _last_at = time.monotonic()
        client.heartbeat(activity)


def during(work: Callable[[], object]) -> None:
    """Work that shows no progress, and bounds its own time."""
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(work)
        while not wait([running], _INTERVAL_SECONDS).done:
            beat()
        running.result()


def sleep(seconds: float) -> None:
    """A deliberate wait, which the caller bounds."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, _INTERVAL_SECONDS))
        beat()
