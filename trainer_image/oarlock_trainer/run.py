"""One attempt of a job on one rank: set everything up, train, export."""

import contextlib
import json
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path

import torch

from oarlock.api.base import Json
from oarlock.api.trainer import Trainer
from oarlock.api.trainer_input import TrainerInput
from oarlock.formats import files, settings
from oarlock.formats.bucket.store import BucketStore
from oarlock.formats.errors import CheckpointUnusable, Diverged, InvalidConfig, InvalidData
from oarlock.formats.objects.errors import Changed
from oarlock.formats.store import FINAL, Location
from oarlock_agent import client
from oarlock_trainer.checkpoints import lineage, publishing, volume
from oarlock_trainer.checkpoints.checkpointer import Checkpoints
from oarlock_trainer.data import cache
from oarlock_trainer.data.cache import TokenSet
from oarlock_trainer.deepspeed_adapter import startup
from oarlock_trainer.engines.engine import Engine
from oarlock_trainer.identity import materials
from oarlock_trainer.identity.materials import Materials, Work
from oarlock_trainer.identity.pod_copies import PodCopies
from oarlock_trainer.model import downloads, export, flops
from oarlock_trainer.parallel.mesh import Mesh
from oarlock_trainer.reporting.profiling import profiled
from oarlock_trainer.reporting.progress import Progress
from oarlock_trainer.reporting.trackers import Trackers
from oarlock_trainer.runtime import activity, determinism, devices
from oarlock_trainer.runtime.group import Group
from oarlock_trainer.runtime.workspace import Workspace, attempt_of, in_bucket
from oarlock_trainer.step.setup import Step
from oarlock_trainer.training.evaluation import Evaluator
from oarlock_trainer.training.loop import Loop

log = logging.getLogger(__name__)


def run(job: TrainerInput) -> None:
    with determinism.enforced() if job.trainer.deterministic else contextlib.nullcontext():
        _run(job, Workspace.of(job.checkpoint))


def _run(job: TrainerInput, workspace: Workspace) -> None:
    group = startup.join(job.gpus_per_node)
    spec = settings.reconciled(job.trainer, devices.default_precision(group.device))
    devices.check_precision(group.device, str(spec.precision))
    Mesh.of(spec.parallel, group.size)  # Refuses sizes that do not fit.
    if spec.compile and spec.compile.backend not in (backends := torch.compiler.list_backends(exclude_tags=())):
        raise InvalidConfig(f"trainer.compile.backend must be one of {', '.join(backends)}")
    if job.checkpoint.keep_best and not spec.data.eval:
        raise InvalidConfig("checkpoint.keepBest goes by evaluation loss, and needs trainer.data.eval")

    group.by_leader(lambda: _prove_buckets(job, workspace))
    copies = PodCopies(spec, workspace.bucket, workspace.folder, group) if workspace.bucket else None
    if copies:
        with _room_on_disk(job, workspace):
            copies.fetch_ahead()
    found = group.by_leader(_room_on_disk(job, workspace)(lambda: materials.gather(job, spec, workspace, group.size)))
    total_steps, finished, checkpoints = found.provenance.total_steps, True, None
    if found.work is Work.NONE:
        log.info(
            f"The model in {workspace.store.root} has had its {total_steps} steps. A job with more trains it further."
        )
        client.report(total_steps, total_steps=total_steps)
    else:
        checkpoints = Checkpoints(job, workspace, found.fingerprint, total_steps, found.provenance)
        if copies:
            with _room_on_disk(job, workspace):
                found = copies.spread(found, checkpoints.check_current)
        elif group.leads:
            cache.remove_unused(workspace.caches, found.caches_in_use)
            downloads.remove_unused(workspace.caches, found.blueprint.folders)
        try:
            finished = _train(job, spec, workspace, group, checkpoints, found)
        except Diverged:
            checkpoints.close()  # All ranks are here, and the save in flight is from before it.
            raise
        checkpoints.close()
    if finished and (target := job.checkpoint.publish):
        group.by_leader(lambda: _publish_copy(job, workspace.folder / FINAL, target.url, checkpoints))
    group.leave()


@activity.watch("Trying the bucket", announce=False)
def _prove_buckets(job: TrainerInput, workspace: Workspace) -> None:
    """Now, and not after hours of tokenising or training."""
    if workspace.bucket:
        BucketStore(workspace.bucket).prove()
    if job.checkpoint.publish:
        publishing.prepare(in_bucket(job.checkpoint.publish.url), attempt_of(job))


def _publish_copy(job: TrainerInput, final: Path, url: str, checkpoints: Checkpoints | None) -> None:
    check_current = checkpoints.check_current if checkpoints else lambda: None
    with activity.watch(f"Publishing the model to {url}"):
        _tell_of_model(publishing.publish(final, in_bucket(url), attempt_of(job), check_current))


