"""The numbered log that says what a bucket holds, and who may change it. A released format: fields may only be added.

A record is claimed by create-if-absent, and holds the whole state, so the newest is all that a reader needs. A writer
only ever claims the number after its own last. Whoever takes over claims that very number, and that record is never
deleted, so a replaced writer loses its next claim however long it was paused.
"""

import contextlib
import re
from typing import Annotated, Self

from pydantic import Field

from oarlock.formats.errors import CheckpointUnusable
from oarlock.formats.manifest import Damaged, Sealed
from oarlock.formats.objects.path import BucketPath
from oarlock.formats.store import BOOKKEEPING

_FOLDER = f"{BOOKKEEPING}/log"
_NAME = re.compile(r"([0-9]{12})\.json")
DRAFT_NAME = r"(step|final)-([0-9]{6,})-w([0-9]+)-[0-9a-f]{8}"

Name = Annotated[str, Field(pattern=f"^{DRAFT_NAME}$")]


class State(Sealed):
    file_name = "the log's newest record"

    number: int = 0
    change: str = ""
    """TakeOver, Begin, Commit, Prune, Publish or Abandon."""
    writer: int = 0
    owner: str = ""
    """Tells a writer its own record, after a lost reply."""
    job_uid: str = ""
    attempt: int = 0
    only_copies: bool = False
    """It is no job's store, and holds the models that `checkpoint.publish` has copied here."""
    checkpoints: list[Name] = Field(default_factory=list)
    model: Name | None = None
    draft: Name | None = None
    trash: list[Name] = Field(default_factory=list)
    """Pruned, and perhaps not deleted yet."""
    abandoned: list[Name] = Field(default_factory=list)
    """Drafts that will never be committed. They stay listed, since their writer may still be sending parts."""

    def following(self, change: str, **fields: object) -> Self:
        return self.model_copy(update={"number": self.number + 1, "change": change, **fields})


def newest(root: BucketPath) -> State:
    """An empty state, if there is no log."""
    while True:
        numbers = [int(match[1]) for name in (root / _FOLDER).walk() if (match := _NAME.fullmatch(name))]
        with contextlib.suppress(FileNotFoundError):  # Its writer has deleted it for a newer one.
            return _read(root, max(numbers)) if numbers else State()


def claim(root: BucketPath, state: State) -> State:
    """The record that holds this number afterwards."""
    while True:
        try:
            (root / _FOLDER / _name(state.number)).create(state.text())
        except FileExistsError:
            with contextlib.suppress(FileNotFoundError):
                return _read(root, state.number)
        else:
            return state


def forget(root: BucketPath, state: State) -> None:
    """Of a record that a newer one has followed. It is only to keep the listing short."""
    if state.change != "TakeOver":
        with contextlib.suppress(OSError):
            (root / _FOLDER).waiting(0).delete(_name(state.number))


def _read(root: BucketPath, number: int) -> State:
    path = root / _FOLDER / _name(number)
    try:
        return State.parse(path.read_bytes(), path)
    except Damaged as damage:
        raise CheckpointUnusable(f"{path} is damaged, so what {root} holds is not known: {damage}") from None


def _name(number: int) -> str:
    return f"{number:012d}.json"
