"""Which of the pod's network interfaces its peers reach it by."""

from __future__ import annotations

import contextlib
import fcntl
import ipaddress
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

_SIOCGIFADDR = 0x8915


def interface_with(address: str) -> str | None:
    with contextlib.suppress(ValueError, OSError):
        wanted = ipaddress.ip_address(address).packed
        return next((name for name, held in _addresses() if held == wanted), None)
    return None


def _addresses() -> Iterator[tuple[str, bytes]]:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # it has no IPv4 address
                yield name, fcntl.ioctl(handle, _SIOCGIFADDR, struct.pack("256s", name.encode()))[20:24]
    for line in Path("/proc/net/if_inet6").read_text().splitlines():
        address, *_, name = line.split()
        yield name, bytes.fromhex(address)