def _tell_of_model(folder: Location) -> None:
    log.info(f"The model is in {folder}")
    if not isinstance(folder, Path):
        client.event("Published", f"The model is in {folder}", warning=False)


@contextlib.contextmanager
def _room_on_disk(job: TrainerInput, workspace: Workspace) -> Iterator[None]:
    """A download's or a cache's size is known only once it is there. A claim that may grow is asked to double."""
    root, claim = workspace.folder, job.checkpoint.volume
    try:
        yield
    except Changed as error:
        raise InvalidData(str(error)) from None
    except OSError as error:
        if error.errno in files.FORBIDDEN and Path(str(error.filename)).is_relative_to(root):
            raise volume.not_writable(root, error) from None
        if error.errno not in files.FULL:
            raise
        if claim and claim.max_size:
            client.need_volume_bytes(2 * shutil.disk_usage(root).total)
            raise
        disk = "the checkpoint volume" if claim else "the pod's disk"
        advice = "Give it more room" if claim else "Ask for that much in resources.requests.ephemeral-storage"
        raise InvalidConfig(
            f"{disk} is too small for the downloaded model and the tokenised data, which take 4 bytes a token. "
            f"{advice}."
        ) from None


def _train(
    job: TrainerInput, spec: Trainer, workspace: Workspace, group: Group, checkpoints: Checkpoints, found: Materials
) -> bool:
    """Whether the run has come to its end."""
    root, caches = workspace.folder, workspace.caches
    blueprint, precision, gpu = found.blueprint, str(spec.precision), devices.is_gpu(group.device)
    train, held_out, total_steps = found.provenance.train, found.provenance.eval, found.provenance.total_steps
    hidden_size = getattr(blueprint.config.get_text_config(), "hidden_size", 1024)
    resolved = settings.resolve(spec, group.size // spec.parallel.replica_ranks, total_steps, hidden_size, gpu)
    if group.leads:
        _keep(root / "attempts" / str(client.attempt()) / "deepspeed.json", resolved.deepspeed)

    with activity.watch("Building the model"):
        engine = Engine(resolved, group, blueprint, with_weights=not checkpoints.has_weights)
    evaluator = Evaluator(spec, TokenSet(caches / held_out.cache), group) if held_out else None
    eval_set = f"{evaluator.count} samples of {held_out.label}" if evaluator and held_out else None
    start = checkpoints.restore(engine.state, eval_set)
    if found.work is Work.EVALUATE and start.step != total_steps:
        raise CheckpointUnusable(
            f"{workspace.store.root} holds the finished model, but no whole checkpoint of it to evaluate"
        )
    if group.leads and (changes := lineage.beside_the_layout(found.changes)):
        message = f"After step {start.step}, {lineage.described(changes)}"
        client.event("SettingsChanged", message, warning=bool(lineage.shaping(changes)))
    log.info(
        f"Training {flops.parameters(engine.whole_model, trained=True):,} parameters from step {start.step} to "
        f"{total_steps}: world size {group.size}, {group.device.type}, {precision}, ZeRO {spec.zero.stage}"
    )
    samples = TokenSet(caches / train.cache)
    step = Step(spec, engine, group, blueprint, samples, caches, start.state.get("paths"))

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
        progress=Progress(workspace, group, total_steps, checkpoints.writer, trackers),
        start=start,
        cost=flops.cost(engine.whole_model, blueprint.config),
        vocabulary_size=blueprint.vocabulary_size,
        peak_flops=devices.peak_flops(group.device, precision),
    )

    def write_final(folder: Path) -> None:
        state, for_bucket = engine.full_state(), bool(job.checkpoint.storage or job.checkpoint.publish)
        if group.leads:
            export.write(folder, state, spec, blueprint, devices.DTYPES[precision], train.stop_tokens, for_bucket)

    traces = root / "profiles" / f"attempt-{client.attempt()}"
    with contextlib.closing(trackers) if trackers else contextlib.nullcontext():
        with profiled(
            spec.profile, traces, group, lambda: trackers.log_profiles(traces) if trackers else None
        ) as after_step:
            finished = loop.run(after_step)
        if finished:
            if start.step == total_steps:
                loop.end_without_steps(evaluates=found.work is Work.EVALUATE or not checkpoints.is_evaluated)
            client.report(total_steps, total_steps=total_steps)
        if finished and found.work is Work.TRAIN:
            final = checkpoints.publish_final(total_steps, write_final)
            if group.leads:
                _tell_of_model(final)
    return finished


def _keep(path: Path, content: Json) -> None:
    """For people to read. A full volume is for the checkpoints to report."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content, indent=2) + "\n")
