"""The trained model as a Hugging Face folder."""

import collections
import contextlib
from pathlib import Path

import torch
import transformers
from transformers.integrations import unset_hf_deepspeed_config

from oarlock.api.trainer import Trainer
from oarlock_trainer.models import Blueprint


def write(
    folder: Path, state: dict[str, torch.Tensor], spec: Trainer, blueprint: Blueprint, dtype: torch.dtype
) -> None:
    """`state` is the whole model's. With LoRA, `folder` gets the merged model and `adapter/` in it the adapter."""
    unset_hf_deepspeed_config()  # Or ZeRO-3 would split this copy too.
    with torch.device("meta"):
        base = blueprint.skeleton(dtype)
        model = blueprint.adapted(base)
    model.load_state_dict(state, assign=True)
    _untie_adapted_layers(base)
    if blueprint.folder:
        with contextlib.suppress(OSError, ValueError):  # It is optional, and some that are published are invalid.
            generation = transformers.GenerationConfig.from_pretrained(blueprint.folder)
            generation.validate(strict=True)
            base.generation_config = generation
    if base.get_output_embeddings().weight.data_ptr() != base.get_input_embeddings().weight.data_ptr():
        base.config.tie_word_embeddings = False
    if spec.lora:
        adapter = model.peft_config["default"]
        adapter.base_model_name_or_path = spec.model.name_or_path
        adapter.revision = spec.model.revision if "revision" in spec.model.model_fields_set else None
        model.save_pretrained(folder / "adapter", save_embedding_layers=False)
        model = model.merge_and_unload()
    model.save_pretrained(folder)
    blueprint.tokenizer.save_pretrained(folder)
    # safetensors makes its files private, and the model is for others to read.
    for path in folder.rglob("*.safetensors"):
        path.chmod((folder / "config.json").stat().st_mode)


def _untie_adapted_layers(model: torch.nn.Module) -> None:
    """An adapter acts on one use of a tied weight, and merging it in place would change them all."""
    uses = collections.Counter(weight.data_ptr() for _, weight in model.named_parameters(remove_duplicate=False))
    for name, layer in model.named_modules():
        if name.endswith(".base_layer") and uses[layer.weight.data_ptr()] > 1:
            layer.weight = torch.nn.Parameter(layer.weight.detach().clone(), requires_grad=False)
