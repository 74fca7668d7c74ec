"""A chat template, and the form in which it wants its messages. Templates disagree on that, so each is asked."""

import datetime
import itertools
import json
import re
from typing import Any, NamedTuple

import jinja2
from transformers.utils.chat_template_utils import _compile_jinja_template, _render_with_assistant_indices

from oarlock.formats.errors import blamed_on
from oarlock_trainer.data.messages import Message
from oarlock_trainer.data.rows import Chat

Span = tuple[int, int]

REFUSALS = (jinja2.TemplateError, TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError)
_MARKS_GENERATION = re.compile(r"\{%[-+]?\s*generation\s*[-+]?%\}")
# A part printed as data, or arguments encoded twice or as Python prints them.
_GARBLED = re.compile(r"""(text|thinking)["']: ?["']probe_|probe_value(\\"|'\})""")

QUESTION: Message = {"role": "user", "content": "probe_question"}
ANSWER: Message = {"role": "assistant", "content": "probe_answer"}
RESULT: Message = {"role": "tool", "content": "probe_result", "name": "probe_name", "tool_call_id": "probe0001"}
_FUNCTION = {"name": "probe_name", "arguments": {"probe_key": "probe_value"}}
CALL: Message = ANSWER | {"content": "", "tool_calls": [{"id": "probe0001", "type": "function", "function": _FUNCTION}]}
_PARAMETERS = {"type": "object", "properties": {"probe_key": {"type": "string", "description": "A key."}}}
TOOLS = [
    {"type": "function", "function": {"name": "probe_name", "description": "probe_use", "parameters": _PARAMETERS}}
]


class _Form(NamedTuple):
    content_in_parts: bool = False
    reasoning_in_parts: bool = False
    arguments_as_text: bool = False
    no_content_is_null: bool = False
    flat_calls: bool = False


class Template:
    def __init__(self, source: str, special_tokens: dict[str, Any], now: datetime.datetime) -> None:
        """`now` is the time for a template that prints it. The public way to render has only the clock's."""
        with blamed_on("trainer.model: the chat template", jinja2.TemplateError):
            self._compiled = _compile_jinja_template(source)
        self._variables = {**special_tokens, "strftime_now": now.strftime, "documents": None}
        self.marks_generation = bool(_MARKS_GENERATION.search(source))
        self._form = _Form()
        self._choose([QUESTION, ANSWER], ["probe_question", "probe_answer"], "content_in_parts")
        self._choose([QUESTION, ANSWER | {"reasoning_content": "probe_idea"}], ["probe_idea"], "reasoning_in_parts")
        self._choose([QUESTION, CALL], ["probe_value"], "flat_calls", "no_content_is_null", "arguments_as_text")
        thinks = self.probe([QUESTION, ANSWER | {"reasoning_content": "probe_idea"}])
        self.has_other_reasoning_marks = "probe_idea" in thinks and "</think>" not in thinks
        self.shows_tools = "probe_use" in self.probe([QUESTION, ANSWER], TOOLS)

    def render(self, chat: Chat, prompts: bool = False) -> str:
        """With `prompts`, up to where the assistant goes on."""
        return str(self._compiled.render(**self._arguments(chat), add_generation_prompt=prompts))

    def generation_marks(self, chat: Chat) -> list[Span]:
        _, spans = _render_with_assistant_indices(self._compiled, **self._arguments(chat), add_generation_prompt=False)
        return list(spans)

    def probe(self, messages: list[Message], tools: list[dict[str, Any]] | None = None, prompts: bool = False) -> str:
        """Empty if the template refuses."""
        try:
            return self.render(Chat("", messages, tools), prompts)
        except REFUSALS:
            return ""

    def _choose(self, messages: list[Message], wanted: list[str], *options: str) -> None:
        """Take the first form in which all that is wanted comes out, and is not garbled."""
        usual = self._form
        for values in itertools.product((False, True), repeat=len(options)):
            self._form = usual._replace(**dict(zip(options, values, strict=True)))
            text = self.probe(messages, TOOLS if CALL in messages else None)
            if all(word in text for word in wanted) and not _GARBLED.search(text):
                return
        self._form = usual

    def _arguments(self, chat: Chat) -> dict[str, Any]:
        messages = list(map(self._shaped, chat.messages))
        return {**self._variables, **(chat.template_arguments or {}), "messages": messages, "tools": chat.tools}

    def _shaped(self, message: Message) -> Message:
        form, shaped = self._form, dict(message)
        parts = [{"type": "text", "text": message["content"]}]
        if (reasoning := message.get("reasoning_content")) and form.reasoning_in_parts:
            shaped["content"] = [{"type": "thinking", "thinking": shaped.pop("reasoning_content")}, *parts]
        else:
            shaped |= {"thinking": reasoning, "reasoning": reasoning} if reasoning else {}
            shaped["content"] = parts if form.content_in_parts else message["content"]
        if "tool_calls" in message:
            shaped["tool_calls"] = list(map(self._shaped_call, message["tool_calls"]))
            if form.no_content_is_null:
                shaped["content"] = None
        return shaped

    def _shaped_call(self, call: dict[str, Any]) -> dict[str, Any]:
        function = call["function"]
        if self._form.arguments_as_text:
            function = function | {"arguments": json.dumps(function["arguments"], ensure_ascii=False)}
        return function if self._form.flat_calls else call | {"function": function}
