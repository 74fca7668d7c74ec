"""Where a run keeps its checkpoints and its model, cut where the guarantees are. A folder and a bucket implement it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from oarlock.formats.files import FileRecord, Sink
from oarlock.formats.manifest import Completion, Damaged, Manifest, Record
from oarlock.formats.objects.path import BucketPath

FINAL = "final"
BOOKKEEPING = ".oarlock"
"""The store's own folder, which also tells a run from any other folder."""
Location = Path | BucketPath


class Superseded(Exception):
    """A later attempt has taken over the store, so this one must end."""


class Attempt(NamedTuple):
    """Who asks to write. Attempts need not get that far in the order in which they were started."""

    job_uid: str
    number: int

    def overtaken(self, root: Location, by: int) -> Superseded:
        return Superseded(f"attempt {by} of this job took over {root} before attempt {self.number} got that far")


@dataclass(frozen=True)
class Entry:
    """A committed checkpoint. Without a manifest, `damage` says what became of it."""

    folder: Location
    writer: int
    step: int
    manifest: Manifest | None
    damage: str | None = None

    @classmethod
    def read(cls, folder: Location, step: int, writer: int) -> "Entry":
        try:
            manifest = Manifest.read(folder)
        except Damaged as damage:
            return cls(folder, writer, step, None, str(damage))
        if (manifest.writer, manifest.step) != (writer, step):
            return cls(folder, writer, step, None, f"its manifest is that of {name_of(manifest.step, manifest.writer)}")
        return cls(folder, writer, step, manifest)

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


class Model(NamedTuple):
    """The published model."""

    folder: Location
    record: Completion


def name_of(step: int, writer: int) -> str:
    return f"step-{step:06d}-w{writer}"


class Writer(Protocol):
    """One attempt's right to change the store. It ends when a later attempt takes over.

    It has one draft at a time. Every rank writes to that through a copy of the writer, and one rank does all else.
    """

    @property
    def number(self) -> int: ...

    def is_current(self) -> bool: ...

    def check_current(self) -> None: ...

    def begin(self, step: int) -> Any:
        """A draft of a checkpoint, which no reader sees."""

    def write(self, draft: Any, name: str, produce: Callable[[Sink], object]) -> FileRecord:
        """Return once what `produce` writes is durable."""

    def commit(self, draft: Any, manifest: Manifest) -> Entry: ...

    def discard(self, folder: Any, record: Record) -> str | None:
        """Delete a checkpoint, unless someone else has put or changed a file in it. Returns that file's name."""

    def begin_model(self, own_disk: Path) -> Path:
        """An empty folder for the export, under `own_disk` unless the store is a file system."""

    def publish(self, draft: Path, completion: Completion) -> Location: ...

    def sweep(self) -> None:
        """Delete the unfinished work of this and earlier writers."""


class Store(Protocol):
    @property
    def root(self) -> Location: ...

    def history(self) -> list[Entry]:
        """The checkpoints, newest first."""

    def model(self) -> Model | None: ...

    def size_problem(self, folder: Any, record: Record) -> str | None:
        """The first file that is missing or has the wrong size. It reads none of them."""

    def changes_to(self, model: Model) -> tuple[Collection[str], Collection[str]]:
        """Its files that are missing, and those that differ from its record."""

    def check_replaceable(self) -> None:
        """Refuse, if a new model would cost the owner a file."""

    def take(self, attempt: Attempt | None = None) -> Writer:
        """End every earlier writer's right, unless a later attempt of the same job has been here."""
