"""Loss and accuracy on the evaluation set. Each sample counts once, at any number of ranks."""

import math
import time
from collections.abc import Iterator

import numpy as np
import torch

from oarlock.api.trainer import Trainer
from oarlock.formats.ahead import prefetched
from oarlock_agent import client
from oarlock_trainer.data.batches import Collator, MicroBatch
from oarlock_trainer.data.cache import TokenSet
from oarlock_trainer.data.dealing import Share
from oarlock_trainer.engines.engine import Engine
from oarlock_trainer.engines.loss import Loss
from oarlock_trainer.runtime.group import Group

_MICRO_BATCHES_SORTED_TOGETHER = 16


class Evaluator:
    def __init__(self, spec: Trainer, samples: TokenSet, group: Group) -> None:
        self._spec, self._samples, self._group = spec, samples, group
        self.count = min(len(samples), spec.evaluation.samples or len(samples))

    def due(self, step: int, is_last: bool) -> bool:
        every = self._spec.evaluation.every_steps
        return is_last or (every is not None and step % every == 0)

    def run(self, engine: Engine, collator: Collator, loss: Loss) -> dict[str, float]:
        """Collective. A token range that the set has no token of is left out."""
        began, ranges = time.perf_counter(), self._spec.evaluation.token_ranges
        totals = torch.zeros(3 + 2 * len(ranges), dtype=torch.float64, device=self._group.device)
        for labels, losses, predicted in engine.predict(self._batches(collator, engine.share), loss.scores):
            right, parts = predicted == labels, [losses]
            for counted in (labels >= 0, *((labels >= low) & (labels < high) for low, high in ranges.values())):
                parts += [counted, counted & right]
            totals += torch.stack([part.sum(dtype=torch.float64) for part in parts])
        loss_sum, tokens, correct, *by_range = self._group.sum(totals.tolist())
        mean = loss_sum / tokens
        results = {"eval_loss": mean, "eval_perplexity": math.exp(min(mean, 700)), "eval_accuracy": correct / tokens}
        for name, count, hits in zip(ranges, by_range[::2], by_range[1::2], strict=True):
            if count:
                results[f"eval_accuracy/{name}"] = hits / count
        seconds = time.perf_counter() - began
        return {**results, "eval_samples": self.count, "eval_tokens": int(tokens), "eval_seconds": seconds}

    def _batches(self, collator: Collator, share: Share) -> Iterator[MicroBatch]:
        size = share.ranks * share.micro_batch_size * _MICRO_BATCHES_SORTED_TOGETHER

        def make(first: int) -> tuple[int, list[MicroBatch]]:
            ids = np.arange(first, min(first + size, self.count))
            return first, collator.step_batch(self._samples, ids, share).micro_batches

        for first, micro_batches in prefetched(make, range(0, self.count, size), self._spec.data.workers):
            for micro_batch in micro_batches:
                client.heartbeat(f"Evaluating: {first:,} of {self.count:,} samples")
                yield micro_batch
        client.heartbeat()
