"""A large file as many small objects, each with a checksum of its own.

Each is sent and retried by itself, a reader fetches and verifies only those that it needs, and what a killed writer
leaves are plain objects, which the next one can list and delete. A multipart upload would give none of this.
"""

import collections
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import xxhash

from oarlock.formats.ahead import prefetched
from oarlock.formats.files import FileRecord, Sink
from oarlock.formats.manifest import Damaged
from oarlock.formats.objects.path import BucketPath, Stat

PART_BYTES = 16 * 2**20
AT_ONCE = 8


class Part(NamedTuple):
    """A range of a file, and the way to get its bytes."""

    start: int
    size: int
    read: Callable[[], memoryview]


def object_sizes(name: str, record: FileRecord) -> dict[str, int]:
    """The objects that a file is stored as."""
    if record.parts is None:
        return {name: record.size}
    ranges = _ranges(record.size, record.part_bytes or PART_BYTES)
    return {_object_name(name, number): size for number, (_, size) in enumerate(ranges)}


def of_file(folder: BucketPath, name: str, record: FileRecord) -> list[Part]:
    """Of a file that was written in parts. Reading one raises Damaged unless it matches its checksum."""

    def reader(number: int, size: int, checksum: str) -> Callable[[], memoryview]:
        def read() -> memoryview:
            try:
                for _ in range(2):  # The fault may lie on the way, and what is taken for damaged gets deleted.
                    data = (folder / _object_name(name, number)).read(size)
                    if xxhash.xxh3_64_hexdigest(data) == checksum:
                        return data
            except FileNotFoundError:
                raise Damaged(f"{name} is missing") from None
            raise Damaged(f"{name} does not match its checksum")

        return read

    ranges = zip(_ranges(record.size, record.part_bytes or PART_BYTES), record.parts or (), strict=True)
    return [Part(start, size, reader(at, size, checksum)) for at, ((start, size), checksum) in enumerate(ranges)]


def of_object(path: BucketPath, stat: Stat) -> list[Part]:
    """Of a plain object, as it was listed."""

    def reader(start: int, size: int) -> Callable[[], memoryview]:
        return lambda: path.read_range(start, start + size, stat.etag)

    return [Part(start, size, reader(start, size)) for start, size in _ranges(stat.size, PART_BYTES)]


def in_order(parts: list[Part], at_once: int = AT_ONCE) -> Iterator[memoryview]:
    return prefetched(lambda part: part.read(), parts, at_once if len(parts) > 1 else 0)


def write(path: BucketPath, produce: Callable[[Sink], object]) -> FileRecord:
    """Store what `produce` writes, in at most AT_ONCE + 1 parts of memory."""
    with ThreadPoolExecutor(AT_ONCE, "upload") as threads:
        sink = _PartSink(path, threads)
        produce(sink)
        return sink.finish()


class _PartSink:
    """Like the sink of a file, it keeps an error for later."""

    def __init__(self, path: BucketPath, threads: ThreadPoolExecutor) -> None:
        self._path, self._threads = path, threads
        self._digest, self._size = xxhash.xxh3_128(), 0
        self._buffer, self._filled = memoryview(bytearray(PART_BYTES)), 0
        self._sending: collections.deque[tuple[Future[str], memoryview]] = collections.deque()
        self._checksums: list[str] = []
        self._error: BaseException | None = None

    def write(self, data: bytes | memoryview) -> int:
        rest = memoryview(data).cast("B")
        length = len(rest)
        while rest and self._error is None:
            taken = min(len(rest), PART_BYTES - self._filled)
            self._buffer[self._filled : self._filled + taken] = rest[:taken]
            self._filled, rest = self._filled + taken, rest[taken:]
            if self._filled == PART_BYTES:
                self._send()
                is_free = len(self._sending) > AT_ONCE or self._sending[0][0].done()
                self._buffer = self._wait_for_one() if is_free else memoryview(bytearray(PART_BYTES))
        return length

    def flush(self) -> None:
        """A part goes when it is full."""

    def finish(self) -> FileRecord:
        if self._filled and self._error is None:
            self._send()
        while self._sending:
            self._wait_for_one()
        if self._error:
            raise self._error
        checksum = self._digest.hexdigest()
        return FileRecord(size=self._size, xxh128=checksum, part_bytes=PART_BYTES, parts=self._checksums)

    def _send(self) -> None:
        data, number = self._buffer[: self._filled], self._size // PART_BYTES
        target = self._path.parent / _object_name(self._path.name, number)
        self._sending.append((self._threads.submit(_put, target, data), self._buffer))
        self._digest.update(data)
        self._size, self._filled = self._size + len(data), 0

    def _wait_for_one(self) -> memoryview:
        """Returns its buffer."""
        sent, buffer = self._sending.popleft()
        if error := sent.exception():
            self._error = self._error or error
        else:
            self._checksums.append(sent.result())
        return buffer


def _put(path: BucketPath, data: memoryview) -> str:
    path.write_bytes(data)
    return xxhash.xxh3_64_hexdigest(data)


def _object_name(name: str, number: int) -> str:
    return f"{name}.{number:05d}"


def _ranges(size: int, part_bytes: int) -> list[tuple[int, int]]:
    return [(start, min(part_bytes, size - start)) for start in range(0, size, part_bytes)]
