"""Where an attempt starts: at the end, at the newest checkpoint that verifies, at another job's, or from nothing."""

import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from oarlock.api.base import Json
from oarlock.api.checkpoint import StartFrom
from oarlock.api.trainer_input import TrainerInput
from oarlock_agent import client
from oarlock_trainer.checkpoints import files, retention, store
from oarlock_trainer.checkpoints.manifest import Completion, Damaged, Manifest, NewerFormat, Record
from oarlock_trainer.checkpoints.peers import Peers
from oarlock_trainer.checkpoints.store import Entry, Writer
from oarlock_trainer.errors import CheckpointUnusable, InvalidConfig

_START_AFRESH = "To start afresh, give the job another name, claim or subPath."


@dataclass(frozen=True)
class Survey:
    """What rank 0 finds on a volume."""

    entries: list[Entry]
    completion: Completion | None
    final_is_whole: bool = False

    def finished(self, total_steps: int) -> bool:
        return self.final_is_whole and self.completion is not None and self.completion.step >= total_steps


@dataclass
class Choice:
    """The checkpoint to start from, and why each one that came before it in line would not do."""

    entry: Entry | None = None
    damage: dict[Path, str] = field(default_factory=dict)

    @property
    def damage_text(self) -> str:
        return "; ".join(f"{folder.name}: {problem}" for folder, problem in self.damage.items())


def survey(root: Path, fingerprint: Json) -> Survey:
    """Read the job's own volume, and refuse another run's. It changes nothing."""
    final = root / store.FINAL
    entries = _history(root) if root.exists() else []
    try:
        completion = Completion.read(final)
    except Damaged:
        completion = None
    except NewerFormat as error:
        raise CheckpointUnusable(str(error)) from None
    records: list[Record | None] = [*(entry.manifest for entry in entries), completion]
    for record in filter(None, records):
        if differences := record.differences(fingerprint):
            raise CheckpointUnusable(
                f"{root} holds another run, at step {record.step}: {differences}. Undo the change to go on with it. "
                f"{_START_AFRESH} checkpoint.startFrom can carry the weights over."
            )
    return Survey(entries, completion, completion is not None and completion.size_problem(final) is None)


def take_over(root: Path, fingerprint: Json, found: Survey, peers: Peers) -> tuple[Writer, Survey, Choice]:
    """Pick the job's own newest checkpoint and become the volume's writer. With none fit to use, touch nothing."""

    def look_again() -> Survey:
        return peers.leader(lambda: survey(root, fingerprint))

    choice = _first_whole(found.entries, peers)
    if choice.entry is None and look_again() == found:
        _refuse_lost_history(root, found, choice)
    writer = _take_writer(root, peers)
    # An attempt that is cut off, but alive, could commit and prune until this moment.
    if (now := look_again()) != found:
        choice = _first_whole(now.entries, peers)
        _refuse_lost_history(root, now, choice)
    if choice.entry and choice.damage and peers.leads:
        client.event("CheckpointDamaged", f"Falling back to step {choice.entry.step}. {choice.damage_text}")
    return writer, now, choice


def fork(job: TrainerInput, peers: Peers) -> Entry | None:
    """The other job's checkpoint that `startFrom` names."""
    start_from = job.checkpoint.start_from
    if start_from is None:
        return None
    if job.start_from_dir is None:
        raise InvalidConfig(f"checkpoint.startFrom: the claim {start_from.claim_name} is not mounted")
    source = Path(job.start_from_dir)
    choice = _first_whole(peers.leader(lambda: _candidates(source, start_from)), peers)
    if choice.entry is None:
        raise CheckpointUnusable(f"checkpoint.startFrom: no checkpoint verifies. {choice.damage_text}")
    if choice.damage and peers.leads:
        client.event("CheckpointDamaged", f"startFrom falls back to step {choice.entry.step}. {choice.damage_text}")
    return choice.entry


def _history(root: Path) -> list[Entry]:
    try:
        return store.history(root)
    except NewerFormat as error:
        raise CheckpointUnusable(str(error)) from None


def _candidates(source: Path, start_from: StartFrom) -> list[Entry]:
    entries = _history(source) if source.is_dir() else []
    where = "/".join(filter(None, [start_from.claim_name, start_from.sub_path]))
    if not entries:
        raise CheckpointUnusable(f"checkpoint.startFrom: {where} holds no checkpoint. Check claimName and subPath.")
    steps = ", ".join(map(str, sorted({entry.step for entry in entries})))
    if start_from.step == "Latest":
        return entries
    if start_from.step == "Best":
        chosen, lack = retention.best_first(entries), "no checkpoint with an evaluation loss"
    else:
        chosen, lack = [entry for entry in entries if entry.step == start_from.step], f"no step {start_from.step}"
    if not chosen:
        raise CheckpointUnusable(f"checkpoint.startFrom: {where} has {lack}. It has these steps: {steps}.")
    return chosen


def _refuse_lost_history(root: Path, found: Survey, choice: Choice) -> None:
    if choice.entry is None and found.entries:
        raise CheckpointUnusable(f"no checkpoint in {root} verifies. {_START_AFRESH} {choice.damage_text}")
    if choice.entry is None and found.completion:
        raise CheckpointUnusable(
            f"{root} holds the model of step {found.completion.step}, but no checkpoint to go on from. {_START_AFRESH}"
        )


def _first_whole(entries: list[Entry], peers: Peers) -> Choice:
    choice = Choice()
    for entry in entries:
        problem = entry.damage
        if entry.manifest:
            problem = peers.leader(partial(entry.manifest.size_problem, entry.folder)) or next(
                filter(None, peers.each(partial(_check_own_share, entry.folder, entry.manifest, peers))), None
            )
        if problem is None:
            choice.entry = entry
            break
        choice.damage[entry.folder] = problem
    return choice


def _check_own_share(folder: Path, manifest: Manifest, peers: Peers) -> str | None:
    """A rank checks the files that it is likely to load, which leaves them in its node's cache."""
    for name, record in manifest.files.items():
        match = re.search(r"rank_([0-9]+)", name)
        if (int(match[1]) if match else 0) % peers.count == peers.rank:
            # Only a live earlier attempt takes a whole folder away, and then .oarlock/ is there to see.
            files.appears(folder / name, lambda: folder.exists() or not store.was_used(folder.parent))
            if not folder.exists() and not store.was_used(folder.parent):
                raise _not_shared(folder.parent, peers)
            if problem := files.content_problem(folder / name, record):
                return problem
    return None


def _take_writer(root: Path, peers: Peers) -> Writer:
    """Take the next number, and prove that every rank can write into a folder that rank 0 has made."""

    def take() -> tuple[Writer, Path]:
        writer = Writer.take(root)
        writer.sweep()
        return writer, writer.begin()

    def sign() -> None:
        if not files.appears(probe):
            raise _not_shared(root, peers)
        (probe / str(peers.rank)).touch()

    try:
        writer, probe = peers.leader(take)
        peers.each(sign)
    except OSError as error:
        if error.errno not in files.FORBIDDEN:
            raise
        raise InvalidConfig(
            f"cannot write to {root}: {error.strerror}. "
            "Set podTemplate.spec.securityContext.fsGroup, or give the pods' user access to the volume."
        ) from None
    peers.leader(writer.sweep)
    return writer


def _not_shared(root: Path, peers: Peers) -> InvalidConfig:
    return InvalidConfig(
        f"rank {peers.rank} does not see what rank 0 sees in {root}, so the nodes do not share one volume. "
        "Set checkpoint.volume.storageClassName to a class with ReadWriteMany storage, such as NFS or CephFS."
    )
