"""Start, recovery and goodput on the sandbox, beside torchrun's restarts, a plain Job and JobSet.

python -m benchmarks.recovery [--jobset CHECKOUT]    # a JobSet checkout with bin/manager built
"""

import argparse
import contextlib
import itertools
import json
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.contenders import Contender, IndexedJob, JobSet, Oarlock, Torchrun
from benchmarks.figures import Figures
from oarlock.api.base import Json
from sandbox.cluster import Cluster
from sandbox.kubernetes import hub, lifecycle
from sandbox.kubernetes.layout import State

_STEPS_BETWEEN_FAULTS = 30  # past a checkpoint


def goodput_percent(steps: list[Json], seconds: float) -> float:
    """The share of time spent on steps that were done for the first time, less what saving blocked."""
    productive, highest = 0.0, steps[0]["step"]
    for before, step in itertools.pairwise(steps):
        if step["time"] <= steps[0]["time"] + seconds and step["step"] > highest and step["writer"] == before["writer"]:
            stalled = step["checkpoint_stall_seconds"] - before["checkpoint_stall_seconds"]
            productive += step["time"] - before["time"] - stalled
        highest = max(highest, step["step"])
    return 100 * productive / seconds


class Bench:
    def __init__(self, sandbox: Cluster) -> None:
        self._sandbox = sandbox
        self.seconds: dict[tuple[str, type[Contender]], list[float]] = {}
        self.lost_steps: dict[tuple[str, type[Contender]], list[float]] = {}

    @contextlib.contextmanager
    def training(self, kind: type[Contender], **spec: Any) -> Iterator[Contender]:
        cluster = self._sandbox.in_namespace(f"bench-{os.urandom(3).hex()}")
        cluster.create_namespace()
        try:
            job = kind(cluster, **spec)
            began = job.start()
            self.seconds.setdefault(("start", kind), []).append(job.first_step_after(0)["time"] - began)
            yield job
        finally:
            cluster.delete_namespace()

    def disturb(self, job: Contender, fault: str) -> None:
        writer = job.steps()[-1]["writer"]
        began = getattr(job, {"kill": "kill_worker", "delete": "delete_pod", "node": "kill_node"}[fault])()
        resumed = job.first_step_after(writer)
        self.seconds.setdefault((fault, type(job)), []).append(resumed["time"] - began)
        done = max(step["step"] for step in job.steps() if step["writer"] == writer)
        self.lost_steps.setdefault((fault, type(job)), []).append(done + 1 - resumed["step"])

    def disturb_repeatedly(self, job: Contender, fault: str, repeats: int) -> None:
        for _ in range(repeats):
            goal = job.steps()[-1]["step"] + _STEPS_BETWEEN_FAULTS
            job.cluster.wait_for(lambda goal=goal: job.steps()[-1]["step"] >= goal, "more steps")
            self.disturb(job, fault)

    def crash_regularly(self, job: Contender, crashes: int, interval: float) -> float:
        """One crash in the middle of each interval. Returns the goodput."""
        first = job.steps()[0]["time"]
        for crash in range(crashes):
            time.sleep(max(0, first + (crash + 0.5) * interval - time.time()))
            self.disturb(job, "kill")
        time.sleep(max(0, first + crashes * interval - time.time()))
        return goodput_percent(job.steps(), crashes * interval)


@contextlib.contextmanager
def jobset_controller(sandbox: Cluster, checkout: Path) -> Iterator[None]:
    """Its webhooks are not registered, which only makes it faster."""
    state, crds = sandbox.state, f"--filename={checkout / 'config/components/crd/bases'}"
    folder = state.run / "jobset"
    folder.mkdir(exist_ok=True)
    for suffix in ("crt", "key"):
        shutil.copy(state.pki / f"api.{suffix}", folder / f"tls.{suffix}")
    configuration = {
        "apiVersion": "config.jobset.x-k8s.io/v1alpha1",
        "kind": "Configuration",
        "webhook": {"host": "127.0.0.1", "port": 9444, "certDir": str(folder)},
        "metrics": {"bindAddress": "0"},
        "health": {"healthProbeBindAddress": "0"},
        "leaderElection": {"leaderElect": False},
        "featureGates": {"InPlaceRestart": True},
        "internalCertManagement": {"enable": False},
    }
    (folder / "config.yaml").write_text(json.dumps(configuration))
    sandbox.kubectl("apply", "--server-side", crds)
    sandbox.wait_for_crds()
    command = (checkout / "bin/manager", f"--config={folder / 'config.yaml'}", "--zap-log-level=info")
    log = state.logs / "jobset.log"
    log.unlink(missing_ok=True)
    try:
        with hub.running(state, log, *command, KUBECONFIG=state.inner_kubeconfig):
            sandbox.wait_for(lambda: "Starting workers" in log.read_text(), f"JobSet to start; see {log}")
            yield
    finally:
        sandbox.kubectl("delete", crds, "--wait=false")


def report(bench: Bench, goodput: dict[type[Contender], float]) -> int:
    figures = Figures()
    titles = {"kill": "Worker killed", "delete": "Pod deleted", "start": "kubectl apply"}
    took = {
        (fault, kind): figures.show(f"{titles[fault]}, to the next step: {kind.__name__}", values, "s")
        for (fault, kind), values in sorted(bench.seconds.items(), key=lambda item: item[0][0])
    }
    for kind, percent in goodput.items():
        figures.show(f"Goodput: {kind.__name__}", [percent], "%")
    for (fault, kind), lost in bench.lost_steps.items():
        if fault == "delete":
            figures.show(f"Steps lost to a deleted pod: {kind.__name__}", lost, "steps")
    for fault, kind, times in [("kill", Torchrun, 3), ("kill", JobSet, 5), ("delete", JobSet, 1)]:
        if (fault, kind) in took:
            ratio = took[fault, kind] / took[fault, Oarlock]
            figures.check(f"{titles[fault]}: times faster than {kind.__name__}", ratio, at_least=times)
    figures.check("Steps lost to a deleted pod", max(bench.lost_steps["delete", Oarlock]), at_most=0)
    figures.check("kubectl apply: times a plain Job's", took["start", Oarlock] / took["start", IndexedJob], at_most=1.1)
    figures.check("Goodput", goodput[Oarlock], at_least=90)
    return figures.missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobset", type=Path, default=os.environ.get("OARLOCK_JOBSET"))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--crashes", type=int, default=3)
    parser.add_argument("--interval", type=float, default=60, help="seconds between crashes")
    given, state = parser.parse_args(), State.default()
    with lifecycle.running(state) as images:
        sandbox = Cluster(state, images, "default")
        bench, goodput = Bench(sandbox), {}
        for kind in [Oarlock, IndexedJob] * (given.repeats - 1) + [IndexedJob]:
            with bench.training(kind):
                pass
        for kind in (Oarlock, Torchrun):
            with bench.training(kind) as job:
                goodput[kind] = bench.crash_regularly(job, given.crashes, given.interval)
                bench.disturb_repeatedly(job, "delete", given.repeats if kind is Oarlock else 0)
                print(f"{kind.__name__} is done, with a goodput of {goodput[kind]:.1f}%", flush=True)
        if given.jobset:
            with jobset_controller(sandbox, given.jobset), bench.training(JobSet) as job:
                for fault in ("kill", "delete"):
                    bench.disturb_repeatedly(job, fault, given.repeats)
        else:
            print("JobSet is skipped: name a checkout with --jobset or OARLOCK_JOBSET.")
    return report(bench, goodput)


if __name__ == "__main__":
    sys.exit(bool(main()))
