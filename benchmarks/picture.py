"""Trains examples/tiny.yaml on the sandbox through three faults, and draws the run from what Prometheus saw of it.

Run it as root, from the repository's root: python -m benchmarks.picture
"""

import argparse
import os
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import yaml
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sandbox.cluster import Cluster
from sandbox.jobs import Job
from sandbox.kubernetes import lifecycle
from sandbox.kubernetes.layout import REPOSITORY, State
from sandbox.prometheus import Prometheus

PATIENCE_SECONDS = 1800
INK, FAULT = "#1f2d3d", "#c8372d"
COLORS = {
    "productive": "#3f9b5b",
    "repeated": "#f0a030",
    "checkpoint": "#8e6bbf",
    "recovery": FAULT,
    "startup": "#4a86c8",
    "shutdown": "#a9c6e8",
    "waiting": "#b8b8b8",
}
CAPTIONS = {"WorkerCrashed": "worker killed", "Disrupted": "pod evicted", "NodeLost": "node lost"}

Curve = list[tuple[float, float]]


@dataclass
class Run:
    """Times are in seconds since the job was applied."""

    losses: list[Curve]
    """One for each attempt."""
    steps: Curve
    checkpoints: Curve
    failures: dict[str, float]
    parts: dict[str, float]
    goodput: float


def train(cluster: Cluster, steps: int, spared_node: str) -> Job:
    manifest = yaml.safe_load((REPOSITORY / "examples/tiny.yaml").read_text())
    manifest["spec"]["trainer"]["steps"] = steps
    manifest["spec"]["checkpoint"]["everySteps"] = steps // 25
    job = Job(cluster, manifest)

    def reach(share: float) -> None:
        job.wait_until(lambda status: status["group"]["current"]["step"] >= share * steps, "a step", PATIENCE_SECONDS)

    reach(0.2)
    cluster.signal_worker(job.pod_names()[-1])
    reach(0.45)
    cluster.evict(job.pod_names()[0])
    reach(0.7)
    node = next(node for node in job.nodes() if node != spared_node)
    cluster.kill(node)
    try:
        job.wait_for_phase("Complete", PATIENCE_SECONDS)
    finally:
        cluster.revive(node)
    return job


def read(prometheus: Prometheus, job: str, start: float) -> Run:
    def series(name: str) -> str:
        return f'oarlock_job_{name}{{namespace="{prometheus.namespace}", training_job="{job}"}}'

    def curve(query: str) -> Curve:
        return [(at - start, value) for _, row in prometheus.history(query, start, end) for at, value in row]

    parts = prometheus.by("part", f"max by (part) ({series('time_seconds')})")
    end = start + sum(parts.values()) + 4  # and a scrape of the result
    attempts = f"max({series('attempts_total')})"
    training = f"max({series('loss')}) and max({series('tokens_per_second')})"
    return Run(
        losses=[curve(f"{training} and {attempts} == {n + 1}") for n in range(int(prometheus.value(attempts)))],
        steps=curve(f"max({series('step')})"),
        checkpoints=curve(f"max({series('checkpoint_step')})"),
        failures=prometheus.by("reason", f"max by (reason) ({series('failure_timestamp_seconds')}) - {start}"),
        parts=parts,
        goodput=prometheus.value(f"max({series('goodput_ratio')})"),
    )


def _corners(curve: Curve) -> tuple[list[float], list[float]]:
    """A scrape repeats the last report until there is a new one."""
    news = [point for before, point in zip([(0, None), *curve], curve, strict=False) if point[1] != before[1]]
    return [at for at, _ in news], [value for _, value in news]


def _draw_parts(axes: Axes, parts: dict[str, float]) -> None:
    left = 0.0
    for part, color in COLORS.items():
        axes.barh(0, parts[part], left=left, color=color, label=f"{part} {parts[part]:.0f} s")
        left += parts[part]
    axes.spines[:].set_visible(False)
    axes.set(xticks=[], yticks=[0], yticklabels=["in all"])
    axes.legend(loc="upper left", bbox_to_anchor=(0, 0), ncols=7, frameon=False, fontsize=8.5, handlelength=0.8)


def draw(run: Run, path: Path) -> None:
    figure = Figure(figsize=(10, 5.4), layout="constrained")
    loss, step, parts = figure.subplots(3, height_ratios=(5, 4, 0.7))
    figure.suptitle(f"One job, {len(run.failures)} faults, {run.goodput:.0%} goodput", x=0.01, ha="left", weight="bold")
    for attempt in run.losses:
        loss.plot(*_corners(attempt), color=INK, marker=".", markersize=3)
    step.step(*zip(*run.steps, strict=True), where="post", color=INK, label="step")
    step.fill_between(
        *zip(*run.checkpoints, strict=True), step="post", color=COLORS["checkpoint"], alpha=0.25, label="saved"
    )
    step.legend(loc="upper left", frameon=False)
    for axes in (loss, step):
        axes.spines[["top", "right"]].set_visible(False)
        for at in run.failures.values():
            axes.axvline(at, color=FAULT, linestyle="--", linewidth=1)
    for row, (reason, at) in enumerate(sorted(run.failures.items(), key=lambda failure: failure[1])):
        caption = f" {CAPTIONS.get(reason, reason)}"
        loss.text(at, 0.9 - 0.1 * row, caption, color=FAULT, transform=loss.get_xaxis_transform())
    loss.set(ylabel="loss", xticklabels=[])
    step.set(ylabel="step", xlabel="seconds since kubectl apply", ylim=(0, None))
    _draw_parts(parts, run.parts)
    for axes in (loss, step, parts):
        axes.set_xlim(0, run.steps[-1][0])
    figure.savefig(path, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2500)
    parser.add_argument("--output", type=Path, default=REPOSITORY / "docs/run.png")
    arguments, state = parser.parse_args(), State.default()
    with ExitStack() as cleanup:
        images = cleanup.enter_context(lifecycle.running(state))
        cluster = Cluster(state, images, f"picture-{os.urandom(3).hex()}", exclusive=True)
        cluster.create_namespace()
        cleanup.callback(cluster.delete_namespace)
        spared_node = cluster.operator_pods()[0]["spec"]["nodeName"]
        prometheus = Prometheus(cluster, spared_node).wait_until_scraping()
        start = time.time()
        job = train(cluster, arguments.steps, spared_node)
        complete = f'min(oarlock_job_phase{{namespace="{cluster.namespace}", phase="Complete"}})'
        cluster.wait_for(lambda: prometheus.value(complete), "Prometheus to see the end")
        run = read(prometheus, job.name, start)
    draw(run, arguments.output)
    print(f"{arguments.output}: goodput {run.goodput:.0%};", ", ".join(f"{p} {s:.1f} s" for p, s in run.parts.items()))


if __name__ == "__main__":
    main()
