"""This end of the conversation with `receiver.py`."""

import contextlib
import errno
import json
import os
import subprocess
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

from oarlock.client import progress
from oarlock.client.kubectl import gist
from oarlock.client.messages import UserError, size_text
from oarlock.client.uploading import receiver
from oarlock.client.uploading.files import File, refuse_to_overwrite
from oarlock.client.volume import script


class Interrupted(UserError):
    """Another try may get further."""


class Session:
    def __init__(self, requests: IO[bytes], answers: IO[bytes], errors: IO[bytes], root: str, description: str) -> None:
        self._requests, self._answers, self._errors = requests, answers, errors
        self.root, self._description = root, description
        self.sent_bytes = 0

    def ask(self, verb: str, *arguments: object, then: Callable[[], None] = lambda: None) -> Any:
        with contextlib.suppress(BrokenPipeError):  # The answer says why.
            self._requests.write(json.dumps([verb, *arguments]).encode() + b"\n")
            then()
            self._requests.flush()
        line = self._answers.readline()
        if not line.endswith(b"\n"):
            self._errors.seek(0)
            raise Interrupted(gist(self._errors.read().decode(errors="replace")) or "the connection was lost")
        answer = json.loads(line)
        if "error" in answer:
            path = str(answer["path"] or "").removeprefix(self.root) or "/"
            kind = Interrupted if answer["errno"] == errno.EAGAIN else UserError
            raise kind(f"{path} in {self._description}: {answer['error']}")
        return answer["result"]

    def send(self, files: Sequence[File], overwrite: bool, label: str) -> None:
        """Only what is not there yet."""
        found = self.ask("compare", self.root, [(file.name, file.size) for file in files])
        there, begun = found["there"], found["begun"]
        missing = [file for file in files if not _is_start_of(file, *there.get(file.name, (0, None)))]
        if not overwrite:
            refuse_to_overwrite([file.name for file in missing if file.name in there], self._description)
        rests = [_rest(file, *begun.get(file.name, (0, None))) for file in missing]
        total, rest = sum(file.size for file in files), sum(file.size - start for file, start, _ in rests)
        needed = sum(file.size - begun.get(file.name, (0,))[0] for file in missing)
        # Each file that is replaced gives its room back. A bucket that is mounted as a volume reports none free.
        needed -= sum(sorted(min(there[file.name][0], file.size) for file in missing if file.name in there)[:-1])
        if needed > found["free"] > 0:
            raise UserError(
                f"this needs {size_text(needed)}, and {self._description} has {size_text(found['free'])} free"
            )
        if rests:
            told = [(file.name, start, crc, file.size, file.mode) for file, start, crc in rests]
            with progress.bar(label, total, total - rest) as advance:
                self.ask("receive", self.root, told, then=lambda: self._write(rests, advance))

    def _write(self, rests: list[tuple[File, int, int]], advance: Callable[[int], None]) -> None:
        for file, start, crc in rests:
            for chunk in file.chunks(start, receiver.CHUNK_BYTES):
                crc = zlib.crc32(chunk, crc)
                self.sent_bytes += self._requests.write(chunk)
                advance(len(chunk))
            self._requests.write(crc.to_bytes(receiver.CRC_BYTES))


def _rest(file: File, size: int, crc: int | None) -> tuple[File, int, int]:
    """From where to send it, and its checksum up to there."""
    return (file, size, crc) if crc is not None and _is_start_of(file, size, crc) else (file, 0, 0)


def _is_start_of(file: File, size: int, crc: int | None) -> bool:
    return crc is not None and crc == receiver.crc_of(str(file.path), size)


@contextlib.contextmanager
def opened(python: list[str], root: str, description: str, prefer_spdy: bool = False) -> Iterator[Session]:
    """The API server passes SPDY on as it is, and translates WebSockets at half the speed. Some proxies refuse SPDY."""
    command = [*python, *script(receiver)]
    env = {**({"KUBECTL_REMOTE_COMMAND_WEBSOCKETS": "false"} if prefer_spdy else {}), **os.environ}
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, env=env)
        assert process.stdin is not None and process.stdout is not None
        try:
            yield Session(process.stdin, process.stdout, errors, root, description)
        finally:
            process.kill()
            with contextlib.suppress(BrokenPipeError), process:
                pass
