"""LayerDrop, as in BART and OPT, without the ranks running different layers, which would break their collectives.

Every layer runs, and a dropped one's output is put aside for its input. The model learns the same, and no faster.
"""

import functools
from typing import Any

import torch


def keep_ranks_in_step(model: torch.nn.Module) -> None:
    stack: Any
    for stack in model.modules():
        if (probability := getattr(stack, "layerdrop", 0)) and hasattr(stack, "layers"):
            stack.layerdrop = 0.0
            for layer in stack.layers:
                layer.register_forward_hook(functools.partial(_maybe_bypass, probability), with_kwargs=True)


def _maybe_bypass(probability: float, layer: Any, arguments: Any, keywords: Any, output: Any) -> Any:
    if not layer.training:
        return output
    hidden = arguments[0] if arguments else keywords["hidden_states"]
    dropped = torch.rand([], device=hidden.device) < probability
    if isinstance(output, tuple):
        return torch.where(dropped, hidden, output[0]), *output[1:]
    return torch.where(dropped, hidden, output)
