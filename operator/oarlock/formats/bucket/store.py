"""A run in a bucket, which has no rename. Each folder has a name of its own, and counts once the log names it.

step-000400-w3-1a2b3c4d/     a checkpoint: manifest.json, and each file in parts
final-000400-w3-5e6f7a8b/    the exported model, as plain objects
.oarlock/log/                which of these are committed
"""

import contextlib
import re
import secrets
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import xxhash

from oarlock.formats.bucket import log, parts
from oarlock.formats.bucket.log import State
from oarlock.formats.errors import CheckpointUnusable, InvalidConfig
from oarlock.formats.files import FileRecord, Sink
from oarlock.formats.manifest import Completion, Damaged, Manifest, Record
from oarlock.formats.objects import errors
from oarlock.formats.objects.path import BucketPath, Stat
from oarlock.formats.store import BOOKKEEPING, FINAL, Attempt, Entry, Model, Superseded

DRAFT = re.compile(log.DRAFT_NAME)
_OF_A_RUN = re.compile(r"(step|final)-[0-9]{6,}-w[0-9]+(-[0-9a-f]{8})?")
_PROBE = f"{BOOKKEEPING}/probe"
_ABANDONED_KEPT = 64
_FILES_AT_ONCE = 4


@dataclass(frozen=True)
class BucketStore:
    root: BucketPath

    def prove(self) -> None:
        """Refuses a store in which these credentials cannot do all that a run needs, or a writer cannot be fenced."""
        probe = self.root / _PROBE
        probe.parent.children()
        try:
            probe.create(b"")
            probe.create(b"")
        except FileExistsError:
            probe.read_bytes()
            (probe.parent / (spare := f"probe-{secrets.token_hex(4)}")).write_bytes(b"")
            probe.parent.delete(spare)
        else:
            raise errors.refused(
                self.root,
                "the server lets create-if-absent overwrite an object, so an attempt that was replaced could not be "
                "kept from harming the run. Upgrade the server, or use checkpoint.volume.",
            )

    def history(self) -> list[Entry]:
        state = self._state()
        while True:
            found = [self._entry(name) for name in state.checkpoints]
            # A manifest also goes when a running job prunes its checkpoint.
            if all(entry.manifest for entry in found) or (later := self._state()) == state:
                return sorted(found, key=lambda entry: entry.order, reverse=True)
            state = later

    def model(self) -> Model | None:
        name = self._state().model
        with contextlib.suppress(Damaged):
            return Model(self.root / name, Completion.read(self.root / name)) if name else None
        return None

    def size_problem(self, folder: BucketPath, record: Record) -> str | None:
        there = folder.walk()
        for name, size in _object_sizes(record).items():
            if name not in there:
                return f"{name} is missing"
            if there[name].size != size:
                return f"{name} has {there[name].size} bytes instead of {size}"
        return None

    def changes_to(self, model: Model) -> tuple[list[str], list[str]]:
        assert isinstance(model.folder, BucketPath)
        there = model.folder.walk()
        return [name for name in model.record.files if name not in there], _edited(model.folder, model.record, there)

    def check_replaceable(self) -> None:
        """Each model has a folder of its own, and one with files of its owner's stays."""

    def take(self, attempt: Attempt | None = None, only_copies: bool = False) -> "BucketWriter":
        owner = secrets.token_hex(8)
        job_uid, number = attempt or ("", 0)
        who = {"owner": owner, "job_uid": job_uid, "attempt": number, "only_copies": only_copies}
        while (state := self._state()).owner != owner:
            if state.number and state.only_copies != only_copies:
                use = "the checkpoint.publish.url" if state.only_copies else "the checkpoint.storage.url"
                raise InvalidConfig(f"{self.root} is {use} of another job. Name another URL.")
            if attempt and state.job_uid == job_uid and state.attempt > number:
                raise attempt.overtaken(self.root, state.attempt)
            # The next turn reads the log again: the number may have been free only because its record was deleted.
            log.claim(self.root, state.following("TakeOver", writer=state.writer + 1, **who, **_drop_draft(state)))
        return BucketWriter(self.root, state)

    def _state(self) -> State:
        state = log.newest(self.root)
        folders = [] if state.number else list(filter(_OF_A_RUN.fullmatch, self.root.children()[1]))
        if folders and not (state := log.newest(self.root)).number:
            raise CheckpointUnusable(
                f"{self.root} holds {folders[-1]}, but no .oarlock/log that names it. If the run was copied from "
                "another bucket, copy .oarlock/ too. To go on from a volume, name its claim in checkpoint.startFrom."
            )
        return state

    def _entry(self, name: str) -> Entry:
        _, step, writer = DRAFT.findall(name)[0]
        return Entry.read(self.root / name, int(step), int(writer))


