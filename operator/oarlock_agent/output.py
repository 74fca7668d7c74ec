"""Reading a process's output, passing it on unchanged, and keeping its end."""

from __future__ import annotations

import contextlib
import os
import select
import threading
import time
from typing import Callable, Iterable, Iterator

LINE_ENDS = (b"\n", b"\r")

_CHUNK_BYTES = 65536


class Tail:
    """The last bytes of a stream, in bounded memory."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit = limit_bytes
        self._bytes = bytearray()
        self._lock = threading.Lock()
        self.total_bytes = 0

    def add(self, chunk: bytes) -> None:
        with self._lock:
            self._bytes += chunk
            del self._bytes[: -self._limit]
            self.total_bytes += len(chunk)

    def text(self) -> str:
        with self._lock:
            return self._bytes.decode(errors="replace")


def chunks(source: int) -> Iterator[bytes]:
    """Until the last writer has closed `source`."""
    return iter(lambda: os.read(source, _CHUNK_BYTES), b"")


def whole_lines(source: int, patience_seconds: float = 1.0) -> Iterator[bytes]:
    """Chunks that end with a line, unless one grows long or stays unfinished. A plain `print` is several writes."""
    rest, due = b"", 0.0
    for chunk in chunks(source):
        end = max(map(chunk.rfind, LINE_ENDS)) + 1
        if end:
            yield rest + chunk[:end]
            rest = b""
        if not rest:
            due = time.monotonic() + patience_seconds
        rest += chunk[end:]
        if rest and (len(rest) >= _CHUNK_BYTES or not _has_more_by(source, due)):
            yield rest
            rest = b""
    if rest:
        yield rest


def _has_more_by(source: int, moment: float) -> bool:
    seconds = moment - time.monotonic()
    return seconds > 0 and bool(select.select([source], [], [], seconds)[0])


def pass_on(content: bytes, destination: int, listeners: Iterable[Callable[[bytes], None]]) -> None:
    for listener in listeners:
        listener(content)
    # The writer must not die of a broken pipe because nobody collects its log.
    with contextlib.suppress(OSError):
        while content:
            content = content[os.write(destination, content) :]


def pump(source: int, destination: int, listeners: Iterable[Callable[[bytes], None]]) -> None:
    for chunk in chunks(source):
        pass_on(chunk, destination, listeners)
