"""Mounted as `sitecustomize`, to make the real trainer lose time in known ways.

Steps are slow until the file `release` is on the volume.
The first attempt's saves stall, and its last rank crashes after step $CRASH_AT.
"""

import functools
import os
import time

from oarlock_agent import client

STEP_SECONDS = 0.2
CRAWL_FROM, CRAWL_SECONDS = 70, 1.5  # so that the job cannot end before the test is done with it
STALL_SECONDS = 2.5

_report, _step = client.report, 0


@functools.cache
def _stall_saves():
    import deepspeed

    save = deepspeed.DeepSpeedEngine.save_checkpoint

    def stalling_save(*arguments, **options):
        time.sleep(STALL_SECONDS)
        return save(*arguments, **options)

    deepspeed.DeepSpeedEngine.save_checkpoint = stalling_save


def _stop_requested(ask=client.stop_requested):
    """The trainer asks once in every step."""
    if not (client.checkpoint_dir() / "release").exists():
        time.sleep(STEP_SECONDS if _step < CRAWL_FROM else CRAWL_SECONDS)
    return ask()


def report(step, *arguments, **metrics):
    global _step
    _step = step
    _report(step, *arguments, **metrics)
    if client.attempt() > 1:
        return
    _stall_saves()
    is_last_rank = int(os.environ["RANK"]) == int(os.environ["WORLD_SIZE"]) - 1
    if is_last_rank and step >= int(os.environ["CRASH_AT"]):
        raise ValueError("an injected crash")


client.report, client.stop_requested = report, _stop_requested
