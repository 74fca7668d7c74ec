"""The plain cross-entropy over the model's own logits."""

import torch

from oarlock_trainer.data.batches import Targets
from oarlock_trainer.engines.loss import Forward, Scores


class PlainLoss:
    def summed(self, forward: Forward, targets: Targets, gradient_scale: float) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(logits_of(forward, targets), targets.labels, reduction="sum")

    def scores(self, forward: Forward, targets: Targets) -> Scores:
        logits = logits_of(forward, targets)
        losses = torch.nn.functional.cross_entropy(logits, targets.labels, reduction="none")
        return Scores(targets.labels, losses, logits.argmax(-1))


def logits_of(forward: Forward, targets: Targets) -> torch.Tensor:
    return forward().flatten(0, 1).index_select(0, targets.positions).float()
