"""How much arithmetic a model needs, for its share of the GPU's peak."""

from typing import Any

import torch


def parameters(module: torch.nn.Module, trained: bool) -> int:
    return sum(getattr(p, "ds_numel", p.numel()) for p in module.parameters() if p.requires_grad == trained)


def per_token(model: torch.nn.Module, config: Any, sequence_length: int) -> float | None:
    """For a training step, without recomputation. None where a token does not pass through every layer's weights."""
    config = config.get_text_config()
    if config.is_encoder_decoder or any("expert" in name for name, _ in model.named_parameters()):
        return None
    # Each weight is a multiply-add going forward, one going back, and one more for its gradient if it is trained.
    layers = [module for module in model.modules() if not isinstance(module, torch.nn.Embedding)]
    weights = [p for layer in layers for p in layer.parameters(recurse=False)]
    products = sum(getattr(p, "ds_numel", p.numel()) * (6 if p.requires_grad else 4) for p in weights)
    attention = 12 * getattr(config, "num_hidden_layers", 0) * getattr(config, "hidden_size", 0) * sequence_length
    return float(products + attention)
