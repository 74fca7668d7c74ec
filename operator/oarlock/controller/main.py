"""Puts the operator together and runs it. It keeps nothing of its own, so it may end at any moment."""

import asyncio
import contextlib
import gc
import logging
import resource
import signal
import sys
from collections.abc import Coroutine
from typing import Any

import uvloop
from prometheus_client import REGISTRY

from oarlock.controller import agents, logs, own_metrics, quarantines, web
from oarlock.controller.cache import Cache, Key
from oarlock.controller.kube import Kube
from oarlock.controller.lease import Lease
from oarlock.controller.metrics.collector import JobCollector
from oarlock.controller.metrics.nodes import NodeCollector
from oarlock.controller.observing import Observer
from oarlock.controller.queue import WorkQueue
from oarlock.controller.reconciler import Reconciler
from oarlock.controller.settings import Settings, parse_arguments
from oarlock.controller.watches import Watches

logger = logging.getLogger(__name__)

_PASSES_AT_ONCE = 16


async def run(settings: Settings) -> None:
    stop = asyncio.Event()

    def stop_on_signals() -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)

    stop_on_signals()
    async with contextlib.aclosing(await Kube.connect()) as kube, agents.open_session() as session:
        queue = WorkQueue()
        cache = Cache(queue.add, settings.health)
        watches = Watches(kube, cache, settings.namespaces, settings.resync_seconds)
        observer = Observer(kube, cache, session, settings.platform, queue.add)
        reconciler = Reconciler(kube, cache, observer, queue.add, settings.network_policy)
        lease = Lease(kube, settings.lease, gained=cache.touch_all, lost=reconciler.forget_all)
        kube.may_write = lease.is_held
        REGISTRY.register(JobCollector(cache, reconciler.memories, lease.is_held, settings.job_labels))
        REGISTRY.register(NodeCollector(cache, lease.is_held))
        own_metrics.QUEUE_DEPTH.set_function(queue.__len__)
        own_metrics.LEADER.set_function(lease.is_held)

        async def run_pass(key: Key) -> float | None:
            return await reconciler.run_pass(key) if lease.is_held() else None

        await _until_one_ends(stop.wait(), watches.list_first())
        if stop.is_set():
            return
        server = await web.serve(REGISTRY, watches.problem, settings.address, settings.port)
        logger.info("serving %s", ", ".join(settings.namespaces) or "all namespaces")
        try:
            await _until_one_ends(
                stop.wait(),
                lease.keep_trying(),
                watches.keep_listing(),
                quarantines.keep_sweeping(kube, cache, lease.is_held),
                # kopf takes the signals, and would then wait 5 s for our tasks before the Lease could go.
                watches.keep_watching(started=stop_on_signals),
                *(queue.work(run_pass) for _ in range(_PASSES_AT_ONCE)),
            )
        finally:
            await lease.release()
            reconciler.forget_all()
            await server.cleanup()


async def _until_one_ends(*loops: Coroutine[Any, Any, object]) -> None:
    tasks = [asyncio.create_task(loop) for loop in loops]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()


def main() -> None:
    settings = parse_arguments()
    logs.configure(settings.log_level)
    # It holds a connection to each agent, and some runtimes start a process with room for 1,024.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # With thousands of polls in flight, the default makes the collector walk all of them several times a second.
    gc.freeze()
    gc.set_threshold(20_000)
    try:
        uvloop.run(run(settings))
    except Exception:
        logger.exception("the operator cannot go on")
        sys.exit(1)
