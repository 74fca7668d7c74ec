"""Models and rows for the step benchmarks. Weights are random and tokens come from a seed, so nothing is downloaded."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from oarlock.api.base import Json
from sandbox import harness


def llama(hidden: int, inner: int, layers: int, heads: int, shared: int, vocabulary: int, tied: bool = True) -> Json:
    return {
        "model_type": "llama",
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": shared,
        "vocab_size": vocabulary,
        "max_position_embeddings": 8192,
        "tie_word_embeddings": tied,
    }


@dataclass(frozen=True)
class Workload:
    """Whole epochs are timed, so every contender trains on the same tokens, however it orders them."""

    model: Json
    length: int
    chats: bool
    """Rows of log-normal lengths, about a quarter of `length` on average, whose last fifth has a loss."""
    batch_size: int
    micro_batch_size: int
    steps_per_epoch: int = 2
    warm_up_epochs: int = 1
    timed_epochs: int = 1
    trainer: Json = field(default_factory=dict)
    """More fields of spec.trainer."""

    def rows(self) -> list[Json]:
        draw, count = np.random.default_rng(0), self.batch_size * self.steps_per_epoch
        lengths = np.full(count, self.length)
        if self.chats:
            lengths = draw.lognormal(np.log(self.length / 6), 1, count).clip(10, self.length).astype(int)
        rows = []
        for length in lengths:
            ids, prompt = draw.integers(self.model["vocab_size"], size=length).tolist(), self.chats * (4 * length // 5)
            rows.append({"input_ids": ids, "labels": [-100] * prompt + ids[prompt:]})
        return rows

    @property
    def timed_steps(self) -> range:
        first = self.warm_up_epochs * self.steps_per_epoch + 1
        return range(first, first + self.timed_epochs * self.steps_per_epoch)

    @property
    def timed_tokens(self) -> int:
        return self.timed_epochs * sum(len(row["input_ids"]) for row in self.rows())

    def job(self, folder: Path, gpus: int = 0, **trainer: object) -> Json:
        (data := folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in self.rows()))
        fields = {
            "model": {"config": self.model},
            "data": {"train": str(data), "sequenceLength": self.length},
            "steps": self.timed_steps.stop,
            "globalBatchSize": self.batch_size,
            "microBatchSize": self.micro_batch_size,
            "optimizer": {"learningRate": 1e-5},
            "logging": {"everySteps": self.steps_per_epoch},
        }
        job: Json = harness.job({"everySteps": 10**6}, {"gpusPerNode": gpus}, **fields | self.trainer | trainer)
        return job
