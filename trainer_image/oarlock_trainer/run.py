"""One attempt of a job on one rank: set everything up, train, export."""

import contextlib
import json
import logging
import math
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from oarlock.api import additions
from oarlock.api.base import Json
from oarlock.api.trainer import Trainer
from oarlock.api.trainer_input import TrainerInput
from oarlock_agent import client
from oarlock_trainer import activity, determinism, devices, export, flops, settings
from oarlock_trainer.checkpoints import files, resume
from oarlock_trainer.checkpoints.checkpointer import Checkpoints
from oarlock_trainer.data import cache, preparation, sources
from oarlock_trainer.data.cache import TokenSet
from oarlock_trainer.engines import Engine
from oarlock_trainer.engines.pipeline import PipelineEngine
from oarlock_trainer.engines.split import SplitEngine
from oarlock_trainer.engines.zero import ZeroEngine
from oarlock_trainer.errors import Diverged, InvalidConfig
from oarlock_trainer.evaluation import Evaluator
from oarlock_trainer.group import Group
from oarlock_trainer.loop import Loop
from oarlock_trainer.models import Blueprint, weights_identity
from oarlock_trainer.parallel.families import family_of
from oarlock_trainer.parallel.mesh import Mesh
from oarlock_trainer.profiling import profiled
from oarlock_trainer.progress import Progress
from oarlock_trainer.step.setup import Step
from oarlock_trainer.trackers import Trackers

log = logging.getLogger(__name__)

_CACHES = "cache"


class Materials(NamedTuple):
    """What rank 0 puts on the volume for all."""

    blueprint: Blueprint
    train: Path
    train_samples: int
    eval: Path | None
    eval_identity: str | None


def run(job: TrainerInput, root: Path) -> None:
    with determinism.enforced() if job.trainer.deterministic else contextlib.nullcontext():
        _run(job, root)


def _run(job: TrainerInput, root: Path) -> None:
    group = Group(job.gpus_per_node)
    spec = settings.reconciled(job.trainer, devices.default_precision(group.device))
    devices.check_precision(group.device, str(spec.precision))
    Mesh.of(spec.parallel, group.size)  # Refuses sizes that do not fit.
    if spec.compile and spec.compile.backend not in (backends := torch.compiler.list_backends(exclude_tags=())):
        raise InvalidConfig(f"trainer.compile.backend must be one of {', '.join(backends)}")
    if job.checkpoint.keep_best and not spec.data.eval:
        raise InvalidConfig("checkpoint.keepBest goes by evaluation loss, and needs trainer.data.eval")
    source = group.by_leader(lambda: sources.find("trainer.data.train", spec.data.train, "train"))

    def prepare(owns_volume: bool) -> Materials:
        with _room_on_volume(job, root):
            return _materials(spec, source, root / _CACHES, owns_volume)

    def identify_run() -> Json:
        with _room_on_volume(job, root):
            return _fingerprint(spec, source, root / _CACHES)

    # Where it can, the volume is checked before anything is written to it, and a finished job ends without work.
    materials = None if spec.steps else group.by_leader(lambda: prepare(owns_volume=False))
    total_steps = spec.steps or _steps_for_epochs(spec, materials)
    checkpoints = Checkpoints(job, root, group.by_leader(identify_run), total_steps)
    if checkpoints.finished:
        log.info(f"The model in {root / 'final'} has had its {total_steps} steps. A job with more trains it further.")
        client.report(total_steps, total_steps=total_steps)
    else:
        if materials and group.leads:
            cache.remove_unused(root / _CACHES, [materials.train, materials.eval])
        materials = materials or group.by_leader(lambda: prepare(owns_volume=True))
        try:
            _train(job, spec, root, group, checkpoints, materials, total_steps)
        except Diverged:
            checkpoints.close()  # All ranks are here, and the save in flight is from before it.
            raise
    checkpoints.close()
    group.leave()


@contextlib.contextmanager
def _room_on_volume(job: TrainerInput, root: Path) -> Iterator[None]:
    """A download's or a cache's size is known only once it is there. A claim that may grow is asked to double."""
    try:
        yield
    except OSError as error:
        if error.errno in files.FORBIDDEN and Path(str(error.filename)).is_relative_to(root):
            raise resume.not_writable(root, error) from None
        if error.errno not in files.FULL:
            raise
        if job.checkpoint.volume.max_size:
            client.need_volume_bytes(2 * shutil.disk_usage(root).total)
            raise
        raise InvalidConfig(
            "the checkpoint volume is too small for the downloaded model and the tokenised data, which take "
            "4 bytes a token. Give it more room."
        ) from None


