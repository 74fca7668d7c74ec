"""Folders that one pod has made and all need, such as a token cache: kept in the bucket, and copied to each pod.

cache/tokens-0123456789abcdef/bundle.json    names the files, and is written last
cache/tokens-0123456789abcdef/1a2b3c4d/      those files, in parts
"""

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from oarlock.formats import files
from oarlock.formats.bucket import parts
from oarlock.formats.manifest import Damaged, Listing
from oarlock.formats.objects.path import BucketPath

_MARK = ".bundle"
"""In a pod's copy, the name of the bundle that it is."""
_OURS = re.compile(r"(tokens|model|tokenizer)-[^/]+/(bundle\.json|[0-9a-f]{8}/.+\.[0-9]{5,})")


class Bundle(Listing):
    file_name = "bundle.json"

    folder: Annotated[str, Field(pattern="^[0-9a-f]{8}$")]


@dataclass(frozen=True)
class Caches:
    remote: BucketPath
    local: Path

    def fetch_all(self) -> None:
        """What is damaged is left for its maker to make again. Small files are dated 0, so that none is sent back."""
        objects, names = self.remote.children()
        self.local.mkdir(parents=True, exist_ok=True)
        for name in names:
            with contextlib.suppress(Damaged):
                self.fetch(name, Bundle.read(self.remote / name))
        for name, stat in objects.items():
            if not (self.local / name).exists():
                fetch_small(self.remote / name, self.local / name, stat.size)

    def fetch(self, name: str, bundle: Bundle) -> None:
        folder = self.local / name
        if _mark_of(folder) == bundle.folder:
            return
        with files.replacing(folder) as draft:
            for file, record in bundle.files.items():
                files.write_pieces(
                    draft / file, parts.in_order(parts.of_file(self.remote / name / bundle.folder, file, record))
                )
            (draft / _MARK).write_text(bundle.folder)

    def keep(self, name: str, anew: bool, check_current: Callable[[], None]) -> Bundle:
        folder = self.local / name
        with contextlib.suppress(Damaged):
            if not anew and (known := Bundle.read(self.remote / name)).folder == _mark_of(folder):
                return known
        bundle = Bundle(folder=secrets.token_hex(4), files={})
        for file in files.files_under(folder):
            if file != _MARK and not file.startswith(".cache/"):
                bundle.files[file] = _upload(folder / file, self.remote / name / bundle.folder / file)
        check_current()  # The upload may have taken long, and a later attempt deletes what its bundle does not name.
        (self.remote / name / bundle.file_name).write_bytes(bundle.text())
        (folder / _MARK).write_text(bundle.folder)
        return bundle

    def unused(self, used: Mapping[str, Bundle]) -> list[str]:
        """The names of our objects that no bundle in use needs, uploads that were cut short among them."""
        needed = tuple(f"{name}/{part}" for name, one in used.items() for part in (f"{one.folder}/", one.file_name))
        return [key for key in self.remote.walk() if _OURS.fullmatch(key) and not key.startswith(needed)]


def fetch_small(path: BucketPath, target: Path, size: int = 0) -> None:
    with contextlib.suppress(FileNotFoundError):
        files.write_pieces(draft := target.with_name(f".{target.name}"), [path.read(size)])
        os.utime(draft, (0, 0))
        draft.replace(target)


def _upload(file: Path, target: BucketPath) -> files.FileRecord:
    with file.open("rb") as source:
        return parts.write(target, lambda sink: shutil.copyfileobj(source, sink, files.CHUNK_BYTES))


def _mark_of(folder: Path) -> str | None:
    with contextlib.suppress(FileNotFoundError):
        return (folder / _MARK).read_text()
    return None
