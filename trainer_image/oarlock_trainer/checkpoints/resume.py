"""Where an attempt starts: at the end, at the newest checkpoint that verifies, at another job's, or from nothing."""

import re
import time
from dataclasses import dataclass, field
from pathlib import Path

from oarlock.api.base import Json
from oarlock.api.checkpoint import StartFrom
from oarlock.api.trainer_input import TrainerInput
from oarlock.formats import files, logged, retention, store
from oarlock.formats.errors import CheckpointUnusable, InvalidConfig
from oarlock.formats.manifest import Completion, Damaged, Manifest, NewerFormat, Record
from oarlock.formats.store import Entry, Writer
from oarlock_agent import client
from oarlock_trainer.checkpoints import space
from oarlock_trainer.checkpoints.peers import VISIBILITY_SECONDS, Peers, appears
from oarlock_trainer.runtime import activity

START_AFRESH = (
    "To start afresh, give the job an empty folder: another --dir for oarlock run, another subPath of an "
    "existingClaim, or else another name."
)


@dataclass(frozen=True)
class Survey:
    """What rank 0 finds on a volume."""

    entries: list[Entry]
    completion: Completion | None

    @property
    def latest(self) -> Manifest | None:
        return next((entry.manifest for entry in self.entries if entry.manifest), None)


@dataclass
class Choice:
    """The checkpoint to start from, and why each one that came before it in line would not do."""

    entry: Entry | None = None
    damage: dict[Path, str] = field(default_factory=dict)

    @property
    def damage_text(self) -> str:
        return "; ".join(f"{folder.name}: {problem}" for folder, problem in self.damage.items())


def survey(root: Path, fingerprint: Json) -> Survey:
    """Read the job's own volume, and refuse another run's."""
    found = look(root)
    records: list[Record | None] = [*(entry.manifest for entry in found.entries), found.completion]
    for record in filter(None, records):
        if differences := record.differences(fingerprint):
            raise another_run(root, record.step, differences)
    return found


def look(root: Path) -> Survey:
    final = root / store.FINAL
    entries = _history(root) if root.exists() else []
    try:
        completion = Completion.read(final)
    except Damaged:
        completion = None
    except NewerFormat as error:
        raise CheckpointUnusable(str(error)) from None
    return Survey(entries, completion)


def another_run(root: Path, step: int, differences: str, to_go_on: str = "Undo the change") -> CheckpointUnusable:
    return CheckpointUnusable(
        f"{root} holds another run, at step {step}: {differences}. {to_go_on} to go on with it. "
        f"{START_AFRESH} checkpoint.startFrom can carry the weights over."
    )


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


def fork(job: TrainerInput, total_steps: int, peers: Peers) -> Entry | None:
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
    if start_from.restore == "All" and choice.entry.step > total_steps:
        raise InvalidConfig(
            f"checkpoint.startFrom: restore: All goes on from step {choice.entry.step}, but this job ends at step "
            f"{total_steps}. Count trainer.steps from the other job's start, or use restore: Weights."
        )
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
        is_model = (source / "config.json").exists()
        advice = "Name a model's folder in trainer.model.nameOrPath." if is_model else "Check claimName and subPath."
        raise CheckpointUnusable(f"checkpoint.startFrom: {where} holds no checkpoint. {advice}")
    steps = ", ".join(map(str, sorted({entry.step for entry in entries})))
    if start_from.step == "Latest":
        return entries
    if start_from.step == "Best":
        best, lowest = retention.best(entries), retention.lowest(entries)
        if not any(entry.manifest.provenance for entry in entries if entry.manifest):
            lowest = logged.lowest(source, entries[0].step) or lowest
        chosen = [best] if best and lowest and lowest.step == best.step else []
        lack = "no checkpoint with an evaluation loss"
        if lowest:
            lack = f"not kept its best step, {lowest.step}, whose evaluation loss was {lowest.loss:.4g}"
    else:
        chosen, lack = [entry for entry in entries if entry.step == start_from.step], f"no step {start_from.step}"
    if not chosen:
        raise CheckpointUnusable(f"checkpoint.startFrom: {where} has {lack}. It has these steps: {steps}.")
    return chosen


def _refuse_lost_history(root: Path, found: Survey, choice: Choice) -> None:
    if choice.entry is None and found.entries:
        raise CheckpointUnusable(f"no checkpoint in {root} verifies. {START_AFRESH} {choice.damage_text}")
    if choice.entry is None and found.completion:
        raise CheckpointUnusable(
            f"{root} holds the model of step {found.completion.step}, but no checkpoint to go on from. {START_AFRESH}"
        )


def _first_whole(entries: list[Entry], peers: Peers) -> Choice:
    choice = Choice()
    for entry in entries:
        problem = _verify(entry.folder, entry.manifest, peers) if entry.manifest else entry.damage
        if problem is None:
            choice.entry = entry
            break
        choice.damage[entry.folder] = problem
    return choice


def _verify(folder: Path, manifest: Manifest, peers: Peers) -> str | None:
    """Each rank reads the files that it is likely to load, which leaves them in its node's cache."""
    share = [name for name in manifest.files if _likely_reader(name) % peers.count == peers.rank]
    deadline = time.monotonic() + VISIBILITY_SECONDS
    # A file that only rank 0 sees is not damaged, and must not be passed over.
    while not (problem := peers.leader(lambda: manifest.size_problem(folder))):
        sees = peers.each(lambda: all((folder / name).exists() for name in share))
        if all(sees):
            return next(filter(None, peers.each(lambda: manifest.content_problem(folder, share))), None)
        if peers.leader(lambda: time.monotonic() > deadline):
            raise _not_shared(folder.parent, sees.index(False))
        activity.sleep(0.1)
    return problem


def _likely_reader(file_name: str) -> int:
    match = re.search(r"rank_([0-9]+)", file_name)
    return int(match[1]) if match else 0


def _take_writer(root: Path, peers: Peers) -> Writer:
    """Take the next number, and prove that every rank can write into a folder that rank 0 has made."""

    def take() -> tuple[Writer, Path]:
        writer = Writer.take(root)
        writer.sweep()
        return writer, writer.begin()

    def sign() -> None:
        if not appears(probe):
            raise _not_shared(root, peers.rank)
        (probe / str(peers.rank)).touch()

    try:
        writer, probe = peers.leader(lambda: space.once_there_is_room(take))
        peers.each(sign)
    except OSError as error:
        if error.errno not in files.FORBIDDEN:
            raise
        raise not_writable(root, error) from None
    peers.leader(writer.sweep)
    return writer


def not_writable(root: Path, error: OSError) -> InvalidConfig:
    return InvalidConfig(
        f"cannot write to {root}: {error.strerror}. "
        "Set podTemplate.spec.securityContext.fsGroup, or give the pods' user access to the volume."
    )


def _not_shared(root: Path, rank: int) -> InvalidConfig:
    return InvalidConfig(
        f"rank {rank} does not see what rank 0 sees in {root}, so the nodes do not share one volume. "
        "Set checkpoint.volume.storageClassName to a class with ReadWriteMany storage, such as NFS or CephFS."
    )
