"""A rank's share of each batch, as tensors that are ready before the step asks for them."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from oarlock_trainer.data import dealing
from oarlock_trainer.data.cache import TokenSet
from oarlock_trainer.data.dealing import Share
from oarlock_trainer.data.order import Ids
from oarlock_trainer.data.samples import Sample


class Targets(NamedTuple):
    positions: torch.Tensor
    """Those that have a loss, counted through all rows of the micro-batch."""
    labels: torch.Tensor
    """The token that each should predict."""


class MicroBatch(NamedTuple):
    inputs: dict[str, Any]
    targets: Targets

    def to(self, device: torch.device) -> "MicroBatch":
        def moved(value: Any) -> Any:
            return value.to(device, non_blocking=True) if isinstance(value, torch.Tensor) else value

        return MicroBatch(
            {name: moved(value) for name, value in self.inputs.items()}, Targets(*map(moved, self.targets))
        )


class StepBatch(NamedTuple):
    micro_batches: list[MicroBatch]
    tokens: int
    """Of all ranks, as is `loss_tokens`. The cache knows both, so they need no collective."""
    loss_tokens: int
    own_pairs: int
    """The squared lengths of this rank's rows, or of their documents, which is what attention costs."""


@dataclass(frozen=True)
class Collator:
    pad_id: int
    decoder_start_id: int | None
    """None for a causal model."""
    longest: int
    gpu: torch.device | None
    """The device to pin memory and round widths for."""
    packs: bool = False
    """Whether a micro-batch is one sequence of rows side by side, and not a table of padded ones."""

    def step_batch(self, samples: TokenSet, ids: Ids, share: Share) -> StepBatch:
        lengths, loss_tokens = samples.sizes(ids)
        deal = dealing.for_packing if self.packs else dealing.for_padding
        own = [[samples[int(ids[index])] for index in indices] for indices in deal(lengths, share)]
        pairs = sum(int(np.square(sample.document_lengths).sum()) for some in own for sample in some)
        return StepBatch([self.micro_batch(some) for some in own], int(lengths.sum()), int(loss_tokens.sum()), pairs)

    def micro_batch(self, samples: list[Sample]) -> MicroBatch:
        if not samples:  # This rank's share has run out: a sample without loss keeps it in step.
            samples = [Sample(np.full(2, self.pad_id), np.zeros(2, bool))]
        if self.decoder_start_id is not None:
            return self._sources_and_targets(samples, self.decoder_start_id)
        if self.packs:
            return self._packed(samples)
        # Padding comes last, where causal attention never looks. So no mask is needed, and flash kernels apply.
        ids, learned = (
            self._padded([s.ids for s in samples], self.pad_id),
            self._padded([s.learned for s in samples], 0),
        )
        return MicroBatch({"input_ids": self._tensor(ids)}, self._next_tokens(ids.ravel(), learned.ravel()))

    def _packed(self, samples: list[Sample]) -> MicroBatch:
        ids, lengths = np.concatenate([s.ids for s in samples]), np.concatenate([s.document_lengths for s in samples])
        starts = np.append(0, lengths.cumsum())
        inputs = {
            "input_ids": self._tensor(ids[None]),
            "position_ids": self._tensor((np.arange(len(ids)) - np.repeat(starts[:-1], lengths))[None]),
            # Without one, transformers looks for the rows' starts itself, and waits for the GPU to tell it.
            "attention_mask": self._tensor(np.ones((1, len(ids))), np.bool_),
            "cu_seq_lens_q": self._tensor(starts, np.int32),
            "max_length_q": max(2, int(lengths.max())),  # A compiler would make a graph of its own for 1.
        }
        return MicroBatch(inputs, self._next_tokens(ids, np.concatenate([s.learned for s in samples])))

    def _next_tokens(self, ids: np.ndarray, learned: np.ndarray) -> Targets:
        """The first token of a row or of an isolated document is never learned, so no target crosses into one."""
        at = np.flatnonzero(learned)
        return Targets(self._tensor(at - 1), self._tensor(ids[at]))

    def _sources_and_targets(self, samples: list[Sample], start_id: int) -> MicroBatch:
        sources, targets = [s.ids[~s.learned] for s in samples], [s.ids[s.learned] for s in samples]
        inputs = {
            "input_ids": self._padded(sources, self.pad_id),
            "attention_mask": self._padded([np.ones(len(source)) for source in sources], 0),
            "decoder_input_ids": self._padded([np.append(start_id, t[:-1]) for t in targets], self.pad_id),
        }
        labels = self._padded(targets, -1).ravel()
        at = np.flatnonzero(labels >= 0)
        tensors = {name: self._tensor(table) for name, table in inputs.items()}
        return MicroBatch(tensors, Targets(self._tensor(at), self._tensor(labels[at])))

    def _padded(self, rows: list[np.ndarray], filler: int) -> np.ndarray:
        width = max(1, *map(len, rows))
        if self.gpu:
            width = max(width, min(rounded_width(width), self.longest))
        table = np.full((len(rows), width), filler, np.int64)
        for line, row in zip(table, rows, strict=True):
            line[: len(row)] = row
        return table

    def _tensor(self, values: np.ndarray, dtype: type = np.int64) -> torch.Tensor:
        tensor = torch.from_numpy(values.astype(dtype, copy=False))
        if not self.gpu:
            return tensor
        with torch.cuda.device(self.gpu):  # A new thread would otherwise open a context on GPU 0.
            return tensor.pin_memory()


def rounded_width(width: int) -> int:
    """Eight widths for each doubling, since kernels and the allocator prepare for each shape that they meet."""
    step = max(8, 2 ** (width.bit_length() - 4))
    return math.ceil(width / step) * step
