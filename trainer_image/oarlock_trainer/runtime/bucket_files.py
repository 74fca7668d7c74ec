"""Objects in a bucket, with as much of `Path` as it takes to find and read data and models."""

import fnmatch
import functools
import glob
import io
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from oarlock.formats.bucket import parts
from oarlock.formats.objects.path import BucketPath, Stat
from oarlock_trainer.runtime.workspace import in_bucket

_FIRST_READ_BYTES = 2**17


@functools.total_ordering
class BucketFile:
    """A folder is listed once, so all that is read of a file is from the one version that was listed."""

    def __init__(self, path: BucketPath, parent: "BucketFile | None" = None) -> None:
        self.path, self.name, self.parent = path, path.name, parent or self

    def __str__(self) -> str:
        return str(self.path)

    def __hash__(self) -> int:
        return hash(self.path)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BucketFile) and self.path == other.path

    def __lt__(self, other: "BucketFile") -> bool:
        """As paths sort, since the order of files is the order of samples."""
        return self.path.key.split("/") < other.path.key.split("/")

    def __truediv__(self, name: str) -> "BucketFile":
        return self._children.get(name) or BucketFile(self.path / name, self)

    @functools.cached_property
    def _listing(self) -> tuple[dict[str, Stat], list[str]]:
        return self.path.children()

    @functools.cached_property
    def _children(self) -> dict[str, "BucketFile"]:
        return {name: BucketFile(self.path / name, self) for name in sorted({*self._listing[0], *self._listing[1]})}

    @functools.cached_property
    def version(self) -> Stat | None:
        if self.parent is not self:
            return None if self.is_dir() else self.parent._listing[0].get(self.name)
        try:
            return self.path.stat() if self.path.key and not self.is_dir() else None
        except FileNotFoundError:
            return None

    def is_file(self) -> bool:
        return self.version is not None

    def is_dir(self) -> bool:
        return bool(self._children) if self.parent is self else self.name in self.parent._listing[1]

    def iterdir(self) -> Iterator["BucketFile"]:
        return iter(self._children.values())

    def absolute(self) -> "BucketFile":
        return self

    def stat(self) -> Any:
        return SimpleNamespace(st_size=self._known().size)

    def open(self, mode: str, buffering: int = -1) -> Any:
        raw = _Reader(self.path, self._known())
        return io.BufferedReader(raw) if buffering else raw

    def read_bytes(self) -> bytes:
        return b"".join(self.pieces())

    def pieces(self) -> Iterator[memoryview]:
        return parts.in_order(parts.of_object(self.path, self._known()))

    def _known(self) -> Stat:
        if self.version is None:
            raise FileNotFoundError(str(self))
        return self.version


File = Path | BucketFile


def matches(pattern: str) -> list[BucketFile]:
    """As `glob` has it, with `**` for any depth. Only folders that can hold a match are listed."""
    whole = in_bucket(pattern)
    names = whole.key.split("/")
    fixed = next((at for at, name in enumerate(names) if glob.has_magic(name)), len(names))
    top = BucketFile(BucketPath(whole.bucket, "/".join(names[:fixed]), whole.patience))
    if fixed == len(names):
        return [top] if top.is_dir() or top.is_file() else []
    return sorted(set(_matching(top, names[fixed:])))


def _matching(folder: BucketFile, names: list[str]) -> Iterator[BucketFile]:
    if not names or (names == ["**"] and folder.is_file()):
        yield folder
    elif folder.is_dir():
        first, *rest = names
        seen = [one for one in folder.iterdir() if first.startswith(".") or not one.name.startswith(".")]
        if first == "**":
            yield from _matching(folder, rest)
        for child in seen:
            # A name that holds a bracket or a star is also found as it is written.
            if first == "**" or first == child.name or fnmatch.fnmatchcase(child.name, first):
                yield from _matching(child, names if first == "**" else rest)


class _Reader(io.RawIOBase):
    """Each request is twice the last while reading goes straight on, so a look at a file's head costs little."""

    def __init__(self, path: BucketPath, stat: Stat) -> None:
        self._path, self._stat = path, stat
        self._at, self._start, self._held = 0, 0, memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._stat.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._stat.size:
            return 0
        if not 0 <= self._at - self._start < len(self._held):
            goes_on = self._at == self._start + len(self._held)
            size = min(max(_FIRST_READ_BYTES, len(buffer), 2 * len(self._held) * goes_on), parts.PART_BYTES)
            end = min(self._at + size, self._stat.size)
            self._start, self._held = self._at, self._path.read_range(self._at, end, self._stat.etag)
        data = self._held[self._at - self._start :][: len(buffer)]
        memoryview(buffer).cast("B")[: len(data)] = data
        self._at += len(data)
        return len(data)
