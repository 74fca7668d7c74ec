"""The fast operations against plain PyTorch, forwards and backwards, on this device. They involve no other rank."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from oarlock_trainer.step import attention
from oarlock_trainer.step.comparison import require_close, tolerance
from oarlock_trainer.step.cross_entropy import CrossEntropy, LogitTransform

_ROW_STARTS = (0, 1, 6, 137, 200)  # One row is longer than a kernel's tile.
_WINDOW = 16


class AttentionShape(NamedTuple):
    """Heads and features of each of the three."""

    query: tuple[int, ...]
    key: tuple[int, ...]
    value: tuple[int, ...]
    has_window: bool
    scale: float | None


def prove_cross_entropy(transform: LogitTransform, dtype: torch.dtype, device: torch.device) -> None:
    positions, features, vocabulary, scale = 24, 64, 512, 0.5
    labels = torch.arange(positions, device=device) * 21

    def fast(hidden: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return CrossEntropy(transform, vocabulary).summed(hidden / 4, weight, bias, labels, scale)

    def plain(hidden: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        logits = transform(torch.nn.functional.linear(hidden / 4, weight, bias).float())
        return torch.nn.functional.cross_entropy(logits, labels, reduction="sum")

    shapes = [(positions, features), (vocabulary, features), (vocabulary,)]
    _compare("the chunked loss and its gradients", fast, plain, shapes, dtype, device)


def prove_variable_length(shape: AttentionShape, dtype: torch.dtype, device: torch.device) -> None:
    starts = torch.tensor(_ROW_STARTS, dtype=torch.int32, device=device)
    rest = starts, _WINDOW if shape.has_window else None, shape.scale

    def fast(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        return attention.variable_length(query, key, value, *rest, int(starts.diff().max()))

    def plain(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        return attention.row_by_row(query.float(), key.float(), value.float(), *rest)

    shapes = [(_ROW_STARTS[-1], *heads) for heads in (shape.query, shape.key, shape.value)]
    _compare("the variable-length kernel's results", fast, plain, shapes, dtype, device)


def _compare(
    what: str,
    fast: Callable[..., torch.Tensor],
    plain: Callable[..., torch.Tensor],
    shapes: list[tuple[int, ...]],
    dtype: torch.dtype,
    device: torch.device,
) -> None:
    def outcome(function: Callable[..., torch.Tensor]) -> list[torch.Tensor]:
        generator = torch.Generator().manual_seed(0)
        inputs = [torch.randn(shape, generator=generator).to(device, dtype).requires_grad_() for shape in shapes]
        with torch.enable_grad():
            result = function(*inputs)
        weights = torch.rand(result.shape, generator=generator).to(result)
        return [result.detach(), *torch.autograd.grad(result, inputs, weights)]

    require_close(what, outcome(fast), outcome(plain), tolerance(dtype, device))
