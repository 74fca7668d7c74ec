"""A chat as its template renders it, and which characters of that the assistant wrote."""

import re
from typing import Any

import jinja2
from transformers.utils.chat_template_utils import render_jinja_template

from oarlock_trainer.data.rows import Chat
from oarlock_trainer.errors import InvalidConfig, InvalidData, one_line

Span = tuple[int, int]

_MARKS_GENERATION = re.compile(r"\{%-?\s*generation\s*-?%\}")
_STAND_IN = "\ue000"


class Renderer:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        self._end_of_turn = re.compile(rf"\s*(?:{'|'.join(map(re.escape, sorted(special, key=len, reverse=True)))})")

    def render(self, chat: Chat) -> tuple[str, list[Span]]:
        if not self._tokenizer.chat_template:
            raise InvalidConfig(
                f"trainer.model: {chat.where} holds messages, but the tokenizer has no chat template. "
                "Use an instruction-tuned model, or name a tokenizer that has one in model.tokenizer."
            )
        turns = [i for i, m in enumerate(chat.messages) if m["role"] == "assistant" and i >= chat.first_learned]
        if not turns:
            raise InvalidData(f"{chat.where}: no message has the role assistant, so there is nothing to learn")
        try:
            marked = not chat.first_learned and _MARKS_GENERATION.search(
                self._tokenizer.get_chat_template(tools=chat.tools)
            )
            text, spans = self._apply(chat, chat.messages, marked=bool(marked))
            return text, spans if marked else [self._span(chat, text, turn) for turn in turns]
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise InvalidData(f"{chat.where}: the chat template refuses the row: {one_line(error)}") from None

    def _span(self, chat: Chat, text: str, turn: int) -> Span:
        """From the end of the assistant's header to its end-of-turn token, which the model must learn too."""
        if turn > 0:
            before, _ = self._apply(chat, chat.messages[:turn], add_generation_prompt=True)
            through = text if turn + 1 == len(chat.messages) else self._apply(chat, chat.messages[: turn + 1])[0]
            if text.startswith(through) and through.startswith(before):
                return len(before), len(through.rstrip())
        # This template renders a turn differently once others follow. See what changes with the turn's content.
        swapped = [{**m, "content": _STAND_IN} if i == turn else m for i, m in enumerate(chat.messages)]
        other, _ = self._apply(chat, swapped)
        start = _shared_start(text, other)
        end = len(text) - _shared_start(text[start:][::-1], other[start:][::-1])
        closing = self._end_of_turn.match(text, end)
        return start, closing.end() if closing else end

    def _apply(self, chat: Chat, messages: list[Any], marked: bool = False, **options: Any) -> tuple[str, list[Span]]:
        texts, spans = render_jinja_template(
            conversations=[messages],
            tools=chat.tools,
            chat_template=self._tokenizer.get_chat_template(tools=chat.tools),
            return_assistant_tokens_mask=marked,
            **self._tokenizer.special_tokens_map,
            **options,
        )
        return texts[0], spans[0] if marked else []


def _shared_start(one: str, other: str) -> int:
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))
