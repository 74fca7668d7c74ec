"""A rank's share of each batch, as padded tensors that are ready before the step asks for them."""

import collections
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from oarlock_trainer.data.cache import TokenSet
from oarlock_trainer.data.encoding import Sample
from oarlock_trainer.data.order import Ids

T = TypeVar("T")

IGNORED = -100
"""The label of a position without loss."""


class Share(NamedTuple):
    """One of the `ranks` model replicas that split each batch."""

    rank: int
    ranks: int
    micro_batch_size: int

    def micro_batches(self, samples: int) -> int:
        """The same on all ranks, since each one takes part in collectives."""
        return math.ceil(math.ceil(samples / self.ranks) / self.micro_batch_size)


class MicroBatch(NamedTuple):
    inputs: dict[str, torch.Tensor]
    labels: torch.Tensor
    """What the logits at the same position should predict."""

    def to(self, device: torch.device) -> "MicroBatch":
        inputs = {name: tensor.to(device, non_blocking=True) for name, tensor in self.inputs.items()}
        return MicroBatch(inputs, self.labels.to(device, non_blocking=True))


class StepBatch(NamedTuple):
    micro_batches: list[MicroBatch]
    tokens: int
    """Of all ranks, as is `loss_tokens`. The cache knows both, so they need no collective."""
    loss_tokens: int


@dataclass(frozen=True)
class Collator:
    pad_id: int
    decoder_start_id: int | None
    """None for a causal model."""
    longest: int
    gpu: torch.device | None
    """The device to pin memory and align lengths for."""

    def step_batch(self, samples: TokenSet, ids: Ids, share: Share) -> StepBatch:
        lengths, loss_tokens = samples.sizes(ids)
        # Dealt out by length, so that ranks get equal work and a micro-batch needs little padding.
        own = ids[np.argsort(-lengths, kind="stable")][share.rank :: share.ranks]
        size = share.micro_batch_size
        micro_batches = [
            self._collate([samples[int(i)] for i in own[number * size : (number + 1) * size]])
            for number in range(share.micro_batches(len(ids)))
        ]
        return StepBatch(micro_batches, int(lengths.sum()), int(loss_tokens.sum()))

    def _collate(self, samples: list[Sample]) -> MicroBatch:
        if not samples:  # This rank's share has run out: a sample without loss keeps it in step.
            samples = [Sample(np.full(2, self.pad_id), np.zeros(2, bool))]
        if self.decoder_start_id is None:
            # Padding comes last, where causal attention never looks. So no mask is needed, and flash kernels apply.
            labels = self._padded([np.where(s.learned, s.ids, IGNORED)[1:] for s in samples], IGNORED, extra=1)
            return MicroBatch({"input_ids": self._padded([s.ids for s in samples], self.pad_id)}, labels)
        sources, targets = [s.ids[~s.learned] for s in samples], [s.ids[s.learned] for s in samples]
        inputs = {
            "input_ids": self._padded(sources, self.pad_id),
            "attention_mask": self._padded([np.ones(len(source)) for source in sources], 0),
            "decoder_input_ids": self._padded([np.append(self.decoder_start_id, t[:-1]) for t in targets], self.pad_id),
        }
        return MicroBatch(inputs, self._padded(targets, IGNORED))

    def _padded(self, rows: list[np.ndarray], filler: int, extra: int = 0) -> torch.Tensor:
        width = max(1, max(map(len, rows)) + extra)
        if self.gpu:
            width = max(width, min(math.ceil(width / 8) * 8, self.longest))
        table = np.full((len(rows), width), filler, np.int64)
        for line, row in zip(table, rows, strict=True):
            line[: len(row)] = row
        if not self.gpu:
            return torch.from_numpy(table)
        with torch.cuda.device(self.gpu):  # A new thread would otherwise open a context on GPU 0.
            return torch.from_numpy(table).pin_memory()


def prefetched(make: Callable[[int], T], numbers: Iterable[int], workers: int) -> Iterator[T]:
    """`map(make, numbers)`, made ahead by threads."""
    if workers == 0:
        yield from map(make, numbers)
        return
    with ThreadPoolExecutor(workers, "batches") as threads:
        ahead: collections.deque[Future[T]] = collections.deque()
        for number in numbers:
            ahead.append(threads.submit(make, number))
            if len(ahead) > workers:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
