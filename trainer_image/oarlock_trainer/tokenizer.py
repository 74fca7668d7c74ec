"""The tokenizer: a pretrained one, or one of plain bytes for a model that starts from nothing."""

import hashlib
from pathlib import Path
from typing import Any

import tokenizers
import transformers

from oarlock_trainer.errors import InvalidConfig, blamed_on

_FILES = ("tokenizer*", "vocab*", "merges.txt", "*.model", "*.tiktoken", "*.jinja", "*_tokens*.json")


def load(folder: Path | None) -> Any:
    if folder is None:
        return _byte_level()
    if not _files(folder):
        raise InvalidConfig(f"trainer.model: {folder} holds no tokenizer. Name one in model.tokenizer.")
    with blamed_on("trainer.model.tokenizer", Exception):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    if not tokenizer.is_fast:
        raise InvalidConfig(f"trainer.model.tokenizer: {type(tokenizer).__name__} has no fast form (tokenizer.json)")
    return tokenizer


def identity(folder: Path | None) -> str:
    if folder is None:
        return "bytes"
    return hashlib.sha256(b"".join(path.read_bytes() for path in _files(folder))).hexdigest()[:16]


def _files(folder: Path) -> list[Path]:
    return sorted({path for pattern in _FILES for path in folder.glob(pattern) if path.is_file()})


def _byte_level() -> Any:
    """A token's id is its byte's value."""
    # ByteLevel spells printable bytes as themselves, and the others as the characters from 256 on, in order.
    alphabet = set(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    stand_ins = iter(sorted(character for character in alphabet if ord(character) > 255))
    vocabulary = {chr(byte) if chr(byte) in alphabet else next(stand_ins): byte for byte in range(256)}
    core = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges=[]))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    core.add_special_tokens(["<|end|>", "<|pad|>"])
    # Unless it is saved as absent, a family's own class, such as Qwen2's, adds an unknown token on loading.
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|end|>", pad_token="<|pad|>", unk_token=None
    )
