"""Passing a process's output through unchanged, while keeping its end."""

from __future__ import annotations

import contextlib
import os
import threading
from typing import Callable, Iterable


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


def pump(source: int, destination: int, listeners: Iterable[Callable[[bytes], None]]) -> None:
    """Copy until the last writer has closed `source`."""
    for chunk in iter(lambda: os.read(source, 65536), b""):
        for listener in listeners:
            listener(chunk)
        # The writer must not die of a broken pipe because nobody collects its log.
        with contextlib.suppress(OSError):
            while chunk:
                chunk = chunk[os.write(destination, chunk) :]
