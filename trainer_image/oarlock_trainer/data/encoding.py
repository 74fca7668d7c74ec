"""Rows become samples: token ids, and which of them the model is to learn."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from oarlock.api.trainer import Trainer
from oarlock_trainer.data.chat import Renderer, Span
from oarlock_trainer.data.rows import Chat, Pair, Row, Text, Tokens
from oarlock_trainer.errors import InvalidData

# Enough for the tokenizer to use every core, and little enough to keep memory flat.
_CHARACTERS_AT_ONCE = 1 << 17


class Sample(NamedTuple):
    """For Seq2Seq, the tokens that are not learned are the source, and the others the target."""

    ids: npt.NDArray[Any]
    learned: npt.NDArray[np.bool_]
    document_starts: Sequence[int] = ()
    """Where in it a document starts that must not attend to what comes before. Never at 0."""

    @property
    def document_lengths(self) -> npt.NDArray[np.int64]:
        return np.diff([0, *self.document_starts, len(self.ids)])


@dataclass
class Tally:
    rows: int = 0
    samples: int = 0
    tokens: int = 0
    truncated_rows: int = 0
    dropped_rows: int = 0
    """Those that had nothing to learn within the length limit."""


class _Prepared(NamedTuple):
    row: Row
    texts: list[str]
    spans: list[Span]


class Encoder:
    def __init__(self, spec: Trainer, tokenizer: Any, vocabulary_size: int, tally: Tally) -> None:
        self._length, self._target_length = spec.data.sequence_length, spec.data.target_length
        self._causal = spec.task == "CausalLM"
        self._tokenizer, self._vocabulary_size, self._tally = tokenizer, vocabulary_size, tally
        self._renderer = Renderer(tokenizer)
        plain, dressed = (tokenizer("a", add_special_tokens=special)["input_ids"] for special in (False, True))
        self._opening: list[int] = dressed[: dressed.index(plain[0])] if plain else []
        self._closing: list[int] = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
        self._isolates = spec.data.isolate_documents
        self._unpacked: list[int] = []
        self._unpacked_starts: list[int] = []

    def samples(self, rows: Iterable[Row]) -> Iterator[Sample]:
        waiting, size = [], 0
        for row in rows:
            waiting.append(prepared := self._prepare(row))
            size += 100 + (len(row.ids) if isinstance(row, Tokens) else sum(map(len, prepared.texts)))
            if size >= _CHARACTERS_AT_ONCE:
                yield from self._encode(waiting)
                waiting, size = [], 0
        yield from self._encode(waiting)
        yield from self._block(self._unpacked, self._unpacked_starts)

    def _prepare(self, row: Row) -> _Prepared:
        if isinstance(row, Tokens):
            return _Prepared(row, [], [])
        if not self._causal:
            if not isinstance(row, Pair):
                raise InvalidData(f"{row.where}: task Seq2Seq needs prompt and completion, or input_ids and labels")
            return _Prepared(row, [row.prompt, row.completion], [])
        if isinstance(row, Text):
            return _Prepared(row, [row.text], [])
        if isinstance(row, Chat):
            text, spans = self._renderer.render(row)
            return _Prepared(row, [text], spans)
        # As one text, because a tokenizer treats the start of a text differently from its middle.
        return _Prepared(row, [row.prompt + row.completion], [(len(row.prompt), len(row.prompt + row.completion))])

    def _encode(self, batch: list[_Prepared]) -> Iterator[Sample]:
        texts = [text for prepared in batch for text in prepared.texts]
        encodings = iter(self._tokenizer(texts, add_special_tokens=False, verbose=False).encodings if texts else [])
        for row, _, spans in batch:
            self._tally.rows += not isinstance(row, Text) or row.ends
            if isinstance(row, Text):
                yield from self._pack(row, next(encodings).ids)
            elif isinstance(row, Tokens):
                yield from self._ready(row)
            elif not self._causal:
                source, target = ([*self._opening, *next(encodings).ids, *self._closing] for _ in range(2))
                yield from self._source_and_target(source, target, self._closing)
            else:
                encoding = next(encodings)
                starts, ends = np.array(encoding.offsets, np.int64).reshape(-1, 2).T
                learned = np.zeros(len(starts), bool)
                for start, end in spans:
                    learned |= (ends > start) & (starts < end)
                before, after = (self._opening, self._closing) if isinstance(row, Pair) else ([], [])
                flags = np.concatenate([np.zeros(len(before), bool), learned, np.ones(len(after), bool)])
                yield from self._truncated([*before, *encoding.ids, *after], flags)

    def _pack(self, row: Text, ids: list[int]) -> Iterator[Sample]:
        if not row.text.strip():
            return
        starts = [*self._unpacked_starts, *([len(self._unpacked)] if row.starts and self._isolates else [])]
        tokens = [*self._unpacked, *(self._opening if row.starts else []), *ids, *(self._closing if row.ends else [])]
        whole = len(tokens) - len(tokens) % self._length
        for at in range(0, whole, self._length):
            yield from self._block(tokens[at : at + self._length], starts)
            starts = []  # What was left over is shorter than a block, so all starts lie in the first.
        self._unpacked, self._unpacked_starts = tokens[whole:], starts

    def _block(self, ids: list[int], starts: list[int]) -> Iterator[Sample]:
        inner = sorted({start for start in starts if 0 < start < len(ids)})
        learned = np.arange(len(ids)) > 0
        learned[inner] = False
        if learned.any():
            yield Sample(np.array(ids, np.int32), learned, inner)

    def _ready(self, row: Tokens) -> Iterator[Sample]:
        labels = [label for label in row.labels or [] if label != -100]
        if wrong := [token for token in (*row.ids, *labels) if not 0 <= token < self._vocabulary_size]:
            raise InvalidData(f"{row.where}: token {wrong[0]} is outside the model's {self._vocabulary_size} tokens")
        if not self._causal:
            if not labels or not row.ids:
                raise InvalidData(f"{row.where}: task Seq2Seq needs labels beside input_ids")
            return self._source_and_target(row.ids, labels, [])
        ids = np.array(row.ids)
        given = ids if row.labels is None else np.array(row.labels)
        if len(given) != len(ids) or ((given != ids) & (given != -100)).any():
            raise InvalidData(f"{row.where}: labels must repeat input_ids, unshifted, with -100 where there is no loss")
        return self._truncated(row.ids, given != -100)

    def _truncated(self, ids: list[int], learned: npt.NDArray[np.bool_]) -> Iterator[Sample]:
        self._tally.truncated_rows += len(ids) > self._length
        learned = learned[: self._length]
        learned[:1] = False  # Nothing comes before the first token to predict it from.
        if learned.any():
            yield Sample(np.array(ids[: self._length], np.int32), learned)
        else:
            self._tally.dropped_rows += 1

    def _source_and_target(self, source: list[int], target: list[int], closing: list[int]) -> Iterator[Sample]:
        self._tally.truncated_rows += len(source) > self._length or len(target) > self._target_length
        if len(source) > self._length:
            source = [*source[: self._length - len(closing)], *closing]
        # A cut target gets no end token, which would teach the model to stop in mid-sentence.
        ids = np.array([*source, *target[: self._target_length]], np.int32)
        yield Sample(ids, np.arange(len(ids)) >= len(source))
