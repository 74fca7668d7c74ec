"""A started DeepSpeed engine, as far as a step needs it. It is the same at ZeRO stages 0 to 3."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from deepspeed.runtime.base_optimizer import ZeROOptimizer

from oarlock.api.trainer import Trainer
from oarlock_trainer.deepspeed_adapter.state import EngineState


def is_plain(spec: Trainer) -> bool:
    """At stage 0 in fp32, DeepSpeed neither gives the gradient's norm nor skips a step that is not finite."""
    return spec.zero.stage == 0 and spec.precision == "fp32"


class Zero:
    def __init__(self, engine: Any, spec: Trainer) -> None:
        self._engine, self._stage = engine, spec.zero.stage
        self._loss_scale = 1.0
        self._own_norm: float | None = None

    def state(self, whole_model: torch.nn.Module) -> EngineState:
        return EngineState(self._engine, whole_model)

    def clip_with(self, clip: Callable[[], float]) -> None:
        """For a plain engine. `clip` runs before each update, and returns the norm that it found."""

        def clip_or_skip(optimizer: torch.optim.Optimizer, *_: object) -> None:
            self._own_norm = clip()
            if not math.isfinite(self._own_norm):
                optimizer.zero_grad()

        self._engine.optimizer.register_step_pre_hook(clip_or_skip)

    def begin_step(self, learning_rate: float, loss_scale: float) -> float:
        """Returns the part of the loss scale that DeepSpeed leaves to the caller to multiply the loss by."""
        optimizer, self._loss_scale = self._engine.optimizer, loss_scale
        for parameter_group in optimizer.param_groups:
            parameter_group["lr"] = learning_rate
        if not self._engine.fp16_enabled():
            return 1
        if isinstance(optimizer, ZeROOptimizer):
            optimizer.loss_scaler.cur_scale = loss_scale
            return 1
        optimizer.loss_scale_config.cur_scale = loss_scale
        return loss_scale

    def logits(self, inputs: dict[str, Any]) -> torch.Tensor:
        logits: torch.Tensor = self._engine(**inputs, use_cache=False).logits
        return logits

    def accumulate(self, losses: list[Callable[[], torch.Tensor]]) -> None:
        """Take each micro-batch's loss and its gradient in turn, and then update."""
        for number, loss in enumerate(losses, 1):
            self._engine.set_gradient_accumulation_boundary(number == len(losses))
            self._engine.backward(loss(), scale_wrt_gas=False)
        self._engine.step()

    def run_pipeline(self, stage: Callable[[torch.Tensor], torch.Tensor], token_ids: list[torch.Tensor]) -> None:
        """Pass each micro-batch through `stage`, and then update. DeepSpeed divides each loss by their number."""
        self._engine.module.run = stage
        self._engine.train_batch((ids, None) for ids in token_ids)

    def outcome(self) -> tuple[torch.Tensor | float, bool]:
        """Of the last update: the gradient's norm, unscaled and before clipping, and whether it was applied."""
        if self._own_norm is not None:
            return self._own_norm, math.isfinite(self._own_norm)
        if not self._engine.was_step_applied():
            return math.nan, False
        norm = self._engine.get_global_grad_norm()
        return norm / self._loss_scale if self._stage == 0 else norm, True

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        self._engine.eval()
        try:
            yield
        finally:
            self._engine.train()

    def release_gathered_parameters(self) -> None:
        if self._stage == 3:
            self._engine.empty_partition_cache()