def _materials(spec: Trainer, source: sources.Source, caches: Path, owns_volume: bool) -> Materials:
    eval_source = sources.find("trainer.data.eval", spec.data.eval, "validation") if spec.data.eval else None
    blueprint = Blueprint(spec, caches)
    if spec.parallel.replica_ranks > 1:
        family_of(blueprint.config, spec.parallel)  # Refuse it now, and not after hours of tokenising.
    if owns_volume:  # First, so that new caches get the room of old ones.
        used = [preparation.cache_folder(one, spec, blueprint, caches) for one in (source, eval_source) if one]
        cache.remove_unused(caches, used)
    evaluation = (
        preparation.tokenised("trainer.data.eval", eval_source, spec, blueprint, caches) if eval_source else None
    )
    train = preparation.tokenised("trainer.data.train", source, spec, blueprint, caches)
    return Materials(blueprint, train, len(TokenSet(train)), evaluation, eval_source.identity if eval_source else None)


def _steps_for_epochs(spec: Trainer, materials: Materials | None) -> int:
    assert spec.epochs and materials
    return max(1, math.ceil(round(spec.epochs * materials.train_samples / spec.global_batch_size, 6)))


def _fingerprint(spec: Trainer, source: sources.Source, caches: Path) -> Json:
    """What makes two jobs the same run. An added field counts once it is set, so that older checkpoints still fit."""
    fields = spec.as_json(exclude=additions.unused(spec))
    shaping = {name: value for name, value in fields["data"].items() if name not in ("train", "eval", "workers")}
    return {
        "task": spec.task,
        "model": fields["model"],
        "lora": fields.get("lora"),
        # An adapter's checkpoint does not hold them, so each attempt loads them anew.
        **({"baseWeights": weights_identity(spec.model, caches)} if spec.lora and spec.model.name_or_path else {}),
        "data": source.identity,
        **{f"data.{name}": value for name, value in shaping.items()},
        "seed": spec.seed,
        "globalBatchSize": spec.global_batch_size,
    }


def _train(
    job: TrainerInput,
    spec: Trainer,
    root: Path,
    group: Group,
    checkpoints: Checkpoints,
    materials: Materials,
    total_steps: int,
) -> None:
    blueprint, precision, gpu = materials.blueprint, str(spec.precision), devices.is_gpu(group.device)
    hidden_size = getattr(blueprint.config.get_text_config(), "hidden_size", 1024)
    resolved = settings.resolve(spec, group.size // spec.parallel.replica_ranks, total_steps, hidden_size, gpu)
    if group.leads:
        _keep(root / "attempts" / str(client.attempt()) / "deepspeed.json", resolved.deepspeed)

    kind = PipelineEngine if spec.parallel.pipeline > 1 else SplitEngine if spec.parallel.tensor > 1 else ZeroEngine
    with activity.watch("Building the model"):
        engine: Engine = kind(resolved, group, blueprint, with_weights=not checkpoints.has_weights)
    evaluator = Evaluator(spec, TokenSet(materials.eval), group) if materials.eval else None
    eval_set = f"{evaluator.count} samples of {materials.eval_identity}" if evaluator else None
    start = checkpoints.restore(engine.deepspeed, eval_set)
    log.info(
        f"Training {flops.parameters(engine.whole_model, trained=True):,} parameters from step {start.step} to "
        f"{total_steps}: world size {group.size}, {group.device.type}, {precision}, ZeRO {spec.zero.stage}"
    )
    samples = TokenSet(materials.train)
    step = Step(spec, engine, group, blueprint, samples, root / _CACHES, start.state.get("paths"))

    trackers = Trackers(job, root, start.step) if group.leads else None
    if trackers and spec.logging.artifacts:
        checkpoints.on_commit = trackers.log_checkpoint
    loop = Loop(
        settings=resolved,
        group=group,
        engine=engine,
        samples=samples,
        step=step,
        evaluator=evaluator,
        checkpoints=checkpoints,
        progress=Progress(root, group, total_steps, checkpoints.writer, trackers),
        start=start,
        cost=flops.cost(engine.whole_model, blueprint.config),
        peak_flops=devices.peak_flops(group.device, precision),
    )

    def write_final(folder: Path) -> None:
        with activity.watch("Exporting the model"):
            state = engine.full_state()
            if group.leads:
                export.write(folder, state, spec, blueprint, devices.DTYPES[precision])

    traces = root / "profiles" / f"attempt-{client.attempt()}"
    with contextlib.closing(trackers) if trackers else contextlib.nullcontext():
        with profiled(
            spec.profile, traces, group, lambda: trackers.log_profiles(traces) if trackers else None
        ) as after_step:
            finished = loop.run(after_step)
        if finished:
            last_step = max(start.step, total_steps)
            client.report(last_step, total_steps=last_step)
            checkpoints.publish_final(last_step, write_final)
            log.info(f"The model is in {root / 'final'}")


def _keep(path: Path, content: Json) -> None:
    """For people to read. A full volume is for the checkpoints to report."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content, indent=2) + "\n")
