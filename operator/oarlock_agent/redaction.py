"""Keeps secrets out of logs and reports, which more people can read than can read the Secret."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
from pathlib import Path
from typing import Any, Iterator
from urllib.parse import quote, unquote

MASK = b"***"

# Shorter values, such as "true" or a region's number, would mask half of a log.
_SHORTEST = 6
_LARGEST_FILE_BYTES = 4096
# A variable that comes through envFrom, or from a shell, is known only by its name.
_SECRET_NAME = re.compile(r"(^|_)(TOKEN|KEY|PASS|PWD|CREDENTIALS?)$|SECRET|PASSWORD|PASSWD|APIKEY")
_CLOUD_CREDENTIAL = re.compile(r"(AWS|AZURE|GOOGLE)_.*(KEY|KEY_ID|SECRET|TOKEN|CONNECTION_STRING)")
_KEY_LINE = re.compile(r"[A-Za-z0-9+/]{64}")
_PASSWORD_IN_URL = re.compile(rb"""(://[^\s/:@"']{0,256}:)[^\s/?#"']{1,1024}@(?!sha256:)""")
_SECRET_IN_QUERY = re.compile(
    rb"""([?&;](?:[\w-]{0,20}[_-])?(?:password|pwd|token|secret|sig|signature|api_?key)=)[^\s&;"']+""", re.IGNORECASE
)
_CREDENTIALS = re.compile(r"://(?:[^/:@]*:(.*)|([^/:@]*))@(?!sha256:)")
_LONG_WORD = re.compile(r"[\w+-]{16,}")
_LABELLED = re.compile(r"""(?:password|passwd|token|secret|key|sig)["']?[ \t:=]+["']?([^\s"'&,]+)""", re.IGNORECASE)


def of_bytes(text: bytes) -> bytes:
    for secret in _secrets():
        text = text.replace(secret, MASK)
    text = _PASSWORD_IN_URL.sub(rb"\1" + MASK + b"@", text) if b"@" in text else text
    return _SECRET_IN_QUERY.sub(rb"\1" + MASK, text) if b"://" in text else text


def of_text(text: str) -> str:
    return of_bytes(text.encode(errors="replace")).decode(errors="replace")


def of_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: of_json(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(of_json, value))
    return of_text(value) if isinstance(value, str) else value


@functools.lru_cache(maxsize=None)
def _secrets() -> list[bytes]:
    """As programs print them. The longest comes first, since it may hold another."""
    values = {line.strip() for value in _values() for line in value.splitlines()}
    spellings = {form(value) for value in values for form in (str, unquote, _quoted, _escaped)}
    return sorted({os.fsencode(text) for text in spellings if len(text) >= _SHORTEST}, key=len, reverse=True)


def _quoted(value: str) -> str:
    return quote(os.fsencode(value), safe="")


def _escaped(value: str) -> str:
    return json.dumps(value)[1:-1]


def _values() -> Iterator[str]:
    from_secrets = os.environ.get("OARLOCK_SECRET_VARIABLES", "").split(",")
    for name, value in os.environ.items():
        is_secret = (
            name in from_secrets
            or bool(_CLOUD_CREDENTIAL.fullmatch(name))
            or (_is_named_like_a_secret(name) and not (value[:1] == "/" or value.isdecimal()))
        )
        if found := _CREDENTIALS.search(value):  # Its host stays, which says what failed.
            yield found[1] or found[2] or ""
            yield from _LONG_WORD.findall(value[found.end() :].partition("/")[2]) if is_secret else ()
        elif is_secret:
            yield value
        yield from _LABELLED.findall(value) if is_secret else ()
        yield from _KEY_LINE.findall(value.replace("\\n", "\n")) if is_secret else ()  # A private key inside JSON.
    for mount in map(Path, filter(None, os.environ.get("OARLOCK_SECRET_PATHS", "").split(":"))):
        for path in [mount, *mount.glob("[!.]*")]:
            with contextlib.suppress(OSError, ValueError):
                if path.is_file() and path.stat().st_size <= _LARGEST_FILE_BYTES:
                    yield from _values_in(path.read_text(encoding="utf-8"))


def _is_named_like_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name.upper())) and not name.startswith("OARLOCK_")


def _values_in(content: str) -> list[str]:
    """A file of one line is a token. In a longer one, such as a credentials file, they are long or labelled words."""
    words = [content] if len(content.strip().splitlines()) == 1 else _LONG_WORD.findall(content)
    return [*words, *_LABELLED.findall(content)]
