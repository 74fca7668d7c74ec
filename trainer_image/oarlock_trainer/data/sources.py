"""What `data.train` or `data.eval` names: files, or a data set on the hub."""

import glob
import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from oarlock_agent import client
from oarlock_trainer import hub
from oarlock_trainer.data import readers, rows
from oarlock_trainer.data.rows import Record, Row
from oarlock_trainer.errors import InvalidData

_HUB_NAME = re.compile(r"(?P<name>\w[\w.-]*/\w[\w.-]*)(?::(?P<subset>[^@]+))?(?:@(?P<split>\w+))?")
_FILE_SUFFIX = re.compile(r"\.(txt|jsonl?|ndjson|[ct]sv|parquet|gz)$", re.IGNORECASE)
# A ConfigMap's `..data` would give every file twice.
_NOT_DATA = (".", "_SUCCESS", "__MACOSX", "README.md")
_WHOLE_BYTES = 1 << 20
_SAMPLE_BYTES = 1 << 16


@dataclass(frozen=True)
class Files:
    name: str
    paths: list[Path]
    identity: str
    """Changes with the content, and not with where the files lie or when they were copied."""
    version: str
    """Also changes with any edit to a file too large to read at each start."""

    def rows(self, text_field: str) -> Iterator[Row]:
        for path in self.paths:
            empty = True
            for row in readers.read(path, text_field):
                empty = False
                yield row
            if empty:
                client.event("EmptyFile", f"{path} has no rows")


@dataclass(frozen=True)
class HubDataSet:
    name: str
    subset: str | None
    split: str
    version: str = ""

    @property
    def identity(self) -> str:
        return f"{self.name}{f':{self.subset}' if self.subset else ''}@{self.split}"

    def rows(self, text_field: str) -> Iterator[Row]:
        import datasets  # Slow to import, and a restart never needs it.

        try:
            with hub.explained("trainer.data", self.name):
                stream = datasets.load_dataset(self.name, self.subset, split=self.split, streaming=True)
                records = (Record(f"{self.identity}, row {n}", row) for n, row in enumerate(stream, 1))
                yield from rows.interpret(records, text_field)
        except (FileNotFoundError, ValueError, RuntimeError) as error:
            raise InvalidData(
                f"No file matches {self.name}, and the hub cannot give it as a data set: {' '.join(str(error).split())}"
            ) from None


Source = Files | HubDataSet


def find(field: str, pattern: str, default_split: str) -> Source:
    matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
    paths = sorted({file for match in matches for file in _files_under(Path(match))})
    if paths:
        return _described(pattern, paths)
    if not matches and not _FILE_SUFFIX.search(pattern) and (named := _HUB_NAME.fullmatch(pattern)):
        return HubDataSet(named["name"], named["subset"], named["split"] or default_split)
    folder = next(parent for parent in Path(pattern).absolute().parents if os.path.isdir(parent))
    held = ", ".join(sorted(entry.name for entry in folder.glob("[!.]*"))[:8]) or "nothing that the pod's user can see"
    raise InvalidData(f"{field}: no file matches {pattern}. {folder} holds {held}. Is its volume in spec.mounts?")


def _files_under(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir() and path.name != "lost+found":
        try:
            children = [child for child in path.iterdir() if not child.name.startswith(_NOT_DATA)]
        except PermissionError:
            raise InvalidData(f"{path}: the pod's user may not read it") from None
        for child in children:
            yield from _files_under(child)


def _described(pattern: str, paths: list[Path]) -> Files:
    content, edits = hashlib.sha256(), hashlib.sha256()
    for path in paths:
        status = path.stat()
        content.update(b"%d:" % status.st_size)
        if not os.access(path, os.R_OK):
            raise InvalidData(f"{path}: the pod's user may not read it")
        with path.open("rb") as file:
            if status.st_size <= _WHOLE_BYTES:
                content.update(file.read())
                continue
            for offset in (0, status.st_size // 2, status.st_size - _SAMPLE_BYTES):
                file.seek(offset)
                content.update(file.read(_SAMPLE_BYTES))
        edits.update(b"%d:" % status.st_mtime_ns)
    edits.update(" ".join("".join(path.suffixes) for path in paths).encode())
    return Files(pattern, paths, f"{len(paths)} files, digest {content.hexdigest()[:16]}", edits.hexdigest())
