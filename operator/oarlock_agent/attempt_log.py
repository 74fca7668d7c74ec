"""All that an attempt prints, on its way to the pod's log.

Workers that share a pod each hand the agent a pipe of their own, so that their lines stay apart and name their rank.
The agent outlives them all, so a kill loses nothing that was written.
"""

from __future__ import annotations

import array
import contextlib
import os
import re
import socket
import threading
import time
from pathlib import Path
from typing import Callable, Iterable

from oarlock_agent import output, redaction, rundir

PIPE_VARIABLE = "OARLOCK_LOG_PIPE"
RANK_LABEL = re.compile(r"\[rank[0-9]+\]: ")

_SOCKET = "log.sock"
# PyTorch labels its own tracebacks and warnings, and log collectors parse a line of JSON.
_LEFT_ALONE = re.compile(rb'\[rank[0-9]+\]|\{"|[\r\n]')


def _identity(stream: int) -> str:
    """The same for both ends of a pipe, in any process."""
    found = os.fstat(stream)
    return f"{found.st_dev}:{found.st_ino}"


def use_own_pipe(folder: Path, rank: int) -> None:
    """The worker's end. What the command has sent to a file or another program may be data, and stays as it is."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        streams = [stream for stream in (1, 2) if _identity(stream) == os.environ.get(PIPE_VARIABLE)]
        reader, writer = os.pipe()
        stack.callback(os.close, reader)
        stack.callback(os.close, writer)
        link = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        link.connect(stack.enter_context(rundir.socket_address(folder / _SOCKET)))
        link.sendmsg([b"%d" % rank], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [reader]))])
        for stream in streams:
            os.dup2(writer, stream)


class Mixer:
    """Writes for several sources. Where one cuts into another's line, each part gets a line of its own."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self._lock = threading.Lock()
        self._mid_line: object = None

    def add(self, source: object, text: bytes, label: bytes = b"") -> None:
        with self._lock:
            goes_on = self._mid_line == source
            if label:
                first, *others = text.splitlines(keepends=True)
                text = b"".join([first if goes_on else _labelled(first, label), *(_labelled(x, label) for x in others)])
            self._write(text if goes_on or self._mid_line is None else b"\n" + text)
            self._mid_line = None if text.endswith(output.LINE_ENDS) else source


def _labelled(line: bytes, label: bytes) -> bytes:
    return line if _LEFT_ALONE.match(line) else label + line


class AttemptLog:
    def __init__(self) -> None:
        self.listeners: list[Callable[[bytes], None]] = []
        self.parsers: list[Callable[[bytes], None]] = []
        """They get the text with its secrets, since a number may happen to be one."""
        self._mixer = Mixer(self._write)
        self._copiers: list[threading.Thread] = []
        self._inbox: socket.socket | None = None

    def open(self, folder: Path, env: dict[str, str]) -> int:
        """Returns where the launcher is to write, and names it in its environment."""
        # Some file systems hold no sockets. The workers then write where the launcher does.
        with contextlib.suppress(OSError), rundir.socket_address(folder / _SOCKET) as address:
            self._inbox = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
            self._inbox.setblocking(False)
            self._inbox.bind(address)
        reader, writer = os.pipe()
        env[PIPE_VARIABLE] = _identity(writer)
        self._copy(reader, output.whole_lines(reader), b"")  # A secret is known only whole.
        return writer

    def take_up_pipes(self) -> None:
        with contextlib.suppress(OSError, ValueError, LookupError):
            while self._inbox is not None:
                pipes = array.array("i")
                rank, ancillary, _, _ = self._inbox.recvmsg(32, socket.CMSG_LEN(pipes.itemsize))
                pipes.frombytes(ancillary[0][2])
                # Scripts report from rank 0, and tools that read those lines expect them as they are.
                self._copy(pipes[0], output.whole_lines(pipes[0]), b"[rank%s]: " % rank if int(rank) else b"")

    def drain(self, wait_seconds: float) -> bool:
        """Whether every writer is gone, and all it wrote has been passed on."""
        self.take_up_pipes()
        deadline = time.monotonic() + wait_seconds
        for copier in self._copiers:
            copier.join(max(0, deadline - time.monotonic()))
        return not any(copier.is_alive() for copier in self._copiers)

    def close(self) -> None:
        if self._inbox is not None:
            self._inbox.close()

    def _write(self, text: bytes) -> None:
        for parser in self.parsers:
            parser(text)
        output.pass_on(redaction.of_bytes(text), 1, self.listeners)

    def _copy(self, reader: int, texts: Iterable[bytes], label: bytes) -> None:
        def copy() -> None:
            for text in texts:
                self._mixer.add(threading.current_thread(), text, label)
            os.close(reader)

        self._copiers.append(threading.Thread(target=copy, daemon=True))
        self._copiers[-1].start()
