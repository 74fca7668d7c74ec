"""Puts the operator together and runs it. It keeps nothing of its own, so it may end at any moment."""

import asyncio
import contextlib
import logging
import sys

from prometheus_client import REGISTRY

from oarlock.controller import agents, logs, web
from oarlock.controller.cache import Cache
from oarlock.controller.kube import ApiError, Kube
from oarlock.controller.metrics import own
from oarlock.controller.metrics.collector import JobCollector
from oarlock.controller.observing import Observer
from oarlock.controller.queue import WorkQueue
from oarlock.controller.reconciler import Reconciler
from oarlock.controller.settings import Settings, parse_arguments
from oarlock.controller.watches import Watches

logger = logging.getLogger(__name__)

_PASSES_AT_ONCE = 16


async def run(settings: Settings) -> None:
    async with contextlib.aclosing(await Kube.connect()) as kube, agents.open_session() as session:
        queue = WorkQueue()
        cache = Cache(queue.add)
        watches = Watches(kube, cache, settings.namespaces)
        reconciler = Reconciler(kube, cache, Observer(kube, cache, session, settings.platform, queue.add), queue.add)
        REGISTRY.register(JobCollector(cache, reconciler.memories))
        own.QUEUE_DEPTH.set_function(queue.__len__)
        await _first_list(watches)
        server = await web.serve(REGISTRY, settings.address, settings.port)
        logger.info("serving %s", ", ".join(settings.namespaces) or "all namespaces")
        loops = [*(queue.work(reconciler.run_pass) for _ in range(_PASSES_AT_ONCE)), watches.keep_listing()]
        tasks = [asyncio.create_task(loop) for loop in (*loops, watches.keep_watching())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await server.cleanup()


async def _first_list(watches: Watches) -> None:
    """No decision is made before the cache is whole."""
    while True:
        try:
            return await watches.list_all()
        except ApiError as error:
            hint = "; is the TrainingJob CRD installed?" if error.code == 404 else ""
            logger.warning("cannot start yet: %s%s", error, hint)
            await asyncio.sleep(1)


def main() -> None:
    settings = parse_arguments()
    logs.configure(settings.log_level)
    try:
        asyncio.run(run(settings))
    except Exception:
        logger.exception("the operator cannot go on")
        sys.exit(1)
