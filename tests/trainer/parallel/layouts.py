"""Layouts, and tiny pretrained models of every family that can be split."""

import functools
from typing import NamedTuple

import pytest
import torch

from sandbox import harness
from tests.trainer import reference
from tests.trainer.specimens import ROWS, final_weights, save_model, write_rows

# Two ranks cannot share 45 evenly, nor four the vocabulary of 258.
_LLAMA = {**harness.LLAMA, "intermediate_size": 45, "num_hidden_layers": 4}
_GROUPED = {**_LLAMA, "num_key_value_heads": 2}
_GPT2 = {**harness.GPT2, "n_layer": 4, "scale_attn_by_inverse_layer_idx": True}
CONFIGS = {
    "llama": _LLAMA,
    "tied-llama": {**_GROUPED, "tie_word_embeddings": True},
    "biased-llama": {**_LLAMA, "attention_bias": True, "mlp_bias": True},
    "mistral": {**_GROUPED, "model_type": "mistral", "sliding_window": 8},
    "qwen2": {
        **_GROUPED,
        "model_type": "qwen2",
        "use_sliding_window": True,
        "sliding_window": 8,
        "max_window_layers": 3,
    },
    "tied-qwen3": {**_GROUPED, "model_type": "qwen3", "head_dim": 16, "tie_word_embeddings": True},
    "tied-gpt2": _GPT2,
    "gpt2": {**_GPT2, "tie_word_embeddings": False},
}
STEPS = 4
BATCH_SIZE = 13  # Leaves the last micro-batch short, and on two replicas one of them empty.
CLIP = 0.25
RATES = {"SGD": 0.5, "AdamW": 1e-3}
# With an eps of 1e-8, AdamW blows up the rounding of a gradient near 0: plain fp32 is then 1e-5 away from fp64.
OPTIONS = {"SGD": {}, "AdamW": {"eps": 1e-5}}
QUICK, CI, SLOW = [], [pytest.mark.slow, pytest.mark.ci], [pytest.mark.slow]


class Layout(NamedTuple):
    pipeline: int = 1
    tensor: int = 1
    data: int = 1
    stage: int = 1

    def __str__(self):
        sizes = [f"{name}{size}" for name, size in zip(self._fields[:3], self[:3], strict=True) if size > 1]
        return "-".join([*sizes, f"zero{self.stage}"])

    @property
    def ranks(self):
        return self.pipeline * self.tensor * self.data

    def train(self, job, root, **options):
        trainer = job["trainer"]
        trainer = trainer | {
            "parallel": {"pipeline": self.pipeline, "tensor": self.tensor},
            "zero": {**trainer.get("zero", {}), "stage": self.stage},
        }
        return harness.train(job | {"trainer": trainer}, root, self.ranks, **options)


class Models:
    def __init__(self, folder):
        self._folder = folder
        self.data = write_rows(folder / "rows.jsonl", ROWS)
        self.expected = functools.cache(self._expected)

    def folder(self, name):
        folder = self._folder / name
        if not folder.exists():
            model = reference.load(save_model(folder, CONFIGS[name]))
            # A new model's biases are all 0 and its norms all 1, which would hide a part in the wrong place.
            for parameter in model.parameters():
                parameter.data += 0.03 * torch.randn_like(parameter)
            model.save_pretrained(folder)
        return folder

    def job(self, name, /, optimizer="SGD", checkpoint=None, **trainer):
        """On rows of very different lengths, whose prompts carry no loss."""
        fields = {
            # In a Qwen2's folder, transformers would read the byte tokenizer as Qwen2's own.
            "model": {"nameOrPath": str(self.folder(name)), "tokenizer": str(self.folder("llama"))},
            "data": {"train": self.data, "eval": self.data, "sequenceLength": 64, "shuffle": False},
            "steps": STEPS,
            "globalBatchSize": BATCH_SIZE,
            "optimizer": {"name": optimizer, "learningRate": RATES[optimizer], "clipNorm": CLIP},
            "logging": {"weightNorm": True},
            "microBatchSize": 3,
            "deepspeed": {
                "optimizer": {"type": optimizer, "params": OPTIONS[optimizer]},
                # By default ZeRO-3 would keep tensors as small as these whole.
                "zero_optimization": {"stage3_param_persistence_threshold": 0},
            },
        }
        return harness.job(checkpoint, **fields | trainer)

    def _expected(self, name, optimizer="SGD", steps=STEPS, skip=()):
        """What plain PyTorch makes of the unsplit model, with its `eval_loss` and `eval_accuracy` at the end."""
        model, rates = reference.load(self.folder(name)), [RATES[optimizer]] * steps
        options = {"optimizer": optimizer, "clip": CLIP, "skip": skip, **OPTIONS[optimizer]}
        outcome = reference.train(model, ROWS, batch_size=BATCH_SIZE, rates=rates, **options)
        with torch.no_grad():
            logits, targets = map(torch.cat, zip(*(reference.predictions(model, row) for row in ROWS), strict=True))
        outcome.eval_loss = torch.nn.functional.cross_entropy(logits, targets).item()
        outcome.eval_accuracy = (logits.argmax(-1) == targets).float().mean().item()
        return outcome

    def relative_error(self, run, name, expected):
        """Of how far the weights have moved, for runs in 16 bits."""
        start, dtype = dict(reference.load(self.folder(name)).named_parameters()), run.weights().popitem()[1].dtype
        ours = torch.cat([(weight - start[key].to(dtype)).flatten() for key, weight in final_weights(run).items()])
        theirs = torch.cat([(weight - start[key]).flatten() for key, weight in expected.weights.items()])
        return ((ours - theirs).norm() / theirs.norm()).item()


def names(value):
    """For `ids`."""
    return str(value) or "plain"
