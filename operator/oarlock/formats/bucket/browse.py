"""Answers the command line's questions about a bucket as `volume_script` does about a volume, and under the same names.

It runs on the user's machine, or in a pod with the job's image and credentials. So a later command line may meet this
version: questions and answers may only be added to.
"""

import functools
import hashlib
import json
import sys
from collections.abc import Iterator
from typing import Any

from oarlock.formats.bucket import parts
from oarlock.formats.bucket.parts import Part
from oarlock.formats.bucket.store import DRAFT, BucketStore
from oarlock.formats.bucket.uploader import METRICS
from oarlock.formats.errors import Fatal
from oarlock.formats.logged import FILE_NAME
from oarlock.formats.manifest import Completion, Damaged, Manifest, NewerFormat, Record
from oarlock.formats.objects.path import BucketPath
from oarlock.formats.store import FINAL, name_of

_AT_ONCE = 4
_CURVE_POINTS = 2000


class Browser:
    def __init__(self, root: BucketPath) -> None:
        self._root = root

    @functools.cached_property
    def _saved(self) -> dict[str, tuple[Any, Record | None]]:
        store = BucketStore(self._root)
        saved = {name_of(entry.step, entry.writer): (entry.folder, entry.manifest) for entry in store.history()}
        return {**saved, **({FINAL: model} if (model := store.model()) else {})}

    def survey(self) -> list[dict[str, Any]]:
        entries = [self._describe(name, *saved) for name, saved in self._saved.items()]
        objects, folders = self._root.children()
        for name in sorted({*objects, *folders} - self._saved.keys()):
            if not name.startswith(".") and not DRAFT.fullmatch(name):
                stats = [objects[name]] if name in objects else (self._root / name).walk().values()
                sums = {
                    "sizeBytes": sum(one.size for one in stats),
                    "time": max((one.modified for one in stats), default=None),
                }
                entries.append({"name": FILE_NAME if name == METRICS else name, "records": {}, **sums})
        return entries

    def measure(self, path: str) -> dict[str, list[Any]]:
        measured = {}
        for name, pieces in self._files(path).items():
            digest = hashlib.sha256()
            for data in parts.in_order(pieces, _AT_ONCE):
                digest.update(data)
            measured[name] = [sum(piece.size for piece in pieces), digest.hexdigest()]
        return measured

    def send(self, ranges: list[tuple[str, int, int]]) -> None:
        files = functools.cache(self._files)
        for name, start, end in ranges:
            top = name.partition("/")[0]
            pieces = files(top if top in self._saved else name).get(name, [])
            if (size := sum(piece.size for piece in pieces)) < end:
                sys.exit(f"{name} has {size} bytes instead of {end}" if pieces else f"{name}: No such file")
            wanted = [piece for piece in pieces if piece.start < end and start < piece.start + piece.size]
            for piece, data in zip(wanted, parts.in_order(wanted, _AT_ONCE), strict=True):
                sys.stdout.buffer.write(data[max(0, start - piece.start) : end - piece.start])

    def logs(self) -> list[tuple[int, str]]:
        by_age = sorted((self._root / "attempts").walk().items(), key=lambda one: one[1].modified)
        found = (key.partition("/") for key, _ in by_age)
        return [(int(attempt), name) for attempt, _, name in found if attempt.isdecimal() and name.endswith(".log")]

    def texts(self, names: list[str]) -> list[str]:
        return [(self._root / name).read_bytes().decode(errors="replace") for name in names]

    def losses(self) -> list[tuple[int, float]]:
        lines = (
            json.loads(line) for line in b"".join(parts.in_order(self._metrics())).splitlines() if line[-1:] == b"}"
        )
        found = {line["step"]: line["loss"] for line in lines if line.get("loss") is not None}
        return sorted(found.items())[:: 1 + len(found) // _CURVE_POINTS]

    def _describe(self, name: str, folder: BucketPath, record: Record | None) -> dict[str, Any]:
        file = folder / (Completion if name == FINAL else Manifest).file_name
        entry: dict[str, Any] = {"name": name, "url": str(folder), "time": None, "sizeBytes": None, "records": {}}
        try:
            text = file.read_bytes().decode(errors="replace")
            return entry | {"time": file.stat().modified, "records": {file.name: text}}
        except FileNotFoundError:
            return entry

    def _files(self, path: str) -> dict[str, list[Part]]:
        """Those at or under `path`."""
        top = path.partition("/")[0]
        if path == FILE_NAME and (pieces := self._metrics()):
            return {path: pieces}
        if top in self._saved:
            files = {f"{top}/{name}": pieces for name, pieces in _files_of(*self._saved[top])}
            return {name: pieces for name, pieces in files.items() if f"{name}/".startswith(f"{path}/")}
        place = self._root / path
        found = {f"{path}/{name}": stat for name, stat in place.walk().items()} or {path: place.stat()}
        return {name: parts.of_object(self._root / name, stat) for name, stat in found.items()}

    def _metrics(self) -> list[Part]:
        joined: list[Part] = []
        for name, stat in sorted((folder := self._root / METRICS).walk().items()):
            before = sum(piece.size for piece in joined)
            # A running job sends a longer file in its place, which begins with the same bytes.
            joined += [
                one._replace(start=before + one.start)
                for one in parts.of_object(folder / name, stat._replace(etag=None))
            ]
        return joined


def _files_of(folder: BucketPath, record: Record | None) -> Iterator[tuple[str, list[Part]]]:
    in_parts = {name: file for name, file in record.files.items() if file.parts is not None} if record else {}
    their_objects = {key for name, file in in_parts.items() for key in parts.object_sizes(name, file)}
    yield from ((name, parts.of_file(folder, name, file)) for name, file in in_parts.items())
    for name, stat in folder.walk().items():
        if name not in their_objects:
            yield name, parts.of_object(folder / name, stat)


def main() -> None:
    question, url, *arguments = json.loads(sys.stdin.readline())
    try:
        browser = Browser(BucketPath.parse(url))
        answers: dict[str, Any] = {name: getattr(browser, name) for name in vars(Browser) if not name.startswith("_")}
        answer = answers[question](*arguments)
    except FileNotFoundError as error:
        sys.exit(f"{error.filename}: {error.strerror}")
    except (OSError, Fatal, Damaged, NewerFormat) as error:
        sys.exit(str(error))
    if answer is not None:
        json.dump(answer, sys.stdout)


if __name__ == "__main__":
    main()
