"""What a record means: text, a prompt and its completion, a chat, or ready tokens."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from oarlock_trainer.errors import InvalidData

_ROLES = ("system", "user", "assistant", "tool", "developer", "function", "ipython", "observation", "environment")
_ROLE_SYNONYMS = {"human": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant"}
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


class Record(NamedTuple):
    where: str
    """The file and line, for messages."""
    fields: Any


class Text(NamedTuple):
    where: str
    text: str
    starts: bool = True
    ends: bool = True
    """A long text file comes in pieces, of which only the first starts and the last ends the document."""


class Pair(NamedTuple):
    where: str
    prompt: str
    completion: str


class Chat(NamedTuple):
    where: str
    messages: list[dict[str, Any]]
    tools: Any
    first_learned: int = 0
    """Assistant messages before this one are context only."""


class Tokens(NamedTuple):
    where: str
    ids: list[int]
    labels: list[int] | None


Row = Text | Pair | Chat | Tokens


def field_name(name: object) -> str:
    return str(name).strip().lower()


def kinds(text_field: str) -> list[tuple[str, ...]]:
    """The fields of each kind of row. Of several that fit the first counts, and a text field of one's own leads."""
    known = [("input_ids",), ("messages",), ("prompt", "completion")]
    text = (field_name(text_field),)
    return [*known, text] if text_field == "text" else [text]


def kind_of(names: Iterable[object], text_field: str) -> tuple[str, ...] | None:
    present = set(map(field_name, names))
    return next((kind for kind in kinds(text_field) if present.issuperset(kind)), None)


def unknown_kind(where: str, names: Iterable[object], text_field: str) -> InvalidData:
    wanted = ", or ".join(" and ".join(kind) for kind in kinds(text_field))
    found = ", ".join(repr(str(name)[:40]) for name in list(names)[:12]) or "nothing"
    return InvalidData(f"{where}: a row needs {wanted}, but has {found}. data.textField names another text field.")


def interpret(records: Iterable[Record], text_field: str) -> Iterator[Row]:
    """The records of one file. Its first record decides which kind they all are."""
    kind = None
    for where, content in records:
        if not isinstance(content, dict):
            raise InvalidData(f"{where}: a row must be an object with named fields, not {_shown(content)}")
        fields = {field_name(name): value for name, value in content.items() if value is not None}
        kind = kind or kind_of(fields, text_field) or kind_of(content, text_field)
        if kind is None:
            raise unknown_kind(where, content, text_field)
        if missing := [name for name in kind if name not in fields]:
            raise InvalidData(f"{where}: the field {missing[0]} is missing or null")
        if kind == ("input_ids",):
            yield _tokens(where, fields)
        elif kind == ("messages",):
            yield Chat(where, _messages(where, "messages", fields["messages"]), _parsed(fields.get("tools")) or None)
        elif len(kind) == 2:
            yield _pair(where, fields)
        else:
            yield Text(where, _string(where, kind[0], fields[kind[0]]))


def _pair(where: str, fields: dict[str, Any]) -> Pair | Chat:
    prompt, completion = fields["prompt"], fields["completion"]
    if isinstance(prompt, list) and isinstance(completion, list):
        context, answer = _messages(where, "prompt", prompt), _messages(where, "completion", completion)
        return Chat(where, context + answer, _parsed(fields.get("tools")) or None, first_learned=len(context))
    pair = Pair(where, _string(where, "prompt", prompt), _string(where, "completion", completion))
    if not pair.completion.strip():
        raise InvalidData(f"{where}: the completion is empty")
    return pair


def _string(where: str, name: str, value: Any) -> str:
    if type(value) in (int, float) and value == value:  # Spreadsheets and pandas turn "42" into a number.
        return str(value)
    if not isinstance(value, str):
        raise InvalidData(f"{where}: {name} must be a string, not {_shown(value)}")
    if _HALF_CHARACTER.search(value):
        raise InvalidData(f"{where}: {name} holds half of a surrogate pair, which is not valid Unicode")
    return value


def _messages(where: str, name: str, value: Any) -> list[dict[str, Any]]:
    value = _parsed(value)
    if not isinstance(value, list) or not value or not all(isinstance(message, dict) for message in value):
        raise InvalidData(f"{where}: {name} must be a list of objects with role and content, not {_shown(value)}")
    messages = []
    for number, written in enumerate(value, 1):
        message = {field_name(key): item for key, item in written.items() if item is not None}
        if "role" not in message or not ("content" in message or "tool_calls" in message):
            raise InvalidData(f"{where}: message {number} needs role and content")
        role, content = field_name(message["role"]), message.get("content", "")
        role = _ROLE_SYNONYMS.get(role, role)
        if role not in _ROLES:  # A template would pass over it in silence, or it would carry no loss.
            raise InvalidData(f"{where}: message {number} has the role {_shown(role)}, not one of {', '.join(_ROLES)}")
        if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
            content = "".join(_string(where, f"message {number}", part["text"]) for part in content)
        content = _string(where, f"the content of message {number}", content)
        messages.append({**message, "role": role, "content": content})
    return messages


def _tokens(where: str, fields: dict[str, Any]) -> Tokens:
    lists = {name: _parsed(fields[name]) for name in ("input_ids", "labels", "attention_mask") if name in fields}
    for name, value in lists.items():
        if not isinstance(value, list) or not value or not all(type(item) is int for item in value):
            raise InvalidData(f"{where}: {name} must be a list of whole numbers, not {_shown(value)}")
    ids, labels, mask = lists["input_ids"], lists.get("labels"), lists.get("attention_mask")
    if mask is not None:
        if len(mask) != len(ids):
            raise InvalidData(f"{where}: attention_mask and input_ids differ in length")
        if labels and len(labels) == len(ids) and all(a in (b, -100) for a, b in zip(labels, ids, strict=True)):
            labels = [label for label, attended in zip(labels, mask, strict=True) if attended]
        ids = [token for token, attended in zip(ids, mask, strict=True) if attended]
    return Tokens(where, ids, labels)


def _parsed(value: Any) -> Any:
    """A CSV cell holds a list as JSON."""
    try:
        return json.loads(value) if isinstance(value, str) and value else value
    except (ValueError, RecursionError):
        return value


def _shown(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
