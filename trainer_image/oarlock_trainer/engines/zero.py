"""Data parallelism with DeepSpeed ZeRO, stages 0 to 3. All that the trainer knows of its internals is here."""

import copy
import math
import os
from collections.abc import Iterator
from typing import Any

import deepspeed
import torch
from accelerate import Accelerator, DeepSpeedPlugin, PartialState
from deepspeed.runtime.base_optimizer import ZeROOptimizer
from deepspeed.runtime.fp16.unfused_optimizer import FP16_UnfusedOptimizer
from deepspeed.runtime.zero.partition_parameters import ZeroParamStatus
from deepspeed.runtime.zero.stage_1_and_2 import DeepSpeedZeroOptimizer

from oarlock.api.base import Json
from oarlock_trainer import cores, devices, on_cpus, optimization
from oarlock_trainer.data.batches import MicroBatch, StepBatch
from oarlock_trainer.data.dealing import Share
from oarlock_trainer.engines import Reader, StepResult, T
from oarlock_trainer.engines.stopwatch import ForwardStopwatch
from oarlock_trainer.errors import blamed_on
from oarlock_trainer.group import Group
from oarlock_trainer.models import Blueprint, blocks_of
from oarlock_trainer.settings import Settings
from oarlock_trainer.step.loss import Forward, Loss

_STEP_PER_FORWARD = 3  # A backward pass is twice the work of a forward pass.
_NORM_ELEMENTS = 2**24


