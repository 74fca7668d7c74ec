"""The operator with thousands of real API objects and stand-in agents, and its failover.

    python -m benchmarks.scale [--only create,fleet,large,failover]

It starts a sandbox of its own for each measure, and removes the chart from it.
"""

import argparse
import asyncio
import contextlib
import os
import re
import resource
import signal
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import aiohttp
import psutil
from aiohttp import web

from benchmarks.figures import Figures
from benchmarks.stand_ins import ADDRESSES, Api, StandIns
from oarlock.api.base import PLURAL
from oarlock.controller.kube import path
from oarlock.resources.pod import AGENT_PORT
from sandbox.cluster import Cluster
from sandbox.jobs import manifest
from sandbox.kubernetes import hub, lifecycle
from sandbox.kubernetes.layout import OPERATOR_NAMESPACE, RELEASE, State

UNSCHEDULED = {"schedulerName": "nobody"}
STATE = State(State.default().root / "scale")


async def until(condition: Callable[[], object], seconds: float = 900) -> None:
    async with asyncio.timeout(seconds):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


class Rig:
    """A namespace, its stand-ins, and operators that serve it alone."""

    def __init__(self, api: Api) -> None:
        self.api, self.namespace = api, f"scale-{os.urandom(3).hex()}"
        self.agents = StandIns(api, self.namespace)

    @contextlib.contextmanager
    def operator(self, port: int = 18080, *flags: str) -> Iterator[psutil.Process]:
        command = (sys.executable, "-m", "oarlock.controller", "--trainer-image=none", f"--namespace={self.namespace}")
        command += ("--address=127.0.0.1", f"--port={port}", *flags)
        environment = os.environ | {"KUBECONFIG": str(STATE.inner_kubeconfig)}
        with (STATE.logs / "operator.log").open("ab") as log:
            process = psutil.Popen(command, env=environment, stdout=log, stderr=log)
        try:
            yield process
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
            process.wait()

    async def metric(self, pattern: str, port: int = 18080) -> float:
        """The sum of the series that start so. It waits for the operator to be up."""
        async with aiohttp.ClientSession() as session, asyncio.timeout(120):
            while True:
                with contextlib.suppress(aiohttp.ClientError):
                    text = await (await session.get(f"http://127.0.0.1:{port}/metrics")).text()
                    return sum(map(float, re.findall(rf"^{pattern}.* (\S+)$", text, re.MULTILINE)))
                await asyncio.sleep(0.1)

    async def submit(self, jobs: int, nodes: int) -> float:
        """Returns the seconds until all their pods exist."""
        await self.metric("oarlock_leader")
        began, spec = time.monotonic(), {"nodes": nodes, "command": ["true"], "podTemplate": {"spec": UNSCHEDULED}}
        url = path(PLURAL, self.namespace)
        await asyncio.gather(*(self.api.call("POST", url, manifest(f"job{n}", **spec)) for n in range(jobs)))
        await until(lambda: len(self.agents.by_name) == jobs * nodes)
        return time.monotonic() - began

    async def ordered(self, attempt: int) -> float:
        """When the last agent had its order."""
        await until(lambda: all(attempt in agent.ordered_at for agent in self.agents.by_name.values()))
        return max(agent.ordered_at[attempt] for agent in self.agents.by_name.values())

    async def bare_pods(self, count: int) -> float:
        spec = UNSCHEDULED | {"containers": [{"name": "main", "image": "none"}], "automountServiceAccountToken": False}
        began, body = time.monotonic(), {"metadata": {"generateName": "bare-xxxxx-"}, "spec": spec}
        await asyncio.gather(*(self.api.call("POST", path("pods", self.namespace), body) for _ in range(count)))
        return time.monotonic() - began


@contextlib.asynccontextmanager
async def rig(api: Api) -> AsyncIterator[Rig]:
    made = Rig(api)
    await api.call("POST", "/api/v1/namespaces", {"metadata": {"name": made.namespace}})
    with contextlib.suppress(aiohttp.ClientResponseError):
        await api.call("POST", path("serviceaccounts", made.namespace), {"metadata": {"name": "default"}})
    server = web.ServerRunner(web.Server(made.agents.answer, access_log=None), shutdown_timeout=6)
    await server.setup()
    await web.TCPSite(server, port=AGENT_PORT, backlog=4096).start()  # in the sandbox's own network
    follower = asyncio.create_task(made.agents.follow_pods())
    try:
        yield made
    finally:
        follower.cancel()
        await server.cleanup()


