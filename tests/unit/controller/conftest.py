import asyncio
import selectors
import time

import pytest


@pytest.fixture
def run(monkeypatch):
    """Runs a coroutine on a clock that jumps ahead whenever every task waits."""
    now = 1000.0

    class Selector(selectors.DefaultSelector):
        def select(self, timeout=None):
            nonlocal now
            assert timeout is not None, "every task waits for ever"
            now += timeout
            return super().select(0)

    monkeypatch.setattr(time, "monotonic", lambda: now)
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(Selector())) as runner:
        yield runner.run