class ZeroEngine:
    pipeline_stage = 0

    def __init__(self, settings: Settings, group: Group, blueprint: Blueprint, with_weights: bool) -> None:
        spec = settings.spec
        self._group, self._stage = group, spec.zero.stage
        self._clip_norm = spec.optimizer.clip_norm

        config = copy.deepcopy(settings.deepspeed)
        config.pop("optimizer", None)  # torch's fused optimizers do the same, and need no compiler at pod start.
        config.pop("scheduler", None)  # The loop sets the rate, from the step alone.
        if spec.precision == "fp16":
            config["fp16"]["loss_scale"] = 1.0  # The loop sets the scale too: DeepSpeed's has no maximum or factors.
        self._plain = self._stage == 0 and spec.precision == "fp32"
        if self._plain:
            config["gradient_clipping"] = 0.0
        on_cpu = not devices.is_gpu(group.device)
        if on_cpu:
            on_cpus.gather_in_place()
        if on_cpu and self._stage == 3:
            on_cpus.return_freed_memory()

        self.deepspeed = self._start(settings, config, blueprint, with_weights)
        if on_cpu:
            on_cpus.keep_freed_memory()
        if on_cpu and self._stage == 3:
            on_cpus.return_gathered_layers(self.deepspeed)
        if isinstance(self.deepspeed.optimizer, FP16_UnfusedOptimizer):
            _undo_trial_step(self.deepspeed.optimizer)
        if isinstance(self.deepspeed.optimizer, DeepSpeedZeroOptimizer):
            _take_norms_in_pieces(self.deepspeed.optimizer)
        if spec.zero.offload_optimizer and os.environ.get("OMP_NUM_THREADS") == "1":  # torchrun's choice.
            self.deepspeed._take_model_step = cores.threads(cores.per_rank())(self.deepspeed._take_model_step)
        self.deepspeed.train()
        self._stopwatch = ForwardStopwatch(group.device, self.deepspeed.module, gathers=self._stage == 3)

    def _start(self, settings: Settings, config: Json, blueprint: Blueprint, with_weights: bool) -> Any:
        """Set `share`, `model` and `whole_model`, and return the DeepSpeed engine."""
        spec, group = settings.spec, self._group
        self.share = Share(group.rank, group.size, spec.micro_batch_size)
        PartialState(cpu=not devices.is_gpu(group.device))  # Or accelerate sees one process on the CPU.
        with blamed_on("trainer.deepspeed"):
            deepspeed.DeepSpeedConfig(config)  # Now, and not once the model has loaded.
            accelerator = Accelerator(
                deepspeed_plugin=DeepSpeedPlugin(hf_ds_config=config),
                gradient_accumulation_steps=config["gradient_accumulation_steps"],
            )
        assert accelerator.num_processes == group.size
        # Under ZeRO-3 the plugin has transformers split each layer as it is made.
        self.model = self.whole_model = model = blueprint.build(group.device, str(spec.precision), with_weights)
        self._prepare_for_compiling(settings)
        with blamed_on("trainer.deepspeed"):
            return accelerator.prepare(model, optimization.optimizer(model, settings))[0]

    def _prepare_for_compiling(self, settings: Settings) -> None:
        if not settings.spec.compile:
            return
        if settings.spec.lora:
            # ZeRO-3 frees a block's weights at its input's gradient. The first block then also has the others' graph.
            self.model.enable_input_require_grads()
        if self._stage == 3:  # Its hooks on each layer inside a block would cut the block's graph into pieces.
            for block in blocks_of(self.model):
                deepspeed.utils.set_z3_leaf_module(block, True)

    def train_step(
        self, batch: StepBatch, loss: Loss, learning_rate: float, loss_scale: float, timed: bool
    ) -> StepResult:
        engine, factor = self.deepspeed, self._begin_step(learning_rate, loss_scale)
        self._stopwatch.enabled = timed
        parts = []
        for number, micro_batch in enumerate(batch.micro_batches, 1):
            engine.set_gradient_accumulation_boundary(number == len(batch.micro_batches))
            inputs, targets = micro_batch.to(self._group.device)
            with self._stopwatch:
                summed = loss.summed(self._forward(inputs), targets, self._gradient_scale(batch, loss_scale))
            engine.backward(summed * (factor / batch.loss_tokens), scale_wrt_gas=False)
            parts.append(summed.detach())
        norm, applied = self._update_plain() if self._plain else self._update(loss_scale)
        return StepResult(torch.stack(parts).sum() / batch.loss_tokens, norm, applied)

    def _forward(self, inputs: dict[str, Any]) -> Forward:
        return lambda: self.deepspeed(**inputs, use_cache=False).logits

    def _begin_step(self, learning_rate: float, loss_scale: float) -> float:
        """Returns what to multiply each loss by."""
        for parameter_group in self.deepspeed.optimizer.param_groups:
            parameter_group["lr"] = learning_rate
        # DeepSpeed averages the ranks' gradients, and each rank's loss is already a part of the whole.
        return self.share.ranks * self._set_loss_scale(loss_scale)

    def _gradient_scale(self, batch: StepBatch, loss_scale: float) -> float:
        """All that we and DeepSpeed multiply a summed loss by."""
        return self.share.ranks * loss_scale / batch.loss_tokens

    def _set_loss_scale(self, scale: float) -> float:
        """Tell DeepSpeed what to divide gradients by. Returns what is left for us to multiply the loss by."""
        optimizer = self.deepspeed.optimizer
        if not self.deepspeed.fp16_enabled():
            return 1
        if isinstance(optimizer, ZeROOptimizer):
            optimizer.loss_scaler.cur_scale = scale
            return 1
        optimizer.loss_scale_config.cur_scale = scale
        return scale

    def _update(self, loss_scale: float) -> tuple[torch.Tensor | float, bool]:
        self.deepspeed.step()
        return self._outcome(loss_scale)

    def _outcome(self, loss_scale: float) -> tuple[torch.Tensor | float, bool]:
        if not self.deepspeed.was_step_applied():
            return math.nan, False
        norm = self.deepspeed.get_global_grad_norm()
        return norm / loss_scale if self._stage == 0 else norm, True

    def _update_plain(self) -> tuple[float, bool]:
        """For stage 0 in fp32 DeepSpeed neither gives the norm nor skips a step that is not finite."""
        norm = self._clip_plain()
        if not math.isfinite(norm):
            self.deepspeed.zero_grad()
        self.deepspeed.step()
        return norm, math.isfinite(norm)

    def _clip_plain(self) -> float:
        parameters = [parameter for parameter in self.deepspeed.module.parameters() if parameter.grad is not None]
        return float(torch.nn.utils.clip_grad_norm_(parameters, self._clip_norm or math.inf))

    def take_compute_seconds(self) -> float:
        return _STEP_PER_FORWARD * self._stopwatch.take_seconds()

    def predict(self, batches: Iterator[MicroBatch], read: Reader[T]) -> Iterator[T]:
        self.deepspeed.eval()
        try:
            yield from self._predict((micro_batch.to(self._group.device) for micro_batch in batches), read)
        finally:
            self.deepspeed.train()

    def _predict(self, batches: Iterator[MicroBatch], read: Reader[T]) -> Iterator[T]:
        for inputs, targets in batches:
            with torch.no_grad():
                result = read(self._forward(inputs), targets)
            yield result

    def squared_weight_norm(self) -> float:
        trained = self._counted_parameters()
        if self._stage == 3:
            parts = [_own_part(parameter, self.share.rank) for parameter in trained]
        else:
            parts = trained[self.share.rank :: self.share.ranks]
        norms = [torch.linalg.vector_norm(part.detach(), dtype=torch.float32) for part in parts if part.numel()]
        return float(torch.stack(norms).double().square().sum()) if norms else 0.0

    def _counted_parameters(self) -> list[Any]:
        return [parameter for parameter in self.deepspeed.module.parameters() if parameter.requires_grad]

    def full_state(self) -> dict[str, torch.Tensor]:
        if self._stage == 3:
            self.deepspeed.empty_partition_cache()
        state, copies = {}, {}
        for name, tensor in self.deepspeed.module.state_dict(keep_vars=True).items():
            if id(tensor) not in copies:  # Tied weights stay one tensor.
                split = getattr(tensor, "ds_status", None) == ZeroParamStatus.NOT_AVAILABLE
                with deepspeed.zero.GatheredParameters([tensor], enabled=split):
                    copies[id(tensor)] = tensor.detach().to("cpu", copy=True) if self._group.leads else None
            if (copied := copies[id(tensor)]) is not None:
                state[name] = copied
        return state


