"""All that the training loop sees of checkpoints."""

import json
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from oarlock.api.base import Json
from oarlock.api.trainer_input import TrainerInput
from oarlock.formats import logged, retention
from oarlock.formats.bucket.store import BucketStore, BucketWriter
from oarlock.formats.manifest import Completion, Damaged, Lowest, Manifest, as_stored
from oarlock.formats.provenance import Provenance
from oarlock.formats.store import Entry, Location
from oarlock_agent import client
from oarlock_trainer.checkpoints import index, lineage, resume, saver, snapshot, space
from oarlock_trainer.checkpoints.cadence import Cadence, retry_seconds
from oarlock_trainer.checkpoints.peers import Peers
from oarlock_trainer.checkpoints.quantity import as_quantity
from oarlock_trainer.deepspeed_adapter.state import EngineState
from oarlock_trainer.runtime import activity
from oarlock_trainer.runtime.workspace import Workspace, attempt_of

T = TypeVar("T")

# How long a save that training cannot go on without is tried, before the attempt ends.
PERSISTENCE_SECONDS = 600.0
# How long a request of any other save is tried, before the save counts as failed and training goes on without it.
SAVE_PATIENCE_SECONDS = 30.0
# How long before a save by the clock the memory for its copy is taken.
_RESERVE_SECONDS = 60.0


class Position(NamedTuple):
    """How far a run has come. `state` is the loop's own small JSON, such as the loss scale."""

    step: int
    samples: int
    state: Json


@dataclass(frozen=True)
class _PendingSave:
    step: int
    kept_losses: Future[list[float]]
    earlier_losses: list[float]


