"""What the loop asks of an engine. Each way of splitting a model between ranks is one engine."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

import torch

from oarlock_trainer.data.batches import MicroBatch, StepBatch, Targets
from oarlock_trainer.data.dealing import Share
from oarlock_trainer.step.loss import Forward, Loss

T = TypeVar("T")
Reader = Callable[[Forward, Targets], T]


class StepResult(NamedTuple):
    loss: torch.Tensor
    """This rank's part of the step's mean loss: the parts of all ranks add up to it. It stays on the device."""
    gradient_norm: torch.Tensor | float
    """Unscaled, and before clipping."""
    applied: bool
    """False, on all ranks, if gradients were not finite and the update was skipped."""


class Engine(Protocol):
    """All methods but `take_compute_seconds` are collective."""

    deepspeed: Any
    """The DeepSpeedEngine, which checkpoints save and load."""
    model: Any
    """The Hugging Face model that this rank runs, which may be a part of the whole."""
    pipeline_stage: int
    whole_model: Any
    """For counting parameters: it need not hold their values."""
    share: Share
    """Which samples of a batch this rank takes."""

    def train_step(
        self, batch: StepBatch, loss: Loss, learning_rate: float, loss_scale: float, timed: bool
    ) -> StepResult:
        """Make one update. With `timed`, also measure it for `take_compute_seconds`."""

    def take_compute_seconds(self) -> float:
        """How long this rank computed in the last timed step, without its waits for other ranks."""

    def predict(self, batches: Iterator[MicroBatch], read: Reader[T]) -> Iterator[T]:
        """What `read` makes of each, without dropout or gradients. Each result appears on one rank of a replica."""

    def squared_weight_norm(self) -> float:
        """This rank's part of it, over the trained weights: the parts of all ranks add up."""

    def full_state(self) -> dict[str, torch.Tensor]:
        """The whole model's state dict, in rank 0's host memory. Empty on the other ranks."""
