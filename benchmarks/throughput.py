"""Tokens per second and memory of the trainer under its agent, beside bare DeepSpeed and the Hugging Face Trainer.

python -m benchmarks.throughput [--ranks 2]    # on a GPU each, if there are any
"""

import argparse
import contextlib
import functools
import json
import os
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil
import torch

from benchmarks.figures import Figures
from oarlock.api.base import Json
from oarlock_agent.protocol import Outcome
from sandbox import harness
from sandbox.agents import Agent

OURS, BARE, TRAINER = "Oarlock", "bare_loop", "hugging_face_trainer"
# Hidden size, layers, sequence length, and steps between logged lines. The time to the first line is warm-up.
MODELS = {"large": (512, 6, 128, 3), "tiny": (32, 2, 32, 25)}
GPU_MODELS = MODELS | {"large": (2048, 16, 2048, 10)}


def job_for(shape: tuple[int, int, int, int], stage: int, ranks: int, gpus: int) -> Json:
    hidden, layers, length, every = shape
    model = harness.LLAMA | {"hidden_size": hidden, "intermediate_size": 3 * hidden, "num_hidden_layers": layers}
    job: Json = harness.job(
        {"everySteps": 10**6},
        {"gpusPerNode": gpus},
        model={"config": model},
        data={"sequenceLength": length, "train": str(harness.REPOSITORY / "docs/*.md")},
        steps=4 * every,
        globalBatchSize=4 * ranks,
        microBatchSize=4,
        zero={"stage": stage},
        logging={"everySteps": every},
    )
    return job


def read(volume: Path, job: Json) -> tuple[float, float]:
    """Tokens per second, and MiB before any checkpoint."""
    first, *_, last = map(json.loads, (volume / "metrics.jsonl").read_text().splitlines())
    tokens = (
        (last["step"] - first["step"]) * job["trainer"]["globalBatchSize"] * job["trainer"]["data"]["sequenceLength"]
    )
    return tokens / (last["time"] - first["time"]), last["peak_memory_bytes"] / 2**20


def run_baseline(kind: str, job: Json, config: Json, vocabulary: int) -> None:
    from benchmarks.baselines import Baseline

    getattr(Baseline(job, config, vocabulary), kind)()
    os._exit(0)


def run_trainer(agent: Agent, job: Json, volume: Path) -> None:
    attempt = agent.report().attempt + 1
    volume.mkdir()
    command = ["env", f"OARLOCK_CHECKPOINT_DIR={volume}", "torchrun", "-m", "oarlock_trainer"]
    agent.run("", attempt, command, job_file=job)
    while (report := long_poll(agent))["attempt"] < attempt or report["state"] != "Idle":
        pass
    assert report["outcome"] == Outcome.FINISHED.value, agent.log


def measure(agent: Agent, job: Json, ranks: int, turns: int) -> list[dict[str, tuple[float, float]]]:
    """Each turn starts with the next contender. The baselines get the config that the trainer resolved in the first."""
    folder, runs, order = Path(tempfile.mkdtemp(dir=agent.folder)), [], [OURS, BARE, TRAINER]
    for turn in range(turns):
        for kind in order:
            volume = folder / f"{kind}-{turn}"
            os.sync()  # or the last one's checkpoint is still being written
            if kind == OURS:
                run_trainer(agent, job, volume)
                config = json.loads(next(volume.glob("attempts/*/deepspeed.json")).read_text())
                vocabulary = json.loads((volume / "final/config.json").read_text())["vocab_size"]
            else:
                harness.train(job, volume, ranks, setup=functools.partial(run_baseline, kind, job, config, vocabulary))
        runs.append({kind: read(folder / f"{kind}-{turn}", job) for kind in (OURS, BARE, TRAINER)})
        order.append(order.pop(0))
    return runs


def long_poll(agent: Agent) -> Json:
    """As the operator does."""
    url = f"http://127.0.0.1:{agent.port}/report?wait=5&after={agent.report().revision}"
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        report: Json = json.load(response)
    return report


def idle_agent(agent: Agent, figures: Figures) -> None:
    process = psutil.Process(agent.process.pid)
    began, used = time.monotonic(), sum(process.cpu_times()[:2])
    for _ in range(4):
        long_poll(agent)
    percent = 100 * (sum(process.cpu_times()[:2]) - used) / (time.monotonic() - began)
    figures.check("Idle agent, MiB", process.memory_info().rss / 2**20, at_most=30)
    figures.check("Idle agent, percent of a core", percent, at_most=1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=torch.cuda.device_count() or 2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--stages", nargs="+", type=int, default=[2, 3])
    given, figures = parser.parse_args(), Figures()
    gpus = given.ranks if torch.cuda.device_count() else 0
    os.environ["OARLOCK_TEST_GPUS"] = str(gpus)
    imports = {"workers": given.ranks, "call": ["oarlock_trainer.warm", "preload", {"gpus_per_node": gpus}]}
    variables = {name: value for name, value in os.environ.items() if name.startswith(("CUDA", "LD_", "PYTHONPATH"))}
    with tempfile.TemporaryDirectory() as folder:
        agent = Agent(
            sys.executable, Path(folder), workers=given.ranks, OARLOCK_STANDBY=json.dumps(imports), **variables
        )
        with contextlib.closing(agent):
            for name in given.models:
                for stage in given.stages:
                    job = job_for((GPU_MODELS if gpus else MODELS)[name], stage, given.ranks, gpus)
                    runs = measure(agent, job, given.ranks, given.repeats)
                    compare(figures, f"{name} model, ZeRO {stage}", runs, checks=name == "large")
            idle_agent(agent, figures)
    return figures.missed


def compare(figures: Figures, title: str, runs: list[dict[str, tuple[float, float]]], checks: bool) -> None:
    for kind in runs[0]:
        figures.show(f"{title}: {kind}", [run[kind][0] for run in runs], "tokens/s")
    # Within each turn, since a machine's speed drifts from one to the next.
    lead = {
        kind: figures.show(f"{title}: {OURS} over {kind}", [run[OURS][0] / run[kind][0] for run in runs], "times")
        for kind in (BARE, TRAINER)
    }
    memory = {kind: figures.show(f"{title}: {kind}", [run[kind][1] for run in runs], "MiB") for kind in (OURS, BARE)}
    if checks:
        figures.check("Times the bare loop's speed", lead[BARE], at_least=0.97)
        figures.check("Times the Trainer's speed", lead[TRAINER], at_least=1)
        figures.check("Times the bare loop's memory", memory[OURS] / memory[BARE], at_most=1.1)


if __name__ == "__main__":
    sys.exit(bool(main()))
