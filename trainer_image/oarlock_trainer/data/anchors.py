"""Finds each message in a template's output: the chat is rendered again, with a tag in every piece of it.

A tag that does not come out shows that the template drops its piece.
"""

import re
from typing import Literal, NamedTuple

from oarlock_trainer.data.messages import Message

_TAG = re.compile(r"zq7oarlock([0-9]+)qz", re.IGNORECASE)
# Templates look at how a text ends, for such as </tool_response> and /nothink.
_CLOSING_MARKUP = re.compile(r"(\s*(<[^<>\s]*>|\[/?[A-Z_]+\]|/\w+))*\Z")
_MARKUP_CHARACTERS = 64

PieceKind = Literal["text", "reasoning", "call"]


class Piece(NamedTuple):
    message: int
    kind: PieceKind
    text: str
    """What stands before its tag."""


class Anchor(NamedTuple):
    at: int
    """In the text without tags."""
    piece: int


def tagged(messages: list[Message]) -> tuple[list[Message], list[Piece]]:
    pieces: list[Piece] = []

    def tag(number: int, kind: PieceKind, text: str) -> str:
        if not (end := len(text.rstrip())):  # An empty text must stay empty, for a template's `if`.
            return text
        markup = _CLOSING_MARKUP.search(text, max(0, end - _MARKUP_CHARACTERS), end)
        at = markup.start() if markup and text[: markup.start()].strip() else end
        pieces.append(Piece(number, kind, text[:at].lstrip()))
        return f"{text[:at]}zq7oarlock{len(pieces) - 1}qz{text[at:]}"

    def tag_call(number: int, call: Message) -> Message:
        return call | {"function": call["function"] | {"name": tag(number, "call", call["function"]["name"])}}

    copies = []
    for number, message in enumerate(messages):
        copy = dict(message)
        if "reasoning_content" in message:
            copy["reasoning_content"] = tag(number, "reasoning", message["reasoning_content"])
        thought, mark, said = message["content"].rpartition("</think>" if message["role"] == "assistant" else "\0\0")
        if thought.replace("<think>", "").strip():
            thought = tag(number, "reasoning", thought)
        copy["content"] = thought + mark + tag(number, "text", said)
        if "tool_calls" in message:
            copy["tool_calls"] = [tag_call(number, call) for call in message["tool_calls"]]
        copies.append(copy)
    return copies, pieces


def untagged(text: str) -> tuple[str, list[Anchor]]:
    """The text without its tags, and where they stood, in order."""
    parts, anchors, at = _TAG.split(text), [], 0
    for before, number in zip(parts[::2], parts[1::2], strict=False):
        at += len(before)
        anchors.append(Anchor(at, int(number)))
    return "".join(parts[::2]), anchors


def after(text: str, piece: int | None) -> str:
    """What follows the piece's last tag, or all of the text."""
    plain, anchors = untagged(text)
    return plain[next((anchor.at for anchor in reversed(anchors) if anchor.piece == piece), 0) :]
