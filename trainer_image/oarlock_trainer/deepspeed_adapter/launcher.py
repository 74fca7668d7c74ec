"""Starts a DeepSpeed engine. It is made before the model, which ZeRO-3 splits as each layer is built."""

import copy
import os
from typing import Any

import deepspeed
import torch
from accelerate import Accelerator, DeepSpeedPlugin, PartialState
from deepspeed.runtime.fp16.unfused_optimizer import FP16_UnfusedOptimizer
from deepspeed.runtime.zero.stage_1_and_2 import DeepSpeedZeroOptimizer

from oarlock.formats.errors import blamed_on
from oarlock.formats.settings import Settings
from oarlock_trainer.deepspeed_adapter import on_cpus
from oarlock_trainer.deepspeed_adapter.grid import Grid
from oarlock_trainer.deepspeed_adapter.zero import Zero, is_plain
from oarlock_trainer.runtime import allocator, cores, devices
from oarlock_trainer.runtime.group import Group

_NORM_ELEMENTS = 2**24


class Launcher:
    def __init__(self, settings: Settings, group: Group, grid: Grid | None) -> None:
        """Only a split model has a `grid`."""
        self._spec, self._grid, self._on_cpu = settings.spec, grid, not devices.is_gpu(group.device)
        self._config = config = copy.deepcopy(settings.deepspeed)
        config.pop("optimizer", None)  # torch's fused optimizers do the same, and need no compiler at pod start.
        config.pop("scheduler", None)  # The loop sets the rate, from the step alone.
        if self._spec.precision == "fp16":
            config["fp16"]["loss_scale"] = 1.0  # The loop sets the scale too: DeepSpeed's has no maximum or factors.
        if is_plain(self._spec):
            config["gradient_clipping"] = 0.0
        if self._on_cpu:
            on_cpus.gather_in_place()
        if self._on_cpu and self._spec.zero.stage == 3:
            allocator.return_freed_memory()
        with blamed_on("trainer.deepspeed"):
            deepspeed.DeepSpeedConfig(config, grid and grid.mpu)  # Now, and not once the model has loaded.
            if grid is None:
                PartialState(cpu=self._on_cpu)  # Or accelerate sees one process on the CPU.
                # Under ZeRO-3 the plugin has transformers split each layer as it is made.
                self._accelerator = Accelerator(
                    deepspeed_plugin=DeepSpeedPlugin(hf_ds_config=config),
                    gradient_accumulation_steps=config["gradient_accumulation_steps"],
                )
        assert grid or self._accelerator.num_processes == group.size

    def scatter(self, block: torch.nn.Module) -> None:
        """Under ZeRO-3, share a finished block of a split model out between the replicas."""
        if self._grid and self._spec.zero.stage == 3:
            mpu = self._grid.mpu
            deepspeed.zero.Init(block, mpu.get_data_parallel_group(), config_dict_or_path=self._config, mpu=mpu)

    def start(self, model: torch.nn.Module, optimizer: torch.optim.Optimizer, shared_weight: Any = None) -> Zero:
        """`shared_weight` is the one of which another pipeline stage holds a copy."""
        grid, zero = self._grid, self._spec.zero
        with blamed_on("trainer.deepspeed"):
            if grid is None:
                engine = self._accelerator.prepare(model, optimizer)[0]
            elif grid.stage is None:
                engine = deepspeed.initialize(model=model, optimizer=optimizer, config=self._config, mpu=grid.mpu)[0]
            else:
                engine = grid.stage.start(model, shared_weight, optimizer, self._config)
        if self._on_cpu:
            allocator.keep_freed_memory()
        if self._on_cpu and zero.stage == 3:
            on_cpus.return_gathered_layers(engine)
        if isinstance(engine.optimizer, FP16_UnfusedOptimizer):
            _undo_trial_step(engine.optimizer)
        if isinstance(engine.optimizer, DeepSpeedZeroOptimizer):
            _take_norms_in_pieces(engine.optimizer)
        if zero.offload_optimizer and os.environ.get("OMP_NUM_THREADS") == "1":  # torchrun's choice.
            engine._take_model_step = cores.threads(cores.per_rank())(engine._take_model_step)
        engine.train()
        return Zero(engine, self._spec)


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
