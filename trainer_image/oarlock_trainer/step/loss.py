"""What engines ask of a loss, and the plain cross-entropy over the model's own logits."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch

from oarlock_trainer.data.batches import Targets

Forward = Callable[[], torch.Tensor]
"""Runs the model on one micro-batch, and returns its `logits`."""


class Scores(NamedTuple):
    """One entry for each target."""

    labels: torch.Tensor
    losses: torch.Tensor
    predicted: torch.Tensor


class Loss(Protocol):
    """It calls `forward` once. Under tensor parallelism its methods are collective."""

    def summed(self, forward: Forward, targets: Targets, gradient_scale: float) -> torch.Tensor:
        """`gradient_scale` is what the result will have been multiplied by when its gradient is taken."""

    def scores(self, forward: Forward, targets: Targets) -> Scores:
        """For evaluation, without gradients."""


class PlainLoss:
    def summed(self, forward: Forward, targets: Targets, gradient_scale: float) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(logits_of(forward, targets), targets.labels, reduction="sum")

    def scores(self, forward: Forward, targets: Targets) -> Scores:
        logits = logits_of(forward, targets)
        losses = torch.nn.functional.cross_entropy(logits, targets.labels, reduction="none")
        return Scores(targets.labels, losses, logits.argmax(-1))


def logits_of(forward: Forward, targets: Targets) -> torch.Tensor:
    return forward().flatten(0, 1).index_select(0, targets.positions).float()
