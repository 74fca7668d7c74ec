"""Carries connections from a port on the host's loopback to the hub: TLS to the API server, and plain HTTP to S3."""

import socket
import threading
from contextlib import suppress

from .layout import HUB_ADDRESS, S3_PORT

_TLS_HANDSHAKE = b"\x16"


def serve(listener: socket.socket) -> None:
    """The listener was opened on the host, and stays in the host's network wherever it is used."""
    while True:
        client, _ = listener.accept()
        threading.Thread(target=_carry, args=(client,), daemon=True).start()


def _carry(client: socket.socket) -> None:
    with client, suppress(ConnectionError), socket.create_connection((HUB_ADDRESS, _port_for(client))) as server:
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answers = threading.Thread(target=_copy, args=(server, client), daemon=True)
        answers.start()
        _copy(client, server)
        answers.join()


def _port_for(client: socket.socket) -> int:
    return 443 if client.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE else S3_PORT


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
