"""Messages as OpenAI, ShareGPT and transformers write them, brought into one form.

A message has `role` and the string `content`. An assistant's may have `reasoning_content`, `tool_calls` whose arguments
are objects, and `weight: 0`.
"""

import json
import re
from typing import Any

from oarlock.formats.errors import InvalidData
from oarlock_trainer.data.fields import is_blank, name_of, parsed, shown, string, without_nulls

Message = dict[str, Any]

MAX_MESSAGES = 10_000
_ROLES = ("system", "user", "assistant", "tool", "developer", "function", "ipython", "observation", "environment")
_ROLE_SYNONYMS = {"human": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant"}
_SHAREGPT_ROLES = {"chatgpt": "assistant", "observation": "tool", "function_response": "tool"}
_REASONING = ("reasoning_content", "thinking", "reasoning")
_SWITCHES = ("train", "training", "loss")  # as Axolotl and ms-swift mark a turn
_MEDIA = ("image", "images", "image_url", "audio", "video")
_STARTS_A_LIST = re.compile(r"\s*\[\s*\{")
_SPEAKER = re.compile(r"""["'](?:role|from)["']\s*:\s*["'](system|user|assistant|human|gpt)["']""", re.IGNORECASE)
_WORDS = re.compile(r"""["'](content|value|tool_calls)["']\s*:""", re.IGNORECASE)


def are_messages(value: Any) -> bool:
    """Also as the text of a cell, even if that is not well formed. Other JSON may be a prompt like any text."""
    if isinstance(value, str):
        return bool(_STARTS_A_LIST.match(value) and _SPEAKER.search(value) and _WORDS.search(value))
    return isinstance(value, list)


def are_an_answer(value: Any) -> bool:
    """A whole chat as text may be what the model is to write."""
    if isinstance(value, str):
        return are_messages(value) and {name.lower() for name in _SPEAKER.findall(value)} <= {"assistant", "gpt"}
    return isinstance(value, list)


def read(where: str, name: str, value: Any) -> list[Message]:
    items = parsed(value)
    items = list(map(parsed, items)) if isinstance(items, list) else None
    if items == []:
        raise InvalidData(f"{where}: {name} is empty")
    if not items or not all(isinstance(item, dict) for item in items):
        raise InvalidData(f"{where}: {name} must be a list of objects with role and content, not {shown(value)}")
    if len(items) > MAX_MESSAGES:
        raise InvalidData(f"{where}: {name} has {len(items):,} messages, and a chat may have {MAX_MESSAGES:,}")
    messages = [_message(where, f"message {number}", item) for number, item in enumerate(items, 1)]
    if any("function_call" in item and item["function_call"] for item in items):  # OpenAI's older form
        return [message | {"role": "tool"} if message["role"] == "function" else message for message in messages]
    return messages


def _message(where: str, name: str, written: dict[str, Any]) -> Message:
    message = {name_of(key): item for key, item in written.items() if item is not None}
    if "role" not in message and "from" in message:
        speaker, said = name_of(message.pop("from")), message.pop("value", None)
        if speaker == "function_call":
            message |= {"role": "assistant", "tool_calls": said}
        else:
            message |= {"role": _SHAREGPT_ROLES.get(speaker, speaker), **({} if said is None else {"content": said})}
    given = [parsed(message.pop(key, None)) for key in ("tool_calls", "function_call")]
    calls = next((value for value in given if not is_blank(value)), None)
    if "role" not in message or not ("content" in message or calls):
        raise InvalidData(f"{where}: {name} needs role and content")
    role = _ROLE_SYNONYMS.get(name_of(message["role"]), name_of(message["role"]))
    if role not in _ROLES:  # A template would pass over it in silence, or it would carry no loss.
        raise InvalidData(f"{where}: {name} has the role {shown(role)}, not one of {', '.join(_ROLES)}")
    if media := next((key for key in _MEDIA if not is_blank(message.get(key))), None):
        raise _not_text(where, name, media)

    content, reasoning = _texts(where, name, role, message.get("content", ""))
    fields = [message.pop(key) for key in _REASONING if key in message]
    reasoning = reasoning or string(where, f"the reasoning of {name}", next(filter(None, fields), ""))
    learned = _is_learned(where, name, message)
    message |= {"role": role, "content": content}
    if reasoning.strip():
        message["reasoning_content"] = reasoning
    if calls:
        message["tool_calls"] = [_call(where, name, call) for call in (calls if isinstance(calls, list) else [calls])]
    return message if learned else message | {"weight": 0}


def _texts(where: str, name: str, role: str, content: Any) -> tuple[str, str]:
    """What is said, and what is thought."""
    is_parts = isinstance(content, list) and all(isinstance(p, dict) and p.keys() & {"type", "text"} for p in content)
    if role == "tool" and isinstance(content, dict | list) and not (is_parts and content):
        return json.dumps(content, ensure_ascii=False, default=str), ""
    if not is_parts:
        return string(where, f"the content of {name}", content), ""
    said, thought = [], []
    for part in content:
        kind = part.get("type") or "text"
        if kind in _REASONING:
            thought.append(string(where, name, part.get("text") or part.get(kind) or ""))
        elif part.get("text") is not None and kind in ("text", "input_text", "output_text"):
            said.append(string(where, name, part["text"]))
        else:
            raise _not_text(where, name, shown(kind))
    return "".join(said), "".join(thought)


def _not_text(where: str, name: str, kind: str) -> InvalidData:
    return InvalidData(f"{where}: {name} has a part of type {kind}, and the trainer reads only text")


def _is_learned(where: str, name: str, message: Message) -> bool:
    weight = message.pop("weight", 1)
    if weight not in (0, 1):
        raise InvalidData(f"{where}: the weight of {name} must be 0 or 1, not {shown(weight)}")
    switches = [message.pop(key) for key in _SWITCHES if isinstance(message.get(key), bool)]
    return bool(weight) and all(switches)


def _call(where: str, name: str, written: Any) -> dict[str, Any]:
    call = parsed(written)
    function = parsed(call.get("function") or call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str) or not function["name"].strip():
        raise InvalidData(f"{where}: a tool call in {name} needs a name and arguments, and is {shown(written)}")
    given = function.get("arguments", function.get("parameters"))
    arguments = {} if is_blank(given) else parsed(given)
    if not isinstance(arguments, dict):
        raise InvalidData(f"{where}: the arguments of the tool call in {name} are not a JSON object: {shown(given)}")
    others = {key: item for key, item in call.items() if item is not None and key not in (*function, "function")}
    others |= {"id": call["id"]} if call.get("id") is not None else {}
    return {**others, "type": "function", "function": {"name": function["name"], "arguments": arguments}}


def tools(where: str, value: Any) -> list[dict[str, Any]] | None:
    """The tools' definitions, as a server hands them to a template."""
    items = parsed(value)
    if is_blank(items):
        return None
    items = list(map(parsed, items)) if isinstance(items, list) else [items]
    if not all(isinstance(item, dict) for item in items):
        raise InvalidData(f"{where}: tools must be a list of objects, not {shown(value)}")
    items = without_nulls(items, kept=("default", "const"))
    return [{"type": "function", "function": item} if "name" in item and "type" not in item else item for item in items]


def without_foreign_arguments(messages: list[Message], definitions: list[dict[str, Any]] | None) -> list[Message]:
    """A file that has been through Arrow gives each call the arguments of all other tools too, as nulls."""
    declared = {}
    for function in (item.get("function") for item in definitions or []):
        if isinstance(function, dict) and isinstance(parameters := function.get("parameters"), dict):
            declared[str(function.get("name"))] = parameters.get("properties") or {}
    for function in (call["function"] for message in messages for call in message.get("tool_calls", ())):
        if (known := declared.get(function["name"])) is not None:
            arguments = function["arguments"].items()
            function["arguments"] = {key: item for key, item in arguments if item is not None or key in known}
    return messages
