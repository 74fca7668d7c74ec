"""A rank's own compute time. Collectives make step times equal on all ranks, so those cannot show a slow one."""

from typing import Any

import torch

from oarlock_trainer.deepspeed_adapter import zero3
from oarlock_trainer.runtime import devices


class ForwardStopwatch:
    """Times a model's forward passes, less ZeRO-3's gathers. Backward passes are interleaved with reductions."""

    def __init__(self, device: torch.device, model: torch.nn.Module, gathers: bool) -> None:
        self.enabled = False
        self._device = device
        self._marks: list[Any] = []
        if gathers:
            # DeepSpeed gathers in a hook of its own, which runs between these two.
            pause = resume = lambda *_: self._mark_if_running()
            for module in zero3.gathering_modules(model):
                module.register_forward_pre_hook(pause, prepend=True)
                module.register_forward_pre_hook(resume)
        self._running = False

    def __enter__(self) -> None:
        self._running = self.enabled
        self._mark_if_running()

    def __exit__(self, *_: object) -> None:
        self._mark_if_running()
        self._running = False

    def take_seconds(self) -> float:
        marks, self._marks = self._marks, []
        return sum(map(devices.seconds_between, marks[::2], marks[1::2]))

    def _mark_if_running(self) -> None:
        if self._running:
            self._marks.append(devices.mark(self._device))
