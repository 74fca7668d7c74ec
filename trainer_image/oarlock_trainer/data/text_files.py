"""Opening a file as people really save it: compressed, with a byte-order mark, with any line ending."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from oarlock.formats.errors import InvalidData, one_line
from oarlock_trainer.runtime.bucket_files import File

BLOCK_CHARACTERS = 1 << 16
COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zstd")

# UTF-32 first: its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
# Files that were joined with cat have marks further down too.
_MARK_AT_LINE_START = re.compile("(?<=\n)\ufeff+")


def _zstd(file: Any) -> Any:
    import pyarrow  # Slow to import, and most jobs never need it.

    return pyarrow.CompressedInputStream(file, "zstd")


_UNPACKERS: dict[str, tuple[bytes, Callable[[Any], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", bz2.open),
    "xz": (rb"\xfd7zXZ\0", lzma.open),
    "Zstandard": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", _zstd),
}


def suffix_of(path: File) -> str:
    """That of the content, so `.jsonl` for `a.JSONL.gz`."""
    name = Path(path.name.lower())
    return Path(name.stem).suffix if name.suffix in COMPRESSED else name.suffix


@contextlib.contextmanager
def open_bytes(path: File) -> Iterator[io.BufferedReader]:
    """Unpacked, if the content is compressed. Other I/O errors pass through, since a retry may cure them."""
    packing = None
    try:
        with path.open("rb") as file:
            packing = next((name for name, (magic, _) in _UNPACKERS.items() if re.match(magic, file.peek(10))), None)
            yield io.BufferedReader(_UNPACKERS[packing][1](file)) if packing else file
    except PermissionError:
        raise InvalidData(f"{path}: the pod's user may not read it") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if packing is None or getattr(error, "errno", None):
            raise
        raise InvalidData(f"{path}: the {packing} file is damaged or cut short ({one_line(error)})") from None


def blocks(path: File) -> Iterator[str]:
    """The text in pieces of bounded size, with plain newlines."""
    with open_bytes(path) as file:
        encoding = next((name for mark, name in _MARKS if file.peek(4).startswith(mark)), "utf-8")
        text, line, last = io.TextIOWrapper(file, encoding, errors="surrogateescape"), 1, "\n"
        try:
            while block := text.read(BLOCK_CHARACTERS):
                if found := _NOT_TEXT.search(block):
                    line, byte = line + block.count("\n", 0, found.start()), ord(found.group()) & 0xFF
                    raise InvalidData(f"{path}, line {line}: byte 0x{byte:02x} is not UTF-8 text. Save it as UTF-8.")
                yield _MARK_AT_LINE_START.sub("", last + block)[1:] if "\ufeff" in block else block
                line, last = line + block.count("\n"), block[-1]
        except UnicodeError:
            raise InvalidData(f"{path}, line {line}: not valid {encoding.upper()}. Save it as UTF-8.") from None
