"""Jobs that need a pass. A job is never in two passes at once, and many calls for one are a single entry."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from oarlock.controller import own_metrics
from oarlock.controller.cache import Key
from oarlock.controller.kube import ApiError

logger = logging.getLogger(__name__)

Pass = Callable[[Key], Awaitable[float | None]]
"""Returns the seconds after which it wants to run again."""

_LONGEST_RETRY_SECONDS = 10


class WorkQueue:
    def __init__(self) -> None:
        self._ready: asyncio.Queue[Key] = asyncio.Queue()
        self._wanted: set[Key] = set()
        self._busy: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._errors: dict[Key, int] = {}

    def __len__(self) -> int:
        return len(self._wanted)

    def add(self, key: Key) -> None:
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._busy:
                self._ready.put_nowait(key)

    async def work(self, run_pass: Pass) -> None:
        while True:
            key = await self._ready.get()
            self._wanted.remove(key)
            self._busy.add(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            again_in = await self._try(run_pass, key)
            self._busy.remove(key)
            if key in self._wanted:
                self._ready.put_nowait(key)
            elif again_in is not None:
                self._timers[key] = asyncio.get_running_loop().call_later(again_in, self.add, key)
            await asyncio.sleep(0)  # a pass with nothing to write never yields

    async def _try(self, run_pass: Pass, key: Key) -> float | None:
        errors = self._errors.pop(key, 0)
        try:
            with own_metrics.PASS_SECONDS.time():
                return await run_pass(key)
        except Exception as error:  # one job's trouble must not end the others
            job = {"namespace": key[0], "job": key[1]}
            logger.warning("pass failed: %s", error, extra=job, exc_info=not isinstance(error, ApiError))
            own_metrics.PASS_ERRORS.inc()
            self._errors[key] = errors + 1
            return float(min(0.1 * 2 ** min(errors, 16), _LONGEST_RETRY_SECONDS))
