"""What a fault costs a job with checkpoint.memory and a spare, beside the same job without, torchrun and JobSet.

python -m benchmarks.spares [--jobset CHECKOUT]    # a JobSet checkout with bin/manager and bin/agent built
"""

import argparse
import os
import random
import sys
from pathlib import Path
from typing import Any

from benchmarks.contenders import Contender, InPlaceRestart, JobSet, Oarlock, Torchrun
from benchmarks.figures import Figures
from benchmarks.recovery import Bench, jobset_controller
from sandbox.cluster import Cluster
from sandbox.kubernetes import lifecycle
from sandbox.kubernetes.layout import State

_STORE_EVERY, _MEMORY_EVERY = 500, 1
_STORE = {"everySteps": _STORE_EVERY}
_TITLES = {"kill": "Worker killed", "delete": "Pod deleted", "node": "Node killed"}


class Protected(Oarlock):
    """With memory and a spare."""


_SPECS: dict[type[Contender], dict[str, Any]] = {
    Protected: {"checkpoint": _STORE | {"memory": {"everySteps": _MEMORY_EVERY}}, "spareNodes": 1},
    Oarlock: {"checkpoint": _STORE},
}


def kill_nodes(bench: Bench, kind: type[Oarlock], repeats: int, draw: random.Random) -> None:
    """A new job for each, so that its pods are on different nodes. Each fault comes at a random step."""
    for _ in range(repeats):
        with bench.training(kind, **_SPECS[kind]) as job:
            assert isinstance(job, Oarlock)
            for fault in ("kill", "node"):
                goal = job.steps()[-1]["step"] + draw.randrange(30, _STORE_EVERY)
                job.cluster.wait_for(lambda job=job, goal=goal: job.steps()[-1]["step"] >= goal, "more steps")
                bench.disturb(job, fault)
            job.cluster.revive(job.killed_node)


def goodput(sandbox: Cluster, crashes: int, figures: Figures) -> None:
    store, bench = {"everySeconds": 600}, Bench(sandbox)
    for kind, checkpoint in ((Oarlock, store | {"memory": {}}), (Torchrun, store)):
        with bench.training(kind, checkpoint=checkpoint) as job:
            percent = bench.crash_regularly(job, crashes, 60)
        figures.show(f"Goodput, with a crash every 60 s: {kind.__name__}", [percent], "%")
        figures.show("  A crash, to the next step", bench.seconds["kill", kind], "s")
        figures.show("  Steps lost to it", bench.lost_steps["kill", kind], "steps")
        if kind is Oarlock:
            figures.check("Goodput", percent, at_least=96)


def report(bench: Bench, figures: Figures) -> None:
    took = {}
    for fault, kind in sorted(bench.lost_steps, key=lambda key: key[0]):
        title = f"{_TITLES[fault]}: {kind.__name__}"
        took[fault, kind] = figures.show(f"{title}, to the next step", bench.seconds[fault, kind], "s")
        figures.show(f"{title}, steps lost", bench.lost_steps[fault, kind], "steps")
        if kind is Protected:
            figures.check("Steps lost", max(bench.lost_steps[fault, kind]), at_most=_MEMORY_EVERY + 1)
    for fault, kind, times in [("delete", JobSet, 5), ("node", Oarlock, 3)]:
        if (fault, kind) in took and (fault, Protected) in took:
            ratio = took[fault, kind] / took[fault, Protected]
            figures.check(f"{_TITLES[fault]}: times faster than {kind.__name__}", ratio, at_least=times)


def main() -> int:
    parts = ["pods", "nodes", "goodput"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobset", type=Path, default=os.environ.get("OARLOCK_JOBSET"))
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--crashes", type=int, default=4)
    given, state, figures = parser.parse_args(), State.default(), Figures()
    with lifecycle.running(state) as images:
        sandbox = Cluster(state, images, "default", exclusive=True)
        bench = Bench(sandbox)
        if "pods" in given.parts:
            with bench.training(Protected, **_SPECS[Protected]) as job:
                bench.disturb_repeatedly(job, "delete", 2 * given.repeats)
            if given.jobset:
                InPlaceRestart.agent = given.jobset / "bin/agent"
                with jobset_controller(sandbox, given.jobset):
                    with bench.training(JobSet) as job:
                        bench.disturb_repeatedly(job, "delete", given.repeats)
                    # A new job for each, since a kubelet delays a container's later restarts by 10 s and more.
                    for fault in ["kill", "delete"] * given.repeats:
                        with bench.training(InPlaceRestart) as job:
                            bench.disturb_repeatedly(job, fault, 1)
            else:
                print("JobSet is skipped: name a checkout with --jobset or OARLOCK_JOBSET.")
        for kind in (Protected, Oarlock) if "nodes" in given.parts else ():
            kill_nodes(bench, kind, given.repeats, random.Random(0))
        report(bench, figures)
        if "goodput" in given.parts:
            goodput(sandbox, given.crashes, figures)
    return figures.missed


if __name__ == "__main__":
    sys.exit(bool(main()))
