"""Where an assistant's turn starts and ends in a template's output.

It starts where the template's prompt for it would end, and ends with the token that would stop it if it were the last.
Both take one more rendering. The template's own words around a turn repeat, so the answers are remembered by them.
"""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from oarlock_trainer.data.templates import ANSWER, CALL, QUESTION, RESULT, TOOLS, Template

_REMEMBERED = 4096
_REMEMBERED_CHARACTERS = 512
_HALF_A_MARK = re.compile(r"[<\[][^<>\[\]\s]*\Z")


class Ending(NamedTuple):
    length: int
    """Of what the turn takes of the text after it."""
    stop: str | None
    """The token that a server must stop at. None where the template closes only earlier turns with that mark."""
    missing: bool = False
    """The text lacks the token, and so must end here, with it added."""


class Turns:
    def __init__(self, template: Template, marks: re.Pattern[str], end_token: str | None) -> None:
        """`marks` finds the tokens that were added to the vocabulary."""
        self._marks, self._end_token = marks, end_token
        self._starts: dict[Hashable, int] = {}
        self._own_marks: dict[Hashable, list[str]] = {}
        asked, prompted = (template.probe([QUESTION], prompts=p).partition("probe_question")[2] for p in (False, True))
        closing = template.probe([QUESTION, ANSWER]).partition("probe_answer")[2]
        # Some templates end every chat with a prompt, asked for or not.
        self._always_prompts = marks.findall(prompted)[1:] if asked == prompted else []
        self.closing_marks = self._without_prompt(marks.findall(closing))

        # A template that closes no turn, such as GLM's, has the model stop at the mark that opens the next.
        def next_opening(before: str, last: str, longer: str, ahead: str) -> str | None:
            own, all_marks = (marks.findall(text.partition(before)[2].partition(ahead)[0]) for text in (last, longer))
            return next(iter(all_marks[len(own) :]), None)

        answered, called = template.probe([QUESTION, ANSWER]), template.probe([QUESTION, CALL], TOOLS)
        asked_again = template.probe([QUESTION, ANSWER, QUESTION])
        self._openings = {
            False: next_opening("probe_answer", answered, asked_again, "probe_question"),
            True: next_opening("probe_value", called, template.probe([QUESTION, CALL, RESULT], TOOLS), "probe_result"),
        }

    def start(self, setting: Hashable, before: str, prompt: Callable[[], str]) -> int:
        """How much of `before`, which leads from the last message to this one's words, is not the assistant's."""
        if (known := self._starts.get((setting, before))) is not None:
            return known
        start = self._prompt_length(before, prompt())
        if len(before) <= _REMEMBERED_CHARACTERS and len(self._starts) < _REMEMBERED:
            self._starts[setting, before] = start
        return start

    def _prompt_length(self, before: str, prompt: str) -> int:
        if before.startswith(prompt):
            return len(prompt)
        # The template writes this otherwise once the turn is there. Go on from the last mark that both have.
        at = since = 0
        for mark in self._marks.finditer(prompt):
            if (found := before.find(mark[0], at)) >= 0:
                at, since = found + len(mark[0]), mark.end()
        return at + len(_HALF_A_MARK.sub("", before[at : at + _shared(before[at:], prompt[since:])]))

    def ending(self, setting: Hashable, calls: bool, after: str, as_last: Callable[[], str]) -> Ending:
        """`after` leads from the turn's last words to the next message's. `as_last` gives it for a chat ending here."""
        found = list(self._marks.finditer(after))
        key = (setting, calls, *(mark[0] for mark in found))
        if (own := self._own_marks.get(key)) is None:
            own = self._without_prompt(self._marks.findall(as_last()))
            if len(found) <= _REMEMBERED_CHARACTERS and len(self._own_marks) < _REMEMBERED:
                self._own_marks[key] = own
        shared = _shared(own, [mark[0] for mark in found])
        if self.closing_marks and shared and (shared == len(own) or own[shared - 1] in self.closing_marks):
            return Ending(found[shared - 1].end(), own[shared - 1])
        opening = None if self.closing_marks else self._openings[calls]
        if shared < len(found) and (self.closing_marks or opening):
            return Ending(found[shared].end(), None if self.closing_marks else found[shared][0])
        return Ending(len(as_last().rstrip()), opening or self._end_token, missing=True)

    def _without_prompt(self, marks: list[str]) -> list[str]:
        count = len(self._always_prompts)
        return marks[:-count] if 0 < count < len(marks) and marks[-count:] == self._always_prompts else marks


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    """The length of their common start."""
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))
