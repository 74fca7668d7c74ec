"""The export's tensors under the names that the source's architecture stores, with what was not trained as it was."""

import copy
from collections.abc import Callable
from typing import Any

import torch
import transformers
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key, revert_weight_conversion
from transformers.initialization import no_init_weights
from transformers.modeling_utils import remove_tied_weights_from_state_dict

from oarlock.formats.errors import InvalidConfig
from oarlock_trainer.model import model_config, weights
from oarlock_trainer.model.blueprint import Blueprint

Tensors = dict[str, torch.Tensor]

# Old checkpoints hold these, which models now compute.
_BUFFERS = (".inv_freq", ".attn.bias", ".attention.bias", ".masked_bias", ".position_ids")


def as_stored(model: Any, blueprint: Blueprint, dtype: torch.dtype, with_values: bool) -> tuple[Any, Tensors]:
    """A model of the source's architecture to save with, and the tensors to save."""
    whole, state = model, model.state_dict()
    if architecture := _larger_architecture(blueprint):
        config = copy.deepcopy(blueprint.config)
        config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = model.config.tie_word_embeddings
        whole = _skeleton(architecture, config, dtype)
        state = {
            theirs + name.removeprefix(ours): tensor
            for ours, theirs in zip(_language_parts(model), _language_parts(whole), strict=True)
            for name, tensor in state.items()
            if name.startswith(ours)
        }
        if type(whole) is not type(model) and len(state) < len(model.state_dict()):
            raise InvalidConfig(f"trainer.model: what is trained has no place in a {type(whole).__name__}")
    parts = _language_parts(whole) if architecture else ("",)
    tensors = revert_weight_conversion(whole, _each_once(whole, state, parts))
    whole._keys_to_ignore_on_save = None  # Such as Marian's positions, which weight decay has changed like any other.
    if blueprint.folder is None:
        return whole, tensors
    # By the source's own config: layers that `model.config` has removed are not to come back.
    source = _skeleton(type(whole), _source_config(whole, blueprint), dtype)
    trained, name_in_model = {name for name in source.state_dict() if name.startswith(parts)}, _renaming(source)
    stored = weights.shapes(blueprint.folder)
    others = {name for name in stored if name_in_model(name) not in trained and not name.endswith(_BUFFERS)}
    return whole, (weights.read(blueprint.folder, others) if with_values else {}) | tensors


def stored_name(model: Any, weight: torch.Tensor, blueprint: Blueprint) -> str | None:
    """Under which the source has a weight of the model, or one that is tied to it."""
    assert blueprint.folder
    names = [
        name.replace(".base_layer", "") for name, p in model.named_parameters(remove_duplicate=False) if p is weight
    ]
    with torch.device("meta"):
        name_in_model = _renaming(blueprint.skeleton(torch.float32))
    found = {name_in_model(name): name for name in weights.shapes(blueprint.folder)}
    return next((found[name] for name in reversed(names) if name in found), None)


def _larger_architecture(blueprint: Blueprint) -> Any:
    """The source's class, if the language model that is trained is only a part of it, beside such as a vision tower."""
    config = blueprint.config
    if blueprint.folder is None or config.is_encoder_decoder or config.get_text_config() is config:
        return None
    named: list[Any] = [getattr(transformers, name, None) for name in config.architectures or ()]
    fitting = [one for one in named if getattr(one, "config_class", None) is type(config) and one.can_generate()]
    return fitting[0] if fitting else transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING.get(type(config), None)


def _source_config(whole: Any, blueprint: Blueprint) -> Any:
    config = model_config.overlaid(blueprint.stored_config, {"model_type": blueprint.config.model_type})
    return config if type(config) is type(whole.config) else config.get_text_config()


def _skeleton(architecture: Any, config: Any, dtype: torch.dtype) -> Any:
    with torch.device("meta"), no_init_weights():
        model = architecture._from_config(config, dtype=dtype)
    model.tie_weights()
    return model


def _language_parts(model: Any) -> tuple[str, ...]:
    """What the names of the decoder's and the output layer's tensors start with."""
    embedding, names = model.get_input_embeddings(), {module: f"{name}." for name, module in model.named_modules()}
    owners = [one for one in names if isinstance(one, transformers.PreTrainedModel) and embedding in one.modules()]
    return names[owners[-1]], names[model.get_output_embeddings()]


def _each_once(whole: Any, state: Tensors, parts: tuple[str, ...]) -> Tensors:
    """Without those that loading will tie to another. Any other that is missing would load as a random one."""
    wanted = [name for name in whole.state_dict() if name.startswith(parts)]
    if not wanted or state.keys() != set(wanted):
        lack = min(set(wanted) - state.keys(), default="its language model")
        raise InvalidConfig(f"trainer.model: the export of a {type(whole).__name__} would lack {lack}")
    kept = dict(remove_tied_weights_from_state_dict(dict(state), whole))
    ties = whole.get_expanded_tied_weights_keys(all_submodels=True)
    reached = {ties.get(name, name) for name in kept}
    return kept | {
        name: state[name].clone() for name in wanted if name not in kept and ties.get(name, name) not in reached
    }


def _renaming(model: Any) -> Callable[[str], str]:
    """From a stored name to the model's, as `from_pretrained` does it."""
    mapping, state = get_model_conversion_mapping(model), model.state_dict()
    renamings = [entry for entry in mapping if isinstance(entry, WeightRenaming)]
    converters = [entry for entry in mapping if isinstance(entry, WeightConverter)]

    def name_in_model(name: str) -> str:
        renamed = str(rename_source_key(name, renamings, converters, model.base_model_prefix, state)[0])
        return renamed if renamed in state else str(rename_source_key(name, [], [], model.base_model_prefix, state)[0])

    return name_in_model
