"""What follows from a step whose gradients are not finite: a lower loss scale, or in the end a failed job."""

from dataclasses import dataclass

from oarlock.api.trainer import LossScale
from oarlock.formats.errors import Diverged

DIVERGED_AFTER_STEPS = 10


@dataclass
class Stability:
    """Saved with each checkpoint."""

    loss_scale: float = 1.0
    skipped_steps: int = 0
    streak: int = 0
    """Skipped steps in a row that no lower loss scale is left to explain."""
    good_steps: int = 0
    """Since the last overflow or growth."""
    overflows: int = 0
    """Since the scale last grew."""

    def record(self, applied: bool, scaling: LossScale | None) -> None:
        if applied:
            self.streak = 0
            self.good_steps += 1
            if scaling and self.good_steps >= scaling.growth_interval:
                self.loss_scale = min(self.loss_scale * scaling.growth_factor, scaling.max)
                self.good_steps = self.overflows = 0
            return
        self.skipped_steps += 1
        self.overflows += 1
        self.good_steps = 0
        if scaling is None or self.loss_scale <= scaling.min:
            self.streak += 1
        elif self.overflows >= scaling.hysteresis:
            self.loss_scale = max(self.loss_scale * scaling.backoff_factor, scaling.min)

    def check(self, step: int, is_last: bool) -> None:
        """A run too short for a whole streak must not end as a success either, if it never made an update."""
        if self.streak >= DIVERGED_AFTER_STEPS or (is_last and self.skipped_steps == step):
            raise Diverged(
                f"Gradients were not finite in the {self.streak or step} steps up to step {step}. Lower "
                "optimizer.learningRate or lengthen the warm-up, and prefer bf16 to fp16."
            )
