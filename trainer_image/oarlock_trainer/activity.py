"""Signs of life for long work between steps."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

import psutil

from oarlock_agent import client

log = logging.getLogger(__name__)

BEAT_SECONDS = 2.0
_BEATS_PER_LOG_LINE = 15
# A process that uses less of a core than this is waiting for something, and not working.
_WORKING_CPU_SHARE = 0.003


@dataclass
class Activity:
    text: str
    """What the job's status shows. Change it to show progress."""


@contextlib.contextmanager
def watch(text: str, with_children: bool = False, logs: bool = True) -> Iterator[Activity]:
    """Send heartbeats for as long as this process keeps working. If it blocks they end, and the hang is noticed."""
    activity, done = Activity(text), threading.Event()

    def cpu_seconds() -> float:
        return _cpu_seconds_of_other_threads() + (_cpu_seconds_of_children() if with_children else 0)

    def beat() -> None:
        used, beats = cpu_seconds(), 0
        while not done.wait(BEAT_SECONDS):
            before, used = used, cpu_seconds()
            if used - before > BEAT_SECONDS * _WORKING_CPU_SHARE:
                client.heartbeat(activity.text)
                beats += 1
                if beats % _BEATS_PER_LOG_LINE == 0:
                    log.info(activity.text)

    if logs:
        log.info(text)
    client.heartbeat(text)
    thread = threading.Thread(target=beat, name="heartbeat", daemon=True)
    thread.start()
    try:
        yield activity
    finally:
        done.set()
        thread.join()
        client.heartbeat()


def _cpu_seconds_of_other_threads() -> float:
    return time.process_time() - time.thread_time()


def _cpu_seconds_of_children() -> float:
    """Of those that run, and of those that have been waited for."""
    own = psutil.Process()
    seconds = float(sum(own.cpu_times()[2:4]))
    for child in own.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            seconds += sum(child.cpu_times()[:4])
    return seconds
