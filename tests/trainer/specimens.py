"""Tiny pretrained models and a data set, and jobs that train the one on the other."""

import json
import random

import torch
import transformers

from oarlock_trainer.model import tokenizer
from sandbox import harness
from tests.trainer import reference

CONFIGS = {
    "llama": harness.LLAMA,
    "tied-llama": {**harness.LLAMA, "tie_word_embeddings": True, "num_key_value_heads": 2},
    "gpt2": harness.GPT2,
    "t5": {**harness.T5, "decoder_start_token_id": 257},
}


def _rows():
    """Completions of 1 to 40 tokens, so that a mean of means is far from the mean. 23 is a multiple of nothing."""
    draw = random.Random(1)

    def letters(count):
        return "".join(draw.choices("abcdefg 0123", k=count - 1)) + "z"

    return [
        {"prompt": letters(draw.randint(1, 20)), "completion": letters(draw.choice([1, 2, 5, 40]))} for _ in range(23)
    ]


ROWS = _rows()


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def save_model(folder, config, dtype=torch.float32):
    config = transformers.AutoConfig.for_model(
        **config, vocab_size=258, bos_token_id=None, eos_token_id=256, pad_token_id=257
    )
    auto = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    torch.manual_seed(3)
    auto.from_config(config, dtype=dtype).save_pretrained(folder)
    tokenizer.load(None).save_pretrained(folder)
    return folder


class Specimens:
    def __init__(self, folder):
        self._folder = folder
        self.data = write_rows(folder / "rows.jsonl", ROWS)

    def folder(self, name):
        folder = self._folder / name
        return folder if folder.exists() else save_model(folder, CONFIGS[name])

    def model(self, name):
        return reference.load(self.folder(name))

    def weights(self, name):
        return dict(self.model(name).named_parameters())

    def job(self, name, data=None, **trainer):
        return harness.job(
            task="Seq2Seq" if name == "t5" else "CausalLM",
            model={"nameOrPath": str(self.folder(name))},
            data={"train": self.data, "sequenceLength": 64, "shuffle": False, **(data or {})},
            **trainer,
        )


def final_weights(run):
    """As a user gets them, under the names of the model's parameters."""
    return {name: parameter.detach() for name, parameter in reference.load(run.root / "final").named_parameters()}
