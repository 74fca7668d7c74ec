"""A field's value as a row needs it, whichever container it came in."""

import ast
import contextlib
import json
import re
from typing import Any

from oarlock.formats.errors import InvalidData

MAX_ROW_CHARACTERS = 1 << 26
# Python's parser takes hundreds of bytes for each character.
_MAX_PYTHON_CHARACTERS = 1 << 20
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
# The first group passes over strings.
_AS_NUMPY_PRINTS = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")|array\(|,\s*+dtype=\w+\)|(?<=\})\s++(?=\{)""")


def name_of(name: object) -> str:
    return str(name).strip().lower()


def too_long(where: str) -> InvalidData:
    return InvalidData(
        f"{where}: the row that starts here is over {MAX_ROW_CHARACTERS >> 20} MiB long, or never ends. "
        "Save the rows one by one, and a longer document as a text file."
    )


def is_blank(value: Any) -> bool:
    """Where JSON leaves a field out, a table has an empty cell and pandas has NaN."""
    return value is None or value != value or (isinstance(value, str | list | dict) and not value)


def string(where: str, name: str, value: Any) -> str:
    if type(value) in (int, float) and value == value:  # Spreadsheets and pandas turn "42" into a number.
        return str(value)
    if not isinstance(value, str):
        hint = '. From pandas, save it with orient="records"' if isinstance(value, dict) and "0" in value else ""
        raise InvalidData(f"{where}: {name} must be a string, not {shown(value)}{hint}")
    if len(value) > MAX_ROW_CHARACTERS:
        raise too_long(where)
    if _HALF_CHARACTER.search(value):
        raise InvalidData(f"{where}: {name} holds half of a surrogate pair, which is not valid Unicode")
    return value


def parsed(value: Any) -> Any:
    """A cell holds a list or an object as JSON, or as pandas writes it."""
    if not isinstance(value, str):
        return value
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(value, strict=False)
    if len(value) <= _MAX_PYTHON_CHARACTERS and value.lstrip().startswith(("[", "{")):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(_AS_NUMPY_PRINTS.sub(_as_python, value.strip()))
    return value


def _as_python(found: re.Match[str]) -> str:
    """A list that has been through Arrow is printed as an array: with no commas, or within another as array(...)."""
    return found[1] or ("," if found[0].isspace() else "")


def without_nulls(value: Any, kept: tuple[str, ...] = ()) -> Any:
    """Arrow gives every object in a column the keys of all of them, and fills the gaps with null."""
    if isinstance(value, dict):
        return {key: without_nulls(item, kept) for key, item in value.items() if item is not None or key in kept}
    if isinstance(value, list) and any(isinstance(item, dict | list) for item in value[:1]):
        return [without_nulls(item, kept) for item in value]
    return value


def shown(value: Any) -> str:
    text = repr(value[:61] if isinstance(value, str | list) else value)
    return text if len(text) <= 60 else f"{text[:57]}..."
