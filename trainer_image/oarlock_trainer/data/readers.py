"""The rows of one file. Every format is read as a stream, and knows which line it is at."""

import csv
import io
import itertools
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from oarlock_trainer.data import rows, text_files
from oarlock_trainer.data.rows import Record, Row, Text
from oarlock_trainer.data.text_files import PIECE_CHARACTERS
from oarlock_trainer.errors import InvalidData, one_line

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # With one column, a comma is text.
_TITLE_LINES = 20
_LARGEST_JSON_VALUE = 1 << 26
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder(strict=False)
_OTHER_FORMATS = {".arrow", ".bz2", ".docx", ".feather", ".pdf", ".tar", ".xls", ".xlsx", ".xz", ".zip", ".zst"}


def read(path: Path, text_field: str) -> Iterator[Row]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _OTHER_FORMATS:
        raise InvalidData(f"{path}: {suffix} files cannot be read. Use text, JSON Lines, JSON, CSV or Parquet.")
    if suffix in (".json", ".jsonl", ".ndjson"):
        return rows.interpret(_json(path, text_field), text_field)
    if suffix in (".csv", ".tsv"):
        return rows.interpret(_csv(path, text_field), text_field)
    if suffix in (".parquet", ".pq"):
        return rows.interpret(_parquet(path, text_field), text_field)
    if _holds_json_rows(path, text_field):  # As text it would train, on braces and quotes.
        return rows.interpret(_json(path, text_field), text_field)
    return _text(path)


def _holds_json_rows(path: Path, text_field: str) -> bool:
    first = next((line for _, line in text_files.lines(path, _LARGEST_JSON_VALUE) if line.strip()), "")
    try:
        return first.lstrip().startswith("{") and rows.kind_of(json.loads(first), text_field) is not None
    except (ValueError, RecursionError):
        return False


def _text(path: Path) -> Iterator[Text]:
    """The file is one document, without the blank lines before it and the white space after it."""
    piece: list[str] = []
    size, starts = 0, True
    for _, line in text_files.lines(path, PIECE_CHARACTERS):
        if line.strip():
            if size >= PIECE_CHARACTERS:
                yield Text(str(path), "".join(piece), starts, ends=False)
                piece, size, starts = [], 0, False
        elif not piece:
            continue
        piece.append(line)
        size += len(line)
    if piece:
        yield Text(str(path), "".join(piece).rstrip(), starts, ends=True)


