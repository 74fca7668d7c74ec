"""The sandbox's S3 server, which pods reach at the hub."""

import contextlib
import threading

from sandbox import buckets

from .layout import HUB_ADDRESS, S3_PORT, State
from .system import SandboxError

CONDITIONS = ("well", "flaky", "cut")


class S3:
    def __init__(self, state: State) -> None:
        self._state, self._running = state, contextlib.ExitStack()
        self._healed: dict[str, threading.Event] = {}

    def start(self) -> None:
        (self._state.buckets / "sandbox").mkdir(parents=True)
        port = self._running.enter_context(buckets.minio(self._state.buckets, self._state.logs / "minio.log"))
        self._proxy = buckets.Proxy((HUB_ADDRESS, S3_PORT), port)

    def set(self, bucket: str, condition: str) -> None:
        """A bucket that is cut off leaves every request unanswered."""
        if condition not in CONDITIONS:
            raise SandboxError(f"a bucket can be {', '.join(CONDITIONS)}, and not {condition!r}")
        self._proxy.faults.pop(bucket, None)
        self._healed.pop(bucket, threading.Event()).set()
        if condition == "flaky":
            self._proxy.faults[bucket] = buckets.flaky()
        elif condition == "cut":
            healed = self._healed[bucket] = threading.Event()
            self._proxy.faults[bucket] = lambda *_: "reset" if healed.wait() else None
