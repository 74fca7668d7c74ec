"""The learning rate schedules that a DeepSpeed config can name."""

from collections.abc import Callable

import torch
from deepspeed.runtime import lr_schedules

from oarlock.api.base import Json
from oarlock.formats.errors import blamed_on


def rates(section: Json, stand_in: torch.optim.Optimizer) -> Callable[[int], float]:
    """The rate of the update that follows a given number of steps."""
    with blamed_on("trainer.deepspeed.scheduler"):
        scheduler = getattr(lr_schedules, section["type"])(stand_in, **section.get("params", {}))
    first = float(stand_in.param_groups[0]["lr"])

    def rate(steps_done: int) -> float:
        if steps_done == 0:
            return first
        scheduler.step(steps_done - 1)  # DeepSpeed steps its scheduler after an update, and counts from 0.
        return float(stand_in.param_groups[0]["lr"])

    return rate
