"""Passing a process's output on, as it comes or as labelled lines, while keeping its end."""

from __future__ import annotations

import contextlib
import os
import re
import select
import threading
from typing import Callable, Iterable, Iterator

LOG_PIPE_VARIABLE = "OARLOCK_LOG_PIPE"
RANK_LABEL = re.compile(r"\[rank[0-9]+\]: ")
UNFINISHED_LINE_SECONDS = 1.0

_CHUNK_BYTES = 65536
_LINE_ENDS = (b"\n", b"\r")
# PyTorch labels its own tracebacks and warnings, and log collectors parse a line of JSON.
_LEFT_ALONE = (b"[rank", b'{"', *_LINE_ENDS)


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


def identity(stream: int) -> str:
    """The same for both ends of a pipe, in any process."""
    found = os.fstat(stream)
    return f"{found.st_dev}:{found.st_ino}"


def pump(source: int, destination: int, listeners: Iterable[Callable[[bytes], None]]) -> None:
    """Copy until the last writer has closed `source`."""
    for chunk in _chunks(source, listeners):
        _write(destination, chunk)


def pump_lines(source: int, destination: int, listeners: Iterable[Callable[[bytes], None]], rank: int) -> None:
    """For ranks that share a destination. A line is one write, so that another rank's cannot land inside it."""
    label, starts_a_line = b"[rank%d]: " % rank if rank else b"", True
    for piece in _lines(source, listeners):
        _write(destination, label + piece if starts_a_line and not piece.startswith(_LEFT_ALONE) else piece)
        starts_a_line = piece.endswith(_LINE_ENDS)


def _chunks(source: int, listeners: Iterable[Callable[[bytes], None]]) -> Iterator[bytes]:
    for chunk in iter(lambda: os.read(source, _CHUNK_BYTES), b""):
        for listener in listeners:
            listener(chunk)
        yield chunk


def _lines(source: int, listeners: Iterable[Callable[[bytes], None]]) -> Iterator[bytes]:
    """An unfinished line comes too, once it is long or its writer pauses."""
    rest = b""
    for chunk in _chunks(source, listeners):
        lines = (rest + chunk).splitlines(keepends=True)
        rest = b"" if lines[-1].endswith(_LINE_ENDS) else lines.pop()
        yield from lines
        if rest and (len(rest) >= _CHUNK_BYTES or not select.select([source], [], [], UNFINISHED_LINE_SECONDS)[0]):
            yield rest
            rest = b""
    if rest:
        yield rest


def _write(destination: int, content: bytes) -> None:
    # The writer must not die of a broken pipe because nobody collects its log.
    with contextlib.suppress(OSError):
        while content:
            content = content[os.write(destination, content) :]
