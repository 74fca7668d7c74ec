"""Mounted as `sitecustomize` in a job's image, to give a real, unchanged training script a fault in its first attempt.

From step $SLOW_FROM on, that attempt crawls, so that a fault from outside cannot come too late.
"""

import os
import signal
import time

from oarlock_agent import client

_report, _fsync = client.report, os.fsync
_step = 0


# Asked each time, since this module is imported in the standby, before there is a rank or an attempt.
def _is_late():
    return client.attempt() == 1 and _step >= int(os.environ["SLOW_FROM"])


def _fault():
    return os.environ.get("FAULT") if os.environ.get("RANK") == os.environ.get("FAULT_RANK") else None


def report(step, *arguments, **metrics):
    global _step
    _step = step
    _report(step, *arguments, **metrics)
    if not _is_late():
        return
    if _fault() == "crash":
        raise ValueError("an injected crash")
    while _fault() == "hang":
        time.sleep(1)
    if "FAULT" not in os.environ:
        time.sleep(1)


def fsync(descriptor):
    if _fault() == "kill-in-save" and _is_late() and _step >= 20:
        os.kill(os.getpid(), signal.SIGKILL)
    _fsync(descriptor)


client.report, os.fsync = report, fsync
