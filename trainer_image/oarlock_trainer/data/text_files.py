"""Opening a file as people really save it: gzipped, with a byte-order mark, with any line ending."""

import codecs
import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from oarlock_trainer.errors import InvalidData

PIECE_CHARACTERS = 1 << 16

# UTF-32 first: its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Unpacked, if the content is gzipped. Other I/O errors pass through, since a retry may cure them."""
    try:
        with path.open("rb") as file:
            zipped = file.peek(2).startswith(b"\x1f\x8b")
            yield io.BufferedReader(gzip.GzipFile(fileobj=file)) if zipped else file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidData(f"{path}: the gzip file is damaged or cut short ({error})") from None
    except PermissionError:
        raise InvalidData(f"{path}: the pod's user may not read it") from None


def lines(path: Path, limit: int = -1) -> Iterator[tuple[int, str]]:
    """Each line with its number, ending in a plain newline. A line longer than `limit` comes in pieces."""
    with open_bytes(path) as file:
        head = file.read(4)
        file.seek(0)
        encoding = next((name for mark, name in _MARKS if head.startswith(mark)), "utf-8")
        text, number, at_start = io.TextIOWrapper(file, encoding, errors="surrogateescape"), 1, True
        try:
            while line := text.readline(limit):
                if found := _NOT_TEXT.search(line):
                    byte = ord(found.group()) & 0xFF
                    raise InvalidData(f"{path}, line {number}: byte 0x{byte:02x} is not UTF-8 text. Save it as UTF-8.")
                # Files that were joined with cat have marks further down too.
                yield number, line.lstrip("\ufeff") if at_start else line
                at_start = line.endswith("\n")
                number += at_start
        except UnicodeError:
            raise InvalidData(f"{path}, line {number}: not valid {encoding.upper()}. Save it as UTF-8.") from None
