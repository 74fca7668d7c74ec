"""A real S3 server, MinIO, behind a proxy that can make it falter as a cloud's does. Its keys are dummies."""

import contextlib
import http.client
import random
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from sandbox.kubernetes import tools
from sandbox.kubernetes.system import spawn, wait_until

KEY, SECRET = "sandbox-key", "sandbox-secret"
REPLIES = {
    "throttle": (503, "SlowDown"),
    "error": (500, "InternalError"),
    "conflict": (409, "ConditionalRequestConflict"),
    "deny": (403, "AccessDenied"),
    "unimplemented": (501, "NotImplemented"),
}

Fault = Callable[[str, str, Any], str | None]
"""From a request's method, path and headers: a key of REPLIES, `reset`, `lose-reply`, `overwrite`, or None."""


def credentials(endpoint: str) -> dict[str, str]:
    return {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_ENDPOINT_URL": endpoint}


def flaky(seed: int = 0, share: float = 0.25) -> Fault:
    chance = random.Random(seed)
    return lambda *_: chance.choice(["throttle", "error", "reset", "lose-reply"]) if chance.random() < share else None


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def minio(folder: Path, log: Path, *options: str) -> Iterator[int]:
    """Yields its port on loopback. Each folder in `folder` is a bucket."""
    tools.install_from_conda_forge(tools.MINIO)
    folder.mkdir(parents=True, exist_ok=True)
    port = free_port()
    quiet = {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off", "HOME": str(folder.parent)}
    command = ["setpriv", "--pdeathsig=KILL", tools.MINIO / "bin/minio", "server", f"--address=127.0.0.1:{port}"]
    env = tools.environment() | quiet | {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    process = spawn([*command, *options, folder], log, env=env)

    def is_ready() -> bool:
        assert process.poll() is None, log.read_text()
        return "API:" in log.read_text()

    try:
        wait_until(is_ready, "MinIO")
        yield port
    finally:
        process.kill()
        process.wait()


class Proxy(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, address: tuple[str, int], upstream_port: int) -> None:
        super().__init__(address, _Handler)
        self.upstream_port = upstream_port
        self.faults: dict[str, Fault] = {}
        """By bucket. A fault may also just wait."""
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_: object) -> None:
        """Clients are killed in the middle of requests."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.faults.get(self.path.replace("?", "/").split("/")[1])
        what = fault(self.command, self.path, self.headers) if fault else None
        if what in REPLIES:
            status, code = REPLIES[what]
            return self._answer(status, [], f"<Error><Code>{code}</Code></Error>".encode())
        if what == "reset":
            return self._reset()
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)) as upstream:
            upstream.request(self.command, self.path, body or None, dict(self.headers))
            reply = upstream.getresponse()
            content = reply.read()
        if what == "lose-reply":
            return self._reset()
        if what == "overwrite" and reply.status == 412:  # As a server answers that does not know the condition.
            return self._answer(200, [("ETag", '"0"')], b"")
        return self._answer(reply.status, reply.getheaders(), content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def _answer(self, status: int, headers: list[tuple[str, str]], content: bytes) -> None:
        self.send_response_only(status)
        kept = {
            name.title(): value for name, value in headers if name.lower() not in ("connection", "transfer-encoding")
        }
        for name, value in {"Content-Length": str(len(content)), **kept}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content if self.command != "HEAD" else b"")

    def _reset(self) -> None:
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
