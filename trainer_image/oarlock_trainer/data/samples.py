"""A sample, the special tokens around a text, and the packing of documents into samples of one length."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

Ids = npt.NDArray[Any]

_SHOWN_RUNS = 12
_SHOWN_TOKENS = 120


class Sample(NamedTuple):
    """For Seq2Seq, the tokens that are not learned are the source, and the others the target."""

    ids: Ids
    learned: npt.NDArray[np.bool_]
    document_starts: Sequence[int] = ()
    """Where in it a document starts that must not attend to what comes before. Never at 0."""

    @property
    def document_lengths(self) -> npt.NDArray[np.int64]:
        return np.diff([0, *self.document_starts, len(self.ids)])

    def shown(self, tokenizer: Any) -> str:
        """On one line, with what is learned in ⟦ ⟧, and without the middle of what is long."""

        def text(ids: Ids) -> str:
            if len(ids) > _SHOWN_TOKENS:
                return f"{text(ids[: _SHOWN_TOKENS // 2])} … {text(ids[-_SHOWN_TOKENS // 2 :])}"
            decoded = tokenizer.decode(ids, clean_up_tokenization_spaces=False)
            return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in decoded)

        cuts = np.flatnonzero(np.diff(self.learned)) + 1
        runs = list(zip(np.split(self.ids, cuts), np.split(self.learned, cuts), strict=True))
        parts = [f"⟦{text(ids)}⟧" if learned[0] else text(ids) for ids, learned in runs[:_SHOWN_RUNS]]
        return "".join(parts) + (" …" if len(runs) > _SHOWN_RUNS else "")


class Frame(NamedTuple):
    """The special tokens around a text. Those that the user has typed are not added again."""

    opening: list[int]
    closing: list[int]

    @classmethod
    def of(cls, tokenizer: Any, side: str) -> "Frame":
        """`side` is text or text_target: a translation model marks each with its language."""
        plain, dressed = (tokenizer(**{side: "a"}, add_special_tokens=add)["input_ids"] for add in (False, True))
        closing = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
        return cls(dressed[: dressed.index(plain[0])] if plain else [], closing)

    def before(self, ids: Ids) -> list[int]:
        return [] if ids[: len(self.opening)].tolist() == self.opening else self.opening

    def after(self, ids: Ids) -> list[int]:
        return [] if ids[-1:].tolist() == self.closing else self.closing

    def around(self, ids: Ids) -> Ids:
        return np.concatenate([self.before(ids), ids, self.after(ids)]).astype(np.int64)


class Packer:
    """Takes documents in any parts."""

    def __init__(self, length: int, frame: Frame, isolates: bool) -> None:
        self._length, self._frame, self._isolates = length, frame, isolates
        self._held: list[int] = []
        self._starts: list[int] = []
        self._last_part: Ids | None = None

    def add(self, ids: Ids) -> Iterator[Sample]:
        if not len(ids):
            return
        if self._last_part is None:
            self._starts += [len(self._held)] if self._isolates else []
            self._held += self._frame.before(ids)
        self._held += ids.tolist()
        self._last_part = ids
        yield from self._whole_samples()

    def end_document(self) -> Iterator[Sample]:
        if self._last_part is not None:
            self._held += self._frame.after(self._last_part)
            self._last_part = None
        return self._whole_samples()

    def rest(self) -> Iterator[Sample]:
        return self._sample(self._held)

    def _whole_samples(self) -> Iterator[Sample]:
        whole = len(self._held) - len(self._held) % self._length
        for at in range(0, whole, self._length):
            yield from self._sample(self._held[at : at + self._length])
            self._starts = []  # What was left over is shorter than a sample, so all starts lie in the first.
        del self._held[:whole]

    def _sample(self, ids: list[int]) -> Iterator[Sample]:
        inner = sorted({start for start in self._starts if 0 < start < len(ids)})
        learned = np.arange(len(ids)) > 0
        learned[inner] = False
        if learned.any():
            yield Sample(np.array(ids, np.int32), learned, inner)
