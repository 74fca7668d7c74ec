"""A rank's own compute time. Collectives make step times equal on all ranks, so those cannot show a slow one."""

from collections.abc import Iterator
from typing import Any

import torch
from deepspeed.utils import z3_leaf_module

from oarlock_trainer import devices


class ForwardStopwatch:
    """Times a model's forward passes, less ZeRO-3's gathers. Backward passes are interleaved with reductions."""

    def __init__(self, device: torch.device, model: torch.nn.Module, gathers: bool) -> None:
        self.enabled = False
        self._device = device
        self._marks: list[Any] = []
        if gathers:
            # DeepSpeed gathers in a hook of its own, which runs between these two.
            pause = resume = lambda *_: self._mark_if_running()
            for module in _gathering(model):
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


def _gathering(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """Those before which ZeRO-3 gathers. For a leaf it gathers all that is in it."""
    if z3_leaf_module(module) or next(module.parameters(recurse=False), None) is not None:
        yield module
    for child in () if z3_leaf_module(module) else module.children():
        yield from _gathering(child)
