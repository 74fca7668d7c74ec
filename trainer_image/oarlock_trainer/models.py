"""The model: what it is, checked before anything large is loaded, and then its weights."""

import contextlib
import copy
import functools
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers
from transformers.initialization import no_init_weights
from transformers.integrations import is_deepspeed_zero3_enabled

from oarlock.api.trainer import Model, Trainer
from oarlock_agent import client
from oarlock_trainer import devices, hub, tokenizer, zero3
from oarlock_trainer.errors import InvalidConfig, blamed_on

# Keys that a model's config accepts without having them by default.
_EXTRA_KEYS = {"attn_implementation", "decoder_start_token_id", "rope_theta", "rope_scaling", "tie_word_embeddings"}
_DIGEST_SAMPLES = 128
_DIGEST_SAMPLE_BYTES = 4096


class Blueprint:
    """A model's files, config and tokenizer. Rank 0 makes it and sends it to the others, who need no tokenizer."""

    def __init__(self, spec: Trainer, caches: Path) -> None:
        self._spec, model = spec, spec.model
        self.folder = self._tokenizer_folder = None
        if model.name_or_path:
            self.folder = _fetched(model, caches)
            self._tokenizer_folder = self.folder
        if model.tokenizer:
            self._tokenizer_folder = hub.fetch("trainer.model.tokenizer", model.tokenizer, "main", caches, False)
        self.tokenizer_identity = tokenizer.identity(self._tokenizer_folder)
        with blamed_on("trainer.model.config", Exception):
            self.config = self._pretrained_config(self.folder) if self.folder else self._new_config()
        self._check()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "tokenizer"}

    @functools.cached_property
    def tokenizer(self) -> Any:
        """Loaded on first use, which a restart puts off until the export."""
        loaded = tokenizer.load(self._tokenizer_folder)
        if (needed := max(loaded.get_vocab().values()) + 1) > (size := getattr(self, "vocabulary_size", needed)):
            raise InvalidConfig(f"trainer.model: the tokenizer has {needed} tokens, and the model only {size}")
        return loaded

    @property
    def vocabulary_size(self) -> int:
        return int(self.config.get_text_config().vocab_size)

    @property
    def pad_id(self) -> int:
        """Padding carries no loss and is never attended to, so any token will do."""
        pad = getattr(self.config, "pad_token_id", None)
        return pad if isinstance(pad, int) and 0 <= pad < self.vocabulary_size else 0

    @property
    def decoder_start_id(self) -> int | None:
        if self._spec.task == "CausalLM":
            return None
        start = getattr(self.config, "decoder_start_token_id", None)
        return self.pad_id if start is None else int(start)

    def _pretrained_config(self, folder: Path) -> Any:
        if not (folder / "config.json").is_file():
            raise InvalidConfig(f"trainer.model.nameOrPath: {folder} has no config.json, so it is not a model's folder")
        stored = json.loads((folder / "config.json").read_text(encoding="utf-8-sig"))
        return _config(stored, self._spec.model.config)

    def _new_config(self) -> Any:
        given = dict(self._spec.model.config)
        if "model_type" not in given:
            raise InvalidConfig("trainer.model.config needs model_type, such as llama, gpt2 or t5")
        words = self.tokenizer
        base = {"vocab_size": len(words), "bos_token_id": words.bos_token_id, "eos_token_id": words.eos_token_id}
        base |= {"model_type": given.pop("model_type"), "pad_token_id": words.pad_token_id}
        if self._spec.task == "Seq2Seq":
            base["decoder_start_token_id"] = words.eos_token_id if words.pad_token_id is None else words.pad_token_id
        config = _config(base, given)
        if config.get_text_config().vocab_size < len(words):
            raise InvalidConfig(f"trainer.model.config: vocab_size must be at least the tokenizer's {len(words)}")
        return config

    def _check(self) -> None:
        spec, config = self._spec, self.config
        needed = "Seq2Seq" if config.is_encoder_decoder else "CausalLM"
        if spec.task != needed:
            raise InvalidConfig(f"trainer.task: a {config.model_type} model needs task {needed}")
        causal = spec.task == "CausalLM"
        known = (
            transformers.MODEL_FOR_CAUSAL_LM_MAPPING if causal else transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
        )
        # An encoder such as BERT loads as a causal model too, and would then read the very tokens it is to predict.
        sees_ahead = causal and type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
        if type(config) not in known or (sees_ahead and not getattr(config, "is_decoder", False)):
            raise InvalidConfig(f"trainer.model: {config.model_type} is not a model that generates text")
        positions = getattr(config.get_text_config(), "max_position_embeddings", None)
        if isinstance(positions, int) and 0 < positions < spec.data.sequence_length:
            raise InvalidConfig(
                f"trainer.data.sequenceLength is {spec.data.sequence_length}, and the model has {positions} positions"
            )

    def build(self, device: torch.device, precision: str, with_weights: bool) -> Any:
        """The model to train. Without weights it is left uninitialised, for a checkpoint to fill."""
        devices.seed(device, self._spec.seed)
        dtype = devices.DTYPES[precision]
        if self.folder and (with_weights or self._ties_are_in_doubt(self.folder)):
            model = self._pretrained(dtype)
        else:
            split = is_deepspeed_zero3_enabled()
            with contextlib.nullcontext() if split else device:
                model = self.skeleton(dtype)
                # Apart from construction, as under ZeRO-3, so that every stage draws the same weights.
                if with_weights and not split:
                    model.initialize_weights()
                model.tie_weights()
        if self._spec.activation_checkpointing:
            with blamed_on("trainer.activationCheckpointing"):
                # ZeRO-3 frees a weight after its layer, which fails the checks of the other form.
                model.gradient_checkpointing_enable({"use_reentrant": is_deepspeed_zero3_enabled()})
        devices.seed(device, self._spec.seed)
        return self.adapted(model)

    def count_parameters(self) -> tuple[int, int]:
        """All of them, and the trained ones. No memory is taken."""
        with torch.device("meta"):
            model = self.skeleton(torch.float32)
            model.tie_weights()
            parameters = list(self.adapted(model).parameters())
        return sum(p.numel() for p in parameters), sum(p.numel() for p in parameters if p.requires_grad)

    def skeleton(self, dtype: torch.dtype) -> Any:
        with no_init_weights(), blamed_on("trainer.model.config"):
            return self._auto_class.from_config(copy.deepcopy(self.config), dtype=dtype, trust_remote_code=False)

    def adapted(self, model: Any) -> Any:
        if (lora := self._spec.lora) is None:
            return model
        import peft  # Slow to import.

        config = peft.LoraConfig(
            task_type="CAUSAL_LM" if self._spec.task == "CausalLM" else "SEQ_2_SEQ_LM",
            r=lora.rank,
            lora_alpha=lora.alpha,
            target_modules=lora.target_modules or "all-linear",
            fan_in_fan_out=any(isinstance(layer, transformers.Conv1D) for layer in model.modules()),
        )
        layers = [f".{name}" for name, _ in model.named_modules()]
        for target in lora.target_modules:
            if not any(layer.endswith(f".{target}") for layer in layers):
                kinds = (torch.nn.Linear, transformers.Conv1D)
                known = sorted({name.rpartition(".")[2] for name, m in model.named_modules() if isinstance(m, kinds)})
                raise InvalidConfig(f"trainer.lora.targetModules: no layer is named {target}. There are {known}.")
        with blamed_on("trainer.lora"):
            return peft.get_peft_model(model, config, autocast_adapter_dtype=False)

    @property
    def _auto_class(self) -> Any:
        causal = self._spec.task == "CausalLM"
        return transformers.AutoModelForCausalLM if causal else transformers.AutoModelForSeq2SeqLM

    def _pretrained(self, dtype: torch.dtype) -> Any:
        assert self.folder
        self._check_weight_files(self.folder)
        with (
            blamed_on("trainer.model", ValueError, ImportError, safetensors.SafetensorError),
            zero3.loading() if is_deepspeed_zero3_enabled() else contextlib.nullcontext(),
        ):
            model, report = self._auto_class.from_pretrained(
                self.folder,
                config=copy.deepcopy(self.config),
                dtype=dtype,
                trust_remote_code=False,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
            )
        if misfits := sorted(key for key, *_ in report["mismatched_keys"]):
            raise InvalidConfig(f"trainer.model.config does not fit the pretrained weights: {misfits[0]}")
        if missing := sorted(report["missing_keys"]):
            client.event("WeightsMissing", f"{len(missing)} weights start at random, such as {missing[0]}")
        return model

    def _check_weight_files(self, folder: Path) -> None:
        if not _weight_files(folder):
            raise InvalidConfig(f"trainer.model.nameOrPath: {folder} has no weights in safetensors or PyTorch format")
        for index in folder.glob("model.safetensors.index.json"):
            for name in set(json.loads(index.read_bytes())["weight_map"].values()):
                if not (folder / name).is_file():
                    raise InvalidConfig(f"trainer.model.nameOrPath: {folder / name} is missing")

    def _ties_are_in_doubt(self, folder: Path) -> bool:
        """transformers unties an output layer whose stored weights differ, and only loading them tells."""
        if not getattr(self.config, "tie_word_embeddings", False):
            return False
        files = list(folder.glob("*.safetensors"))
        for path in files:
            with safetensors.safe_open(path, "pt") as file:
                if "lm_head.weight" in file.keys():  # noqa: SIM118
                    return True
        return not files


