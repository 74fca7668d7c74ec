"""How much arithmetic a model needs, for its share of the GPU's peak."""

from typing import Any, NamedTuple

import torch

from oarlock_trainer.deepspeed_adapter import zero3


class Cost(NamedTuple):
    """The operations of training, without recomputation or padding."""

    per_token: int
    per_loss_token: int
    """The output layer's."""
    per_pair: int
    """Attention's, for each pair of positions in a row, in either order."""

    def of(self, tokens: float, loss_tokens: float, pairs: float) -> float:
        return self.per_token * tokens + self.per_loss_token * loss_tokens + self.per_pair * pairs


def parameters(module: torch.nn.Module, trained: bool) -> int:
    return sum(zero3.shape_of(p).numel() for p in module.parameters() if p.requires_grad == trained)


def cost(model: Any, config: Any) -> Cost | None:
    """None where a token does not pass through every layer's weights."""
    config = config.get_text_config()
    if config.is_encoder_decoder or any("expert" in name for name, _ in model.named_parameters()):
        return None
    head = _products(model.get_output_embeddings())
    heads = getattr(config, "num_attention_heads", 0)
    width = heads * getattr(config, "head_dim", 0) if getattr(config, "head_dim", 0) else heads and config.hidden_size
    return Cost(_products(model) - head, head, 12 * getattr(config, "num_hidden_layers", 0) * width)


def _products(module: torch.nn.Module) -> int:
    """Each weight is a multiply-add going forward, one going back, and one more for its gradient if it is trained."""
    layers = [layer for layer in module.modules() if not isinstance(layer, torch.nn.Embedding)]
    weights = [p for layer in layers for p in layer.parameters(recurse=False)]
    return sum(zero3.shape_of(p).numel() * (6 if p.requires_grad else 4) for p in weights)
