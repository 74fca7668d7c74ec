"""Runs the real trainer on real ranks, forked from one warm process: a second per job, where a cold start takes ten.

result = train(job(steps=4, zero={"stage": 3}), tmp_path, ranks=2)
result.losses, result.weights(), result.events

The ranks get the variables that torchrun and the agent would give them. Using one folder again is a restart.
"""

import contextlib
import copy
import json
import multiprocessing
import multiprocessing.connection
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import dill
import torch
import torch.distributed as dist
from safetensors.torch import load

from oarlock.api.base import Json
from oarlock.formats.bucket.store import BucketStore
from oarlock.formats.bucket.uploader import METRICS, Uploader
from oarlock.formats.objects.path import BucketPath
from oarlock_agent import rundir

Setup = Callable[[], object]

REPOSITORY = Path(__file__).parents[1]
CORPUS = Path(__file__).with_name("corpus.txt")

LLAMA = {
    "model_type": "llama",
    "hidden_size": 32,
    "intermediate_size": 44,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
NO_GPT2_DROPOUT = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
GPT2 = {"model_type": "gpt2", "n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 64, **NO_GPT2_DROPOUT}
T5 = {"model_type": "t5", "d_model": 32, "d_ff": 44, "d_kv": 8, "num_layers": 2, "num_heads": 4, "dropout_rate": 0.0}

_TRAINER = {
    "model": {"config": LLAMA},
    "data": {"train": str(CORPUS), "sequenceLength": 32},
    "steps": 4,
    "globalBatchSize": 6,
    "microBatchSize": 2,
    "optimizer": {"learningRate": 0.003},
    "schedule": {"name": "Constant"},
    "logging": {"everySteps": 1},
}


def job(checkpoint: Json | None = None, top: Json | None = None, **trainer: Any) -> Json:
    """A tiny job's TrainerInput. Keywords are fields of spec.trainer, and `top` holds fields of the input itself.

    An object is merged into the default one, but `model` replaces it. None removes a field.
    """
    fields = copy.deepcopy(_TRAINER)
    for name, value in trainer.items():
        merges = isinstance(value, dict) and name != "model"
        fields[name] = {**fields.get(name, {}), **value} if merges else value
    return {
        "name": "test",
        "namespace": "default",
        "gpusPerNode": 0,
        "trainer": {name: value for name, value in fields.items() if value is not None},
        "checkpoint": checkpoint
        if "storage" in (checkpoint or {})
        else {"volume": {"size": "1Gi"}, **(checkpoint or {})},
        **(top or {}),
    }


def train(job: Json, root: Path, ranks: int = 1, check: bool = True, **options: Any) -> "Run":
    """Run one attempt to its end. `root` is the volume, or holds each pod's own disk if the job has a bucket.

    With `check`, every rank must exit with 0.
    """
    return start(job, root, ranks, **options).wait(check)


def start(
    job: Json,
    root: Path,
    ranks: int = 1,
    *,
    nodes: int = 1,
    attempt: int = 1,
    setup: Setup | Sequence[Setup] = (),
    env: Json | None = None,
) -> "Run":
    """`setup` is a function, or several, for each rank to call before the trainer starts. Closures will do."""
    return Run(job, Path(root), ranks, nodes, attempt, [setup] if callable(setup) else list(setup), env or {})


def memory_of(root: Path, node: int) -> Path:
    """What stands for a pod's /dev/shm. Deleting it is the loss of that pod."""
    return root.with_name(f"{root.name}-memory-{node}")


def before_step(step: int | None, action: Callable[[Any], object], rank: int | None = None) -> Setup:
    """A `setup` that calls `action(loop)` as `step` (the first is 1; None is each) begins, on one rank or on all."""

    def setup() -> None:
        from oarlock_trainer.training.loop import Loop

        original = Loop._train

        def patched(loop: Any, number: int, *arguments: Any, **keywords: Any) -> Any:
            if step in (None, number) and rank in (None, loop.group.rank):
                action(loop)
            return original(loop, number, *arguments, **keywords)

        Loop._train = patched

    return setup


def stop_after(step: int | None, rank: int = 0) -> Setup:
    """A `setup` by which one rank's pod is asked to stop during `step`."""
    return before_step(step, lambda loop: Path(os.environ[rundir.RUN_DIR_VARIABLE], rundir.STOP).touch(), rank)


def allow_fp16() -> None:
    """Only DeepSpeed's check and ours keep it off a CPU, where the same code runs."""
    from deepspeed.accelerator import get_accelerator

    from oarlock_trainer.runtime import devices

    get_accelerator().is_fp16_supported = lambda: True
    devices.check_precision = lambda *_: None


class Run:
    def __init__(
        self, job: Json, root: Path, ranks: int, nodes: int, attempt: int, setups: list[Setup], env: Json
    ) -> None:
        root.mkdir(parents=True, exist_ok=True)
        self.root, self._url = root, job["checkpoint"].get("storage", {}).get("url")
        self._scratch = tempfile.TemporaryDirectory(prefix="oarlock-run-")
        self._folder = folder = Path(self._scratch.name)
        (folder / "job.json").write_text(json.dumps(job))
        self._store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
        self.processes = []
        if job["gpusPerNode"] and ranks // nodes > torch.cuda.device_count() > 0:
            nodes = ranks  # They share one GPU, which NCCL allows only to ranks that it takes for different hosts.
        per_node = ranks // nodes
        for rank in range(ranks):
            node, local_rank = divmod(rank, per_node)
            (folder / f"node-{node}").mkdir(exist_ok=True)
            variables = {
                "RANK": rank,
                "LOCAL_RANK": local_rank,
                "GROUP_RANK": node,
                "WORLD_SIZE": ranks,
                "LOCAL_WORLD_SIZE": per_node,
                "MASTER_ADDR": "127.0.0.1",
                "MASTER_PORT": self._store.port,
                "TORCHELASTIC_USE_AGENT_STORE": True,
                "GLOO_SOCKET_IFNAME": "lo",
                "NCCL_SOCKET_IFNAME": "lo",
                "NCCL_HOSTID": f"node-{node}",
                "OARLOCK_JOB_FILE": folder / "job.json",
                **({"OARLOCK_WORK_DIR": root / f"pod-{node}"} if self._url else {"OARLOCK_CHECKPOINT_DIR": root}),
                "OARLOCK_ATTEMPT": attempt,
                rundir.RUN_DIR_VARIABLE: folder / f"node-{node}",
                rundir.MEMORY_DIR_VARIABLE: memory_of(root, node),
                **{name: value for name, value in os.environ.items() if name.startswith(("AWS_", "AZURE_"))},
                **env,
            }
            arguments = (
                {k: str(v) for k, v in variables.items()},
                folder / f"{rank}.log",
                dill.dumps(setups, recurse=True),
            )
            self.processes.append(process := forks().Process(target=_rank, args=arguments, daemon=True))
            process.start()

    def stop(self) -> None:
        """Ask for a save and an exit, as the agent does."""
        for node in self._folder.glob("node-*"):
            (node / rundir.STOP).touch()

    def kill(self) -> None:
        for process in self.processes:
            process.kill()

    def wait(self, check: bool = True, timeout: float = 600) -> Self:
        """Once a rank fails the others get a moment to do so too, and are then killed, as torchrun would."""
        deadline = time.monotonic() + timeout
        try:
            while (alive := [p.sentinel for p in self.processes if p.is_alive()]) and time.monotonic() < deadline:
                if any(process.exitcode for process in self.processes):
                    deadline = min(deadline, time.monotonic() + 10)
                multiprocessing.connection.wait(alive, deadline - time.monotonic())
        finally:
            self.kill()
        for process in self.processes:
            process.join()
        self._store = None
        for disk in self.root.glob("pod-*") if self._url else ():  # as each pod's uploader would
            with contextlib.suppress(OSError):
                Uploader(disk, BucketPath.parse(self._url).waiting(3)).send(at_once=True)
        assert not check or not any(self.exit_codes), f"exit codes {self.exit_codes}\n{self.output}"
        return self

    @property
    def exit_codes(self) -> list[int | None]:
        return [process.exitcode for process in self.processes]

    @property
    def output(self) -> str:
        return "".join(f"--- rank {log.stem}\n{log.read_text()}" for log in sorted(self._folder.glob("*.log")))

    def told(self, kind: str) -> dict[int, Json]:
        """What the ranks last told their agents, by rank. `kind` is one of rundir's names."""
        nodes = self._folder.glob("node-*")
        return {rank: content for node in nodes for rank, content in rundir.read_all(node).get(kind, {}).items()}

    @property
    def failure(self) -> str | None:
        """`reason: message` of the lowest rank that failed the job, or None."""
        failures = self.told(rundir.FAILURE)
        return "{reason}: {message}".format(**failures[min(failures)]) if failures else None

    @property
    def events(self) -> list[Json]:
        return [event for content in self.told(rundir.EVENTS).values() for event in content["events"]]

    @property
    def result(self) -> Json | None:
        """What the status would get."""
        told = self.told(rundir.RESULT).get(0)
        return told and {name: value for name, value in told.items() if value is not None and name != "time"}

    @property
    def metrics(self) -> list[Json]:
        """The whole lines of metrics.jsonl, from all attempts in this store."""
        if self._url:
            folder = BucketPath.parse(self._url) / METRICS
            paths = [folder / name for name in sorted(folder.walk())]
        else:
            paths = list(self.root.glob("metrics.jsonl"))
        return [json.loads(line) for path in paths for line in path.read_bytes().splitlines() if line.endswith(b"}")]

    @property
    def losses(self) -> dict[int, float]:
        """By step. Of a step that was repeated, the last."""
        return {line["step"]: line["loss"] for line in self.metrics if "learning_rate" in line}

    def weights(self) -> Any:
        final = BucketStore(BucketPath.parse(self._url)).model().folder if self._url else self.root / "final"
        return load((final / "model.safetensors").read_bytes())


def forks() -> Any:
    """A multiprocessing context whose processes have the trainer and its libraries imported."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["sandbox.warmed", __name__, "pytest"])
    # The server takes its import path from the environment alone.
    roots = [str(REPOSITORY / folder) for folder in ("", "operator", "trainer_image")]
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, [*roots, *inherited])))
    return context


def _rank(variables: dict[str, str], log: Path, setups: bytes) -> None:
    os.environ.update(variables)
    multiprocessing.current_process().daemon = False  # As under torchrun, it may have children.
    with open(log, "wb") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    sys.stdout.reconfigure(line_buffering=True)
    for setup in dill.loads(setups):
        setup()
    from oarlock_trainer.__main__ import main

    main()