class Checkpoints:
    """Make it before the model, call `restore` once, then `due` and `save` after steps.

    Making it, `restore`, `reserve`, `save`, `publish_final` and `close` are collective, and raise alike on all ranks.
    """

    def __init__(
        self,
        job: TrainerInput,
        workspace: Workspace,
        fingerprint: Json,
        total_steps: int,
        provenance: Provenance | None = None,
    ) -> None:
        self.on_commit: saver.OnCommit | None = None
        """Gets each checkpoint's folder, its metadata and whether it is the best, on rank 0 and behind the loop."""
        self.stall_seconds = 0.0
        self.writer = 0
        self.has_weights = False
        """Whether `restore` sets every parameter, so that pretrained weights need not be loaded."""
        self._job, self._spec, self._workspace, self._store = job, job.checkpoint, workspace, workspace.store
        self._fingerprint, self._total_steps = as_stored(fingerprint), total_steps
        self._provenance = provenance
        self._peers = Peers()
        self._thread = ThreadPoolExecutor(1, "saver")
        self._buffers = snapshot.HostBuffers()
        self._pending: _PendingSave | None = None
        self._copied = threading.Event()
        self._copied.set()
        self._stall_of_pending = 0.0
        self._reserving: Future[None] | None = None
        self._has_reserved = self._warned_of_memory = False

        found = self._peers.leader(lambda: resume.survey(self._store, self._fingerprint))
        with activity.watch("Verifying the checkpoint", announce=False):
            self._writer, self._found, self._own = resume.take_over(
                self._store, self._fingerprint, found, attempt_of(job), self._peers
            )
            self._start = self._own if self._own.entry else self._fork({})
        self.writer, self.check_current = self._writer.number, self._writer.check_current
        manifest = self._start.entry and self._start.entry.manifest
        self.has_weights = bool(manifest and manifest.has_all_parameters)

    def restore(self, state: EngineState, eval_set: str | None = None) -> Position:
        """Load the starting point into the engine, and make sure that a volume is large enough."""
        self._state = state
        self._state.before_each_update(self._wait_for_the_copy)
        self._load_the_first_whole()
        self._kept = [entry for entry in self._found.entries if entry.folder not in self._own.damage]
        self._saved_step = self._own.entry.step if self._own.entry else None
        position = self._take_up(self._start.entry) if self._start.entry else Position(0, 0, {})
        self._eval_set, self._losses = eval_set, retention.losses_on(eval_set, self._kept)
        own = self._own.entry.manifest if self._own.entry else None
        rated = own if own and own.eval_set == eval_set else None
        self._lowest = rated.lowest if rated else None
        if rated and rated.provenance is None and eval_set:
            self._lowest = self._peers.leader(lambda: logged.lowest(self._workspace.folder, rated.step))
        self.is_evaluated = bool(rated and rated.eval_loss is not None)
        """Whether the starting point has a loss on this evaluation set."""
        self._saver = self._make_saver(wants_best=bool(eval_set and self._job.trainer.evaluation.every_steps))
        self._spec = self._saver.spec
        self._cadence = Cadence(self._spec, self._job.failures, self._job.running_seconds, time.monotonic())
        every = self._spec.every_steps or self._total_steps
        self._saves_by_step = bool(self._spec.keep_best) or (position.step // every + 1) * every < self._total_steps
        if position.step >= self._total_steps:
            self.save(position, wait=True)  # A fork with no step to train still needs a checkpoint to go on from.
        return position

    @property
    def wants_save(self) -> bool:
        """This rank's vote for a save by the clock, or for another try. Rank 0's clock decides."""
        writing = self._pending is not None and not self._pending.kept_losses.done()
        return self._peers.leads and not writing and time.monotonic() >= self._cadence.next_at

    @property
    def wants_to_reserve(self) -> bool:
        """This rank's vote for `reserve`. A job that only saves at its end never needs the memory."""
        soon = self._saves_by_step or time.monotonic() >= self._cadence.next_at - _RESERVE_SECONDS
        return self._peers.leads and not self._has_reserved and soon

    def reserve(self) -> None:
        """Take the memory for the copy, behind the loop. Call it after an update, which makes the optimizer's state."""
        self._has_reserved = True
        if self._pending is None and self._memory_allows_copy(
            contents := index.rank_files(self._state, self._peers.rank)
        ):
            self._reserving = self._thread.submit(self._buffers.reserve(contents))

    def evaluated(self, step: int, eval_loss: float) -> None:
        if math.isfinite(eval_loss) and (self._lowest is None or eval_loss < self._lowest.loss):
            self._lowest = Lowest(step=step, loss=eval_loss)

    def due(self, step: int, wanted: bool, eval_loss: float | None = None) -> bool:
        """Whether to save after `step`. `wanted` says that some rank voted for it. The same on all ranks."""
        every = self._spec.every_steps
        is_best = retention.would_be_kept(_finite(eval_loss), self._losses, self._spec.keep_best or 0)
        return wanted or is_best or (every is not None and step % every == 0)

    def save(self, position: Position, eval_loss: float | None = None, wait: bool = False) -> None:
        """Copy the state during the next step, and write it behind the loop. With `wait`, return once committed."""
        entered_at = time.monotonic()
        with activity.watch(f"Saving step {position.step}", announce=False):
            self._finish_save()
            if position.step != self._saved_step:
                manifest = self._manifest(position, _finite(eval_loss))
                if wait:
                    self._persist(lambda: self._start_save(manifest, wait=True).kept_losses.result())
                    self._finish_save()
                else:
                    self._start_save(manifest, wait=False)
        self.stall_seconds += time.monotonic() - entered_at

    def publish_final(self, step: int, export: Callable[[Path], None]) -> Location:
        """Have every rank call `export` with one empty folder, which is then published. Returns where."""
        completion = Completion(
            step=step, writer=self.writer, fingerprint=self._fingerprint, provenance=self._provenance, files={}
        )
        with activity.watch("Exporting the model"):
            self._finish_save()
            return self._persist(lambda: self._saver.publish(export, completion, self._workspace.folder))

    def close(self) -> None:
        with activity.watch("Saving", announce=False):
            self._finish_save()
        self._thread.shutdown()

    def _fork(self, damage: dict[Location, str]) -> resume.Choice:
        choice = resume.fork(self._job, self._total_steps, self._peers, damage)
        if choice.entry and choice.entry.manifest and self._provenance:
            self._provenance = lineage.forked(self._provenance, self._fingerprint, choice.entry.manifest)
        return choice

    def _load_the_first_whole(self) -> None:
        """Damage in a bucket shows only now. A job that is forked may also have pruned the checkpoint meanwhile."""
        while entry := self._start.entry:
            with activity.watch(f"Loading step {entry.step}", announce=False):
                problem = next(filter(None, self._peers.each(lambda entry=entry: self._load(entry))), None)  # type: ignore[misc]
                if problem is None:
                    return self._state.spread_weights()
                damage = {**self._start.damage, entry.folder: problem}
                if self._own.entry:
                    self._start = self._own = resume.fall_back(self._store, self._found, damage, self._peers)
                else:
                    self._start = self._fork(damage)
        return None

    def _load(self, entry: Entry) -> str | None:
        assert entry.manifest
        if isinstance(entry.folder, Path) and not self._own.entry and not entry.folder.exists():
            return "it was pruned"
        try:
            index.load(entry.folder, entry.manifest, self._state, self._peers.rank, self._restores_everything)
        except Damaged as damage:
            return str(damage)
        return None

    @property
    def _restores_everything(self) -> bool:
        return self._own.entry is not None or (
            self._spec.start_from is not None and self._spec.start_from.restore == "All"
        )

    def _make_saver(self, wants_best: bool) -> saver.Saver:
        """Left to itself, a job that evaluates keeps its best checkpoint where there is room."""
        spec, store, writer, room = self._spec, self._store, self._writer, None
        roomier = spec.model_copy(update={"keep_best": 1}) if wants_best and spec.keep_best is None else spec
        if isinstance(writer, BucketWriter):
            writer.root = writer.root.waiting(SAVE_PATIENCE_SECONDS)
            spec, store = roomier, BucketStore(writer.root)
        else:
            by_part = dict(self._peers.exchange((self._state.model_part, self._state.estimated_bytes())))
            room = asked = space.Space(self._workspace.folder, spec, *map(sum, zip(*by_part.values(), strict=True)))
            self._peers.leader(lambda: asked.check(must_fit=self._own.entry is None))
            if roomier is not spec and self._peers.leader(lambda: replace(asked, spec=roomier).fits):
                spec, room = roomier, replace(asked, spec=roomier)
        return saver.Saver(store, writer, self._peers, spec, room, self._own.damage)

    def _take_up(self, entry: Entry) -> Position:
        manifest, start_from = entry.manifest, self._spec.start_from
        assert manifest
        own, everything = self._own.entry is not None, self._restores_everything
        position = Position(manifest.step, manifest.samples, manifest.state) if everything else Position(0, 0, {})
        self._state.set_step(position.step, position.samples)
        if own and self._provenance:
            self._provenance = lineage.resumed_at(self._provenance, position.step)
        if self._peers.leads:
            if self._start.damage:
                falls = "Falling back" if own else "startFrom falls back"
                client.event("CheckpointDamaged", f"{falls} to step {entry.step}. {self._start.damage_text}")
            if own:
                saver.report(entry, self._kept)
            elif everything and (differences := manifest.differences(self._fingerprint)):
                client.event("StartedFromOtherRun", f"Going on from step {entry.step}, although {differences}")
            elif start_from:
                client.event("StartedFrom", f"Took step {entry.step} of {start_from.source}", warning=False)
            ours, theirs = (one.get("model", {}).get("config") for one in (self._fingerprint, manifest.fingerprint))
            if not everything and ours != theirs:
                message = f"The weights were trained with the model.config {json.dumps(theirs)}, and this job has"
                client.event("StartedFromOtherConfig", f"{message} {json.dumps(ours)}")
            if manifest.layout != self._state.layout:
                client.event("Resharded", f"From {manifest.layout} to {self._state.layout}", warning=False)
        return position

    def _manifest(self, position: Position, eval_loss: float | None) -> Manifest:
        return Manifest(
            step=position.step,
            samples=position.samples,
            state=as_stored(position.state),
            eval_loss=eval_loss,
            eval_set=self._eval_set,
            lowest=self._lowest,
            writer=self.writer,
            fingerprint=self._fingerprint,
            provenance=self._provenance,
            layout=self._state.layout,
            precision=self._state.precision,
            optimizer=self._state.optimizer_family,
            has_all_parameters=not self._state.shapes(trainable=False),
            files={},
            saved_at=0,
        )

    def _start_save(self, manifest: Manifest, wait: bool) -> _PendingSave:
        began_at = time.monotonic()
        self._state.set_step(manifest.step, manifest.samples)
        contents = index.rank_files(self._state, self._peers.rank)
        # A loop that waits anyway needs no copy.
        blocking = wait or not self._memory_allows_copy(contents)
        if not blocking:
            contents, finish_copy = self._buffers.copy(contents, changing=self._state.buffers().values())
            self._copied.clear()
        self._has_reserved, self._stall_of_pending = True, time.monotonic() - began_at

        def write() -> list[float]:
            try:
                if not blocking:
                    self._peers.each(lambda: self._finish_the_copy(finish_copy))
                copied_at = time.monotonic()
                kept_losses = self._saver.save(contents, manifest, self.on_commit)
            except OSError:
                self._cadence.failed(time.monotonic())
                raise
            except BaseException:
                self._cadence.next_at = 0  # The loop meets this error in its next save, so ask for one.
                raise
            now = time.monotonic()
            self._cadence.saved(began_at, now - began_at if blocking else self._stall_of_pending, now - copied_at)
            return kept_losses

        self._pending = pending = _PendingSave(manifest.step, self._thread.submit(write), self._losses)
        if manifest.eval_loss is not None:
            self._losses = [*self._losses, manifest.eval_loss]
        if blocking:
            pending.kept_losses.exception()
        return pending

    def _finish_the_copy(self, finish: Callable[[], None]) -> None:
        try:
            if self._reserving:
                self._reserving.result()
            finish()
        finally:
            self._copied.set()

    def _wait_for_the_copy(self) -> None:
        if not self._copied.is_set():
            began_at = time.monotonic()
            self._copied.wait()
            self._stall_of_pending += (waited := time.monotonic() - began_at)
            self.stall_seconds += waited

    def _finish_save(self) -> None:
        """Wait for the save in flight. All ranks learn its outcome here, at one step, so `due` stays the same."""
        pending, self._pending = self._pending, None
        if pending is None:
            return
        if isinstance(pending.kept_losses.exception(), OSError):
            self._losses = pending.earlier_losses
        else:
            self._losses, self._saved_step = pending.kept_losses.result(), pending.step

    def _persist(self, work: Callable[[], T]) -> T:
        deadline, failures = time.monotonic() + PERSISTENCE_SECONDS, 0
        while True:
            try:
                return work()
            except OSError:
                if self._peers.leader(lambda: time.monotonic() > deadline):
                    raise
            failures += 1
            activity.sleep(min(retry_seconds(failures), 30))

    def _memory_allows_copy(self, contents: dict[str, Any]) -> bool:
        missing = self._buffers.missing_bytes(contents)
        available = snapshot.available_memory_bytes() if missing else math.inf
        shortage = snapshot.shortage(self._peers.exchange((os.environ.get("GROUP_RANK", "0"), missing, available)))
        if shortage and self._peers.leads and not self._warned_of_memory:
            self._warned_of_memory = True
            client.event(
                "CheckpointsBlock",
                f"Training waits while checkpoints are written. With {as_quantity(shortage)} more memory "
                "per pod, they would be written behind it.",
            )
        return not shortage


def _finite(loss: float | None) -> float | None:
    return loss if loss is not None and math.isfinite(loss) else None