async def create(api: Api, figures: Figures) -> None:
    # These go first: the controllers' work on the jobs' Services goes on afterwards, and would slow them.
    async with rig(api) as bench:
        bare = figures.show("1000 bare pods created", [await bench.bare_pods(1000) for _ in range(3)], "s")
    for jobs in (25, 250):
        seconds = []
        for _ in range(3):
            async with rig(api) as bench:
                with bench.operator():
                    seconds.append(await bench.submit(jobs, 4))
        ours = figures.show(f"{jobs} jobs of 4 pods created", seconds, "s")
    figures.check("Times the bare pods' time", ours / bare, at_most=10)


async def fleet(api: Api, figures: Figures) -> None:
    writes = 'oarlock_api_requests_total{code="[0-9]*",method="(?!GET)'
    for jobs in (100, 1000):
        async with rig(api) as bench:
            with bench.operator() as process:
                await bench.metric("oarlock_leader")
                figures.show("No jobs", [process.memory_info().rss / 2**20], "MiB")
                await bench.submit(jobs, 4)
                await bench.agents.start_pods()
                await bench.ordered(1)
                await asyncio.sleep(15)  # the last Events, and each job's next look
                before, used, began = await bench.metric(writes), sum(process.cpu_times()[:2]), time.monotonic()
                await asyncio.sleep(30)
                cores = (sum(process.cpu_times()[:2]) - used) / (time.monotonic() - began)
                figures.show(f"{jobs} running jobs of 4 pods", [cores], "cores")
                assert before > 0, "writes are not being counted"
                figures.check("Writes in 30 s while nothing changes", await bench.metric(writes) - before, at_most=0)
                figures.check("MiB", process.memory_info().rss / 2**20, at_most=300)
                heard = 'oarlock_last_watch_event_timestamp_seconds{resource="pods"}'
                before = await bench.metric(heard)
                await bench.bare_pods(jobs)
                figures.check(f"Told of {jobs} unrelated pods", await bench.metric(heard) > before, at_most=0)


async def large(api: Api, figures: Figures) -> None:
    for nodes in (102, 1024):
        async with rig(api) as bench:
            with bench.operator() as process:
                await bench.submit(1, nodes)
                await bench.agents.start_pods()
                seconds = []
                for attempt in (1, 2, 3):
                    await bench.ordered(attempt)
                    await asyncio.sleep(6)  # a poll that began before the order ends
                    began = time.monotonic()
                    list(bench.agents.by_name.values())[attempt].crash()
                    # Attempts that commit nothing back off, unless one is told of.
                    bench.agents.by_name[next(iter(bench.agents.by_name))].tell(checkpoint={"step": attempt})
                    seconds.append(await bench.ordered(attempt + 1) - began)
                took = figures.show(f"One job of {nodes} pods: a crash, to the last new order", seconds, "s")
                figures.show(f"One job of {nodes} pods", [process.memory_info().rss / 2**20], "MiB")
    figures.check("Seconds", took, at_most=10)


async def failover(api: Api, figures: Figures) -> None:
    for number, limit in ((signal.SIGKILL, 20), (signal.SIGTERM, 3)):
        seconds = []
        for _ in range(3):
            async with rig(api) as bench:
                lease = f"--lease={bench.namespace}/lease"
                with bench.operator(18080, lease) as leader:
                    await bench.submit(1, 1)
                    with bench.operator(18081, lease):
                        assert await bench.metric("oarlock_leader", 18081) == 0
                        await asyncio.sleep(2)
                        leader.send_signal(number)
                        began = time.monotonic()
                        await bench.agents.start_pods()
                        seconds.append(await bench.ordered(1) - began)
        took = figures.show(f"{number.name} of the leader, to an order from the other replica", seconds, "s")
        figures.check("Seconds", took, at_most=limit)


MEASURES: dict[str, Callable[[Api, Figures], Awaitable[None]]] = {
    measure.__name__: measure for measure in (failover, create, large, fleet)
}


async def inside(name: str) -> int:
    api, figures = Api(STATE), Figures()
    async with api.session:
        await MEASURES[name](api, figures)
    return figures.missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(MEASURES), type=lambda text: text.split(","))
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    given, missed = parser.parse_args(), 0
    if given.inside:
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        return asyncio.run(inside(given.inside))
    for name in given.only:
        with lifecycle.running(STATE) as images:
            Cluster(STATE, images, "default").helm("uninstall", RELEASE, f"--namespace={OPERATOR_NAMESPACE}", "--wait")
            subprocess.run(hub.command(STATE, "ip", "route", "add", "local", ADDRESSES, "dev", "lo"), check=True)
            missed += subprocess.call(hub.command(STATE, sys.executable, "-m", __spec__.name, f"--inside={name}"))
    return missed


if __name__ == "__main__":
    sys.exit(bool(main()))
