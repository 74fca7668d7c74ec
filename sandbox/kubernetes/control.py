"""How commands reach the supervisor: one line of JSON each way over a Unix socket."""

import json
import socket
import struct
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from oarlock_agent.rundir import socket_address

from .layout import State
from .system import SandboxError

_SOCKET = "control.sock"


def listen(state: State, obey: Callable[..., None]) -> None:
    def answer(connection: socket.socket) -> None:
        with suppress(ConnectionError), connection, connection.makefile("rw") as stream:
            if not (request := stream.readline()):
                return
            problem = None
            try:
                obey(*json.loads(request))
            except Exception as error:
                traceback.print_exc()
                problem = str(error) or repr(error)
            print(json.dumps(problem), file=stream, flush=True)

    def accept() -> None:
        while True:
            threading.Thread(target=answer, args=(listener.accept()[0],), daemon=True).start()

    listener = socket.socket(socket.AF_UNIX)
    with socket_address(state.run / _SOCKET) as address:
        listener.bind(address)
    listener.listen()
    threading.Thread(target=accept, daemon=True).start()


@contextmanager
def _connection(state: State) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            with socket_address(state.run / _SOCKET) as address:
                connection.connect(address)
        except (FileNotFoundError, ConnectionError):
            raise SandboxError("the sandbox is not running: start it with `make up`") from None
        yield connection


def ask(state: State, *words: str) -> None:
    """Have the supervisor do something, and wait until it has."""
    with _connection(state) as connection, connection.makefile("rw") as stream:
        print(json.dumps(words), file=stream, flush=True)
        if not (reply := stream.readline()):
            raise SandboxError(f"the sandbox ended meanwhile: see {state.logs}")
        if problem := json.loads(reply):
            raise SandboxError(problem)


def supervisor_pid(state: State) -> int | None:
    """Its process id as the caller sees it, once it takes commands."""
    with suppress(SandboxError), _connection(state) as connection:
        return int(struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0])
    return None