def blocks_of(model: torch.nn.Module) -> Iterator[Any]:
    """The layers that a model repeats."""
    for child in model.children():
        yield from [child] if isinstance(child, transformers.GradientCheckpointingLayer) else blocks_of(child)


def weights_identity(model: Model, caches: Path) -> str:
    """Of the pretrained weights, from samples spread over each file: they are too large to read at each start."""
    digest = hashlib.sha256()
    for path in _weight_files(_fetched(model, caches)):
        with blamed_on("trainer.model.nameOrPath", OSError), path.open("rb", buffering=0) as file:
            size = path.stat().st_size
            digest.update(b"%d:" % size)
            for offset in range(0, size, max(size // _DIGEST_SAMPLES, _DIGEST_SAMPLE_BYTES)):
                file.seek(offset)
                digest.update(file.read(_DIGEST_SAMPLE_BYTES))
    return digest.hexdigest()[:16]


def _fetched(model: Model, caches: Path) -> Path:
    assert model.name_or_path
    return hub.fetch("trainer.model.nameOrPath", model.name_or_path, model.revision, caches, True)


def _weight_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))


def _config(base: dict[str, Any], changes: dict[str, Any]) -> Any:
    kind = changes.get("model_type", base.get("model_type"))
    if kind not in transformers.CONFIG_MAPPING:
        raise InvalidConfig(
            f"trainer.model: transformers {transformers.__version__} has no model_type {kind!r}, "
            "and the trainer runs no code from a model's repository"
        )
    if "quantization_config" in base:
        raise InvalidConfig("trainer.model: a quantised model cannot be trained. Use its full-precision original.")
    config_class = transformers.CONFIG_MAPPING[kind]
    defaults = config_class.from_dict(dict(base))
    if unknown := [key for key in changes if not hasattr(defaults, key) and key not in _EXTRA_KEYS]:
        raise InvalidConfig(f"trainer.model.config: a {kind} model has no setting {unknown[0]}")
    # Under their own names, so that values derived from them, such as a head's size, follow.
    named = {config_class.attribute_map.get(key, key): value for key, value in changes.items()}
    return config_class.from_dict({**base, **named})