class _JsonStream:
    """JSON values one after another, however they are spread over lines."""

    def __init__(self, path: Path) -> None:
        self._path, self._pieces = path, text_files.lines(path, PIECE_CHARACTERS)
        self._text, self._at, self._line = "", 0, 1

    @property
    def where(self) -> str:
        return f"{self._path}, line {self._line}"

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while True:
            self._advance(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def record(self) -> Record:
        self.peek()
        where = self.where
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                rest = self._text[error.pos :]
                cut_off = error.msg.startswith("Unterminated") or len(rest.rstrip()) < 12
                if cut_off and len(self._text) >= _LARGEST_JSON_VALUE:
                    raise InvalidData(
                        f"{where}: the value that starts here is over {_LARGEST_JSON_VALUE >> 20} MiB long, or never "
                        "ends. Save the rows as JSON Lines or as one array."
                    ) from None
                if cut_off and self._read_more():
                    continue
                why = error.msg.removesuffix(" at").removesuffix(" starting")  # a position would follow
                raise InvalidData(f"{where}: the row that starts here is not valid JSON: {why}") from None
            except (RecursionError, ValueError) as error:
                raise InvalidData(f"{where}: the row that starts here cannot be read: {one_line(error)}") from None
            self._advance(end)
            return Record(where, value)

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        """At least doubles what is held, so that a long value is parsed only a few times."""
        held = self._text[self._at :]
        more, size = [], 0
        for _, piece in self._pieces:
            more.append(piece)
            size += len(piece)
            if size >= max(len(held), PIECE_CHARACTERS):
                break
        self._text, self._at = held + "".join(more), 0
        return bool(more)


def _json(path: Path, text_field: str) -> Iterator[Record]:
    """JSON Lines, an array of rows, or an object that wraps one: people give all three either suffix."""
    stream = _JsonStream(path)
    while stream.peek():
        if stream.skip("["):
            while not stream.skip("]"):
                if not stream.peek():
                    raise InvalidData(f"{stream.where}: the file ends before its array does")
                yield stream.record()
                stream.skip(",")
            continue
        record = stream.record()
        wrapped = _wrapped_rows(record.fields, text_field)
        yield from (
            (Record(f"{record.where}, row {n}", row) for n, row in enumerate(wrapped, 1)) if wrapped else [record]
        )
        stream.skip(",")


def _wrapped_rows(value: Any, text_field: str) -> list[Any] | None:
    if not isinstance(value, dict) or rows.kind_of(value, text_field):
        return None
    lists = [item for item in value.values() if isinstance(item, list) and item and isinstance(item[0], dict)]
    return lists[0] if len(lists) == 1 and rows.kind_of(lists[0][0], text_field) else None


def _csv(path: Path, text_field: str) -> Iterator[Record]:
    csv.field_size_limit(sys.maxsize)
    lines = text_files.lines(path)
    header_line, header, delimiter, names = _csv_header(path, lines, text_field)
    reader = csv.reader(
        (line for _, line in lines),
        delimiter=delimiter if len(names) > 1 else _NO_DELIMITER,
        # A text's first space can matter, so spaces count as padding only where the header has them too.
        skipinitialspace=f"{delimiter} " in header and header.count(delimiter) == header.count(f"{delimiter} "),
        strict=True,
    )
    while True:
        where = f"{path}, line {header_line + reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise InvalidData(f"{where}: the row that starts here has a stray or missing quote ({error})") from None
        if cells is None:
            return
        if not any(cell.strip() for cell in cells) or cells == names:
            continue
        if any(cell.strip() for cell in cells[len(names) :]):
            raise InvalidData(
                f"{where}: the row has {len(cells)} cells and the header {len(names)}. "
                f"Put quotes around text that holds {delimiter!r}."
            )
        yield Record(where, dict(itertools.zip_longest(names, cells[: len(names)])))


def _csv_header(path: Path, lines: Iterator[tuple[int, str]], text_field: str) -> tuple[int, str, str, list[str]]:
    """The first line that names known fields, under any delimiter. A title may stand above it."""
    delimiters = "\t" + _DELIMITERS if ".tsv" in path.name.lower() else _DELIMITERS
    first = None
    for number, line in itertools.islice(((n, line) for n, line in lines if line.strip()), _TITLE_LINES):
        splits = {d: next(csv.reader([line], delimiter=d, skipinitialspace=True)) for d in delimiters}
        first = first or (number, max(splits.values(), key=len))
        for delimiter, names in splits.items():
            if rows.kind_of(names, text_field):
                return number, line, delimiter, names
    if first is None:
        return 0, "", ",", []
    raise rows.unknown_kind(f"{path}, line {first[0]}", first[1], text_field)


def _parquet(path: Path, text_field: str) -> Iterator[Record]:
    import pyarrow.parquet  # Slow to import, and most jobs never need it.

    with text_files.open_bytes(path) as source:
        try:
            file = pyarrow.parquet.ParquetFile(source, buffer_size=16 * io.DEFAULT_BUFFER_SIZE, pre_buffer=False)
            names = file.schema_arrow.names
            if (kind := rows.kind_of(names, text_field)) is None:
                raise rows.unknown_kind(str(path), names, text_field)
            used = [name for name in names if rows.field_name(name) in (*kind, "labels", "attention_mask", "tools")]
            batches = file.iter_batches(256, columns=used, use_threads=False)
            for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                yield Record(f"{path}, row {number}", row)
        except (pyarrow.ArrowException, UnicodeError, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise InvalidData(f"{path}: not a whole Parquet file: {one_line(error)}") from None