class BucketWriter:
    """It deletes only what a record that it has won calls trash or abandoned, and so what no later writer can want."""

    def __init__(self, root: BucketPath, state: State) -> None:
        self.root, self._state = root, state
        self._deleted: set[str] = set()

    @property
    def number(self) -> int:
        return self._state.writer

    def is_current(self) -> bool:
        return log.newest(self.root).owner == self._state.owner

    def check_current(self) -> None:
        if not self.is_current():
            raise self._superseded()

    def begin(self, step: int, kind: str = "step") -> BucketPath:
        name = f"{kind}-{step:06d}-w{self.number}-{secrets.token_hex(4)}"
        had_draft = self._state.draft is not None
        self._append("Begin", lambda state: _drop_draft(state) | {"draft": name})
        if had_draft:  # Or failed saves would pile up.
            self._delete_garbage()
        return self.root / name

    def write(self, draft: BucketPath, name: str, produce: Callable[[Sink], object]) -> FileRecord:
        return parts.write(draft / name, produce)

    def commit(self, draft: BucketPath, manifest: Manifest) -> Entry:
        (draft / manifest.file_name).write_bytes(manifest.text())

        def committed(state: State) -> dict[str, object]:
            # An earlier try at this step may have been committed, and its reply lost.
            twins = [name for name in state.checkpoints if name[:-8] == draft.name[:-8]]
            kept = [name for name in state.checkpoints if name not in twins]
            return {"checkpoints": [*kept, draft.name], "trash": [*state.trash, *twins]}

        self._finish(draft, "Commit", committed)
        return Entry(draft, manifest.writer, manifest.step, manifest)

    def discard(self, folder: BucketPath, record: Record) -> str | None:
        def pruned(state: State) -> dict[str, object]:
            kept = [name for name in state.checkpoints if name != folder.name]
            return {"checkpoints": kept, "trash": [*state.trash, folder.name]}

        if (theirs := _theirs(folder, record)) is None:
            self._append("Prune", pruned)
            self._delete(folder.name)
        return theirs

    def begin_model(self, own_disk: Path) -> Path:
        shutil.rmtree(staging := own_disk / ".export", ignore_errors=True)
        staging.mkdir(parents=True)
        return staging

    def publish(self, draft: Path, completion: Completion, keep_earlier: bool = False) -> BucketPath:
        folder = self.begin(completion.step, FINAL)
        with ThreadPoolExecutor(_FILES_AT_ONCE, "upload") as threads:
            list(threads.map(lambda name: (folder / name).upload(draft / name), completion.files))
        (folder / completion.file_name).write_bytes(completion.text())
        earlier = [
            name for name in [self._state.model] if name and not keep_earlier and _is_untouched(self.root / name)
        ]
        self._finish(folder, "Publish", lambda state: {"model": folder.name, "trash": [*state.trash, *earlier]})
        with contextlib.suppress(OSError):  # The model is published, and the next writer sweeps.
            self._delete_garbage()
        return folder

    def sweep(self) -> None:
        if self._state.draft is not None:
            self._append("Abandon", _drop_draft)
        self._delete_garbage()

    def _finish(self, draft: BucketPath, change: str, fields: Callable[[State], dict[str, object]]) -> None:
        assert self._state.draft == draft.name, "a writer has one draft at a time"
        try:
            self._append(change, lambda state: fields(state) | {"draft": None})
        except Superseded:
            with contextlib.suppress(OSError):  # Parts may have arrived after the successor's last sweep.
                self._delete(draft.name)
            raise

    def _append(self, change: str, fields: Callable[[State], dict[str, object]]) -> None:
        while True:
            last = self._state
            state = last.model_copy(update={"trash": [name for name in last.trash if name not in self._deleted]})
            wanted = state.following(change, **fields(state))
            won = log.claim(self.root, wanted)
            if won.owner != last.owner:
                raise self._superseded()
            self._state = won
            log.forget(self.root, last)
            if won.text() == wanted.text():  # Or else it is an earlier change that seemed to have failed.
                return

    def _delete_garbage(self) -> None:
        garbage = {*self._state.trash, *self._state.abandoned}
        for name in sorted(garbage.intersection(self.root.children()[1])) if garbage else ():
            self._delete(name)
        self._deleted |= garbage

    def _delete(self, name: str) -> None:
        (self.root / name).delete(*(self.root / name).walk())
        self._deleted.add(name)

    def _superseded(self) -> Superseded:
        return Superseded(
            f"a later attempt has taken over {self.root} from writer {self.number}. "
            "If two jobs share this URL, give each one of its own."
        )


def _drop_draft(state: State) -> dict[str, object]:
    return {"draft": None, "abandoned": [*state.abandoned, *filter(None, [state.draft])][-_ABANDONED_KEPT:]}


def _object_sizes(record: Record) -> dict[str, int]:
    return {key: size for name, file in record.files.items() for key, size in parts.object_sizes(name, file).items()}


def _is_untouched(model: BucketPath) -> bool:
    try:
        return _theirs(model, Completion.read(model)) is None
    except Damaged:
        return False


def _theirs(folder: BucketPath, record: Record) -> str | None:
    """An object that someone else has put or changed there."""
    there, known = folder.walk(), {*_object_sizes(record), record.file_name}
    # In a folder that has sub-folders, these may be listed as empty objects.
    added = [name for name in there if name not in known and not any(key.startswith(f"{name}/") for key in known)]
    return next(iter(added or _edited(folder, record, there)), None)


def _edited(folder: BucketPath, record: Record, there: dict[str, Stat]) -> list[str]:
    """Only a file with an object that is newer than the record is read."""
    sealed = there[record.file_name].modified if record.file_name in there else 0

    def differs(name: str, file: FileRecord) -> bool:
        sizes = parts.object_sizes(name, file)
        found = {key: there[key] for key in sizes if key in there}
        if any(stat.size != sizes[key] for key, stat in found.items()):
            return True
        if all(stat.modified <= sealed for stat in found.values()):
            return False
        pieces = parts.of_file(folder, name, file) if file.parts else parts.of_object(folder / name, found[name])
        digest = xxhash.xxh3_128()
        with contextlib.suppress(Damaged):
            for data in parts.in_order(pieces):
                digest.update(data)
        return digest.hexdigest() != file.xxh128

    return [name for name, file in record.files.items() if differs(name, file)]
