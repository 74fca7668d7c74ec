"""Between steps, only work that advances is a sign of life."""

import contextlib
import mmap
import os
import threading
import time

import pytest

from oarlock_agent import client
from oarlock_trainer.runtime import activity

BYTES = 2**20


def spin(_):
    """As a rank does while it waits for NCCL."""
    while True:
        yield sum(range(10_000))


def chatter(_):
    with open(os.devnull, "wb", buffering=0) as log:
        while True:
            log.write(b"NCCL WARN still waiting\n")
            yield time.sleep(0.002)


def write(folder):
    while True:
        yield (folder / "file").write_bytes(bytes(BYTES))


def read(folder):
    (folder / "file").write_bytes(bytes(BYTES))
    while True:
        yield (folder / "file").read_bytes()


def allocate(_):
    held = []
    while True:
        held.append(mmap.mmap(-1, BYTES))
        held[-1].write(bytes(BYTES))
        yield time.sleep(0.005)


def count(_):
    while True:
        yield activity.advanced()


def ask(_):
    with activity.bounded():
        while True:
            yield time.sleep(0.002)


@pytest.mark.parametrize(
    ("work", "lives"),
    [(spin, False), (chatter, False), (write, True), (read, True), (allocate, True), (count, True), (ask, True)],
)
def test_what_is_a_sign_of_life(work, lives, tmp_path, monkeypatch):
    beats, looks, byte_counts = [], threading.Semaphore(0), activity._byte_counts
    monkeypatch.setattr(client, "heartbeat", lambda text="": beats.append(text))
    monkeypatch.setattr(activity, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(activity, "_byte_counts", lambda: (looks.release(), byte_counts())[1])

    with contextlib.closing(work(tmp_path)) as steps, activity.watch("Building", announce=False):
        for _ in range(40):  # Two looks make a beat.
            while not looks.acquire(blocking=False):
                next(steps)

    # The first beats may see the watcher's own thread take its memory.
    assert (len(beats) > 3) == lives, beats