@torch.no_grad()
def _undo_trial_step(optimizer: Any) -> None:
    """Stage 0 in 16 bits allocates its state by a step, which decays the master weights and counts for Adam."""
    for masters, weights in zip(optimizer.fp32_groups, optimizer.fp16_groups, strict=True):
        for master, weight in zip(masters, weights, strict=True):
            master.copy_(weight)
    for state in optimizer.optimizer.state.values():
        for value in filter(torch.is_tensor, state.values()):
            value.zero_()


def _take_norms_in_pieces(optimizer: Any) -> None:
    """DeepSpeed copies each gradient to fp64 for its norm, which takes 4 GB for the embedding of Llama 8B."""
    norm = optimizer.get_grad_norm_direct

    def norm_of_pieces(gradients: list[Any], parameters: list[Any], **options: Any) -> Any:
        real = (gradient for gradient in gradients if not getattr(gradient, "_zero_padding", False))
        pairs = zip(real, parameters, strict=False)
        pieces = [(piece, owner) for gradient, owner in pairs for piece in gradient.flatten().split(_NORM_ELEMENTS)]
        return norm([piece for piece, _ in pieces], [owner for _, owner in pieces], **options)

    optimizer.get_grad_norm_direct = norm_of_pieces


def _own_part(parameter: Any, rank: int) -> torch.Tensor:
    """Without the padding that evens the parts out, which holds whatever was in memory."""
    part: torch.Tensor = parameter.ds_tensor
    return part[: max(0, parameter.ds_numel - rank * part.numel())]
