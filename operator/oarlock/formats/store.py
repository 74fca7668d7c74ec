"""The folders on the volume. Each appears and disappears by one rename, so a kill never leaves half of one in sight.

step-000400-w3/      a checkpoint, committed by writer 3
final/               the exported model
.oarlock/writers/3   an empty file for each writer number taken
.oarlock/scratch/    folders on their way in or out, each named after the writer that put it there
"""

import os
import re
import shutil
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from oarlock.formats import files, ownership
from oarlock.formats.manifest import Completion, Damaged, Manifest, Record

FINAL = "final"
_WRITERS = ".oarlock/writers"
_SCRATCH = ".oarlock/scratch"
_REPLACED = "replaced"
_CHECKPOINT_NAME = re.compile(r"step-([0-9]{6,})-w([0-9]+)")
_SCRATCH_NAME = re.compile(r"w([0-9]+)-[0-9a-f]{32}")


class Superseded(Exception):
    """A later attempt has taken over the volume, so this one must end."""


@dataclass(frozen=True)
class Entry:
    """A committed checkpoint. Without a manifest, `damage` says what became of it."""

    folder: Path
    writer: int
    step: int
    manifest: Manifest | None
    damage: str | None = None

    @property
    def order(self) -> tuple[int, int]:
        """The later writer's history wins: higher steps of an earlier one are damaged, or came after its time."""
        return self.writer, self.step

    @property
    def eval_loss(self) -> float | None:
        return self.manifest.eval_loss if self.manifest else None

    @property
    def eval_set(self) -> str | None:
        return self.manifest.eval_set if self.manifest else None


def history(root: Path) -> list[Entry]:
    """The checkpoints under `root`, newest first."""
    found = []
    for name in os.listdir(root):
        if match := _CHECKPOINT_NAME.fullmatch(name):
            found.append(_read_entry(root / name, step=int(match[1]), writer=int(match[2])))
    return sorted(found, key=lambda entry: entry.order, reverse=True)


def _read_entry(folder: Path, step: int, writer: int) -> Entry:
    try:
        manifest = Manifest.read(folder)
    except Damaged as damage:
        return Entry(folder, writer, step, None, str(damage))
    if (manifest.writer, manifest.step) != (writer, step):
        return Entry(folder, writer, step, None, f"its manifest is that of {_name(manifest)}")
    return Entry(folder, writer, step, manifest)


def _name(manifest: Manifest) -> str:
    return f"step-{manifest.step:06d}-w{manifest.writer}"


def _numbers_taken(root: Path) -> list[int]:
    return [int(name) for name in os.listdir(root / _WRITERS) if name.isascii() and name.isdigit()]


def _delete(folder: Path) -> None:
    # NFS cannot delete a file that is open somewhere. The next sweep gets it.
    shutil.rmtree(folder, ignore_errors=True)


@dataclass(frozen=True)
class Writer:
    """One attempt's right to change the volume. It ends when a later attempt takes the next number."""

    root: Path
    number: int

    @classmethod
    def take(cls, root: Path) -> "Writer":
        for folder in (_WRITERS, _SCRATCH):
            (root / folder).mkdir(parents=True, exist_ok=True)
        # Checkpoints copied in from elsewhere come without their writers' files.
        copied = [int(match[2]) for name in os.listdir(root) if (match := _CHECKPOINT_NAME.fullmatch(name))]
        number = max([0, *_numbers_taken(root), *copied])
        while True:
            number += 1
            try:
                (root / _WRITERS / str(number)).touch(exist_ok=False)
            except FileExistsError:
                continue
            files.sync(root / _WRITERS)
            return cls(root, number)

    def is_current(self) -> bool:
        return max(_numbers_taken(self.root), default=0) <= self.number

    def check_current(self) -> None:
        if not self.is_current():
            raise Superseded(
                f"a later attempt has taken over {self.root} from writer {self.number}. "
                "If two jobs share this folder, give each a subPath of its own."
            )

    def begin(self) -> Path:
        """An empty folder to fill, and then to commit, publish or abandon.

        It is the fence. A later writer takes its number and then sweeps, so either the check fails here or the folder
        is taken away, and with it any rename from or into it, however long this process is paused in between.
        """
        draft = self._scratch_name()
        draft.mkdir()
        try:
            self.check_current()
        except Superseded:
            _delete(draft)
            raise
        return draft

    def commit(self, draft: Path, manifest: Manifest) -> Entry:
        manifest.write(draft)
        files.sync(draft)
        folder = self.root / _name(manifest)
        if folder.exists():  # An earlier try at this step failed after its rename.
            self._remove(folder)
        draft.rename(folder)
        files.sync(self.root)
        return Entry(folder, manifest.writer, manifest.step, manifest)

    def publish(self, draft: Path, completion: Completion) -> None:
        completion.write(draft)
        for path in [*draft.rglob("*"), draft]:
            files.sync(path)
        final = self.root / FINAL
        ownership.check_replaceable(final, completion.files)
        aside = self.begin()
        if final.exists():
            final.rename(aside / _REPLACED)
        draft.rename(final)
        files.sync(self.root)
        self._clear(aside)

    def discard(self, folder: Path, record: Record) -> str | None:
        """Delete a checkpoint, unless someone else has put or changed a file in it. Returns that file's name."""
        self.check_current()
        theirs = [] if folder.is_symlink() else ownership.added(folder, record) or ownership.edited(folder, record)
        if not theirs:
            self._remove(folder)
        return next(iter(theirs), None)

    def sweep(self) -> None:
        """Delete the unfinished work of this and earlier writers."""
        for name in os.listdir(self.root / _SCRATCH):
            match = _SCRATCH_NAME.fullmatch(name)
            if match and int(match[1]) <= self.number:
                with suppress(FileNotFoundError):
                    # The rename comes first, since a live writer could commit a half-deleted folder.
                    self._clear((self.root / _SCRATCH / name).rename(self._scratch_name()))

    def _clear(self, scratch: Path) -> None:
        """A model that was put aside comes back if no other took its place. Its owner's files come back in any case."""
        old, final = scratch / _REPLACED, self.root / FINAL
        if old.exists() and not os.path.lexists(final):
            old.rename(final)
        elif old.exists():
            for name in ownership.added(old, Completion.read(old)) if files.files_under(old) else ():
                (final / name).parent.mkdir(parents=True, exist_ok=True)
                (old / name).rename(final / name)
            old.rename(scratch / "deleted")  # Once its record is gone, what is left would look like the owner's.
        _delete(scratch)

    def _remove(self, folder: Path) -> None:
        doomed = self.begin()
        folder.rename(doomed / folder.name)
        _delete(doomed)

    def _scratch_name(self) -> Path:
        # Never the same twice, so no node can have cached that it is absent.
        return self.root / _SCRATCH / f"w{self.number}-{uuid.uuid4().hex}"
