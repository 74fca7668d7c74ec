"""ZeRO over replicas that each span several ranks. On its own, this is tensor parallelism."""

import contextlib
import io
import logging
import math
import os
from collections.abc import Iterator
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.runtime.pipe.topology import PipelineParallelGrid

from oarlock.api.base import Json
from oarlock_agent import client
from oarlock_trainer import optimization
from oarlock_trainer.data.batches import MicroBatch, StepBatch
from oarlock_trainer.data.dealing import Share
from oarlock_trainer.engines import Reader, StepResult, T
from oarlock_trainer.engines.zero import ZeroEngine
from oarlock_trainer.errors import blamed_on
from oarlock_trainer.models import Blueprint
from oarlock_trainer.parallel.cut import cut_of
from oarlock_trainer.parallel.mesh import Mesh
from oarlock_trainer.parallel.part import Part
from oarlock_trainer.settings import Settings
from oarlock_trainer.step.loss import Loss

log = logging.getLogger(__name__)


class SplitEngine(ZeroEngine):
    def _start(self, settings: Settings, config: Json, blueprint: Blueprint, with_weights: bool) -> Any:
        self._mesh = Mesh.of(settings.spec.parallel, self._group.size)
        self._place = self._mesh.topology().get_coord(self._group.rank)
        self._part = Part(blueprint, settings.spec, self._place.pipe)
        self.model, self.whole_model, self.pipeline_stage = self._part.model, self._part.whole, self._part.stage
        self.share = Share(self._place.data, self._mesh.data, settings.spec.micro_batch_size, self._mesh.pipeline > 1)
        # The ranks of a tensor group all have the last stage's outputs, and one of them speaks for all.
        self._has_results = self._part.is_last and self._place.model == 0
        self._announce()
        with contextlib.redirect_stdout(io.StringIO()):  # DeepSpeed would print every rank's place.
            self._grid = self._make_grid()
        with blamed_on("trainer.deepspeed"):
            deepspeed.DeepSpeedConfig(config, self._grid)  # Now, and not once the model has loaded.
        self._tensor_group = self._grid.get_slice_parallel_group() if self._mesh.tensor > 1 else None

        def scatter(block: Any) -> None:
            if self._stage == 3:
                replicas = self._grid.get_data_parallel_group()
                deepspeed.zero.Init(block, replicas, config_dict_or_path=config, mpu=self._grid)

        self._part.build(self._group.device, with_weights, self._tensor_group, scatter)
        self._prepare_for_compiling(settings)
        # Stages load at their own pace, and DeepSpeed's groups wait only for minutes.
        self._group.sum([0])
        with blamed_on("trainer.deepspeed"):
            engine = self._initialize(config, optimization.optimizer(self._part.model, settings))
        engine.module.whole_shapes = {name: list(p.shape) for name, p in self._part.whole.named_parameters()}
        return engine

    def _make_grid(self) -> Any:
        return PipelineParallelGrid(self._mesh.topology())

    def _initialize(self, config: Json, optimizer: torch.optim.Optimizer) -> Any:
        return deepspeed.initialize(model=self._part.model, optimizer=optimizer, config=config, mpu=self._grid)[0]

    def _announce(self) -> None:
        counts = ", ".join(str(len(layers)) for layers in self._part.layers_by_stage)
        log.info(f"Layout: {self._mesh}; layers per stage: {counts}")
        per_node = int(os.environ.get("LOCAL_WORLD_SIZE", self._group.size))
        if self._group.leads and per_node % self._mesh.tensor:
            client.event(
                "TensorGroupsSpanNodes",
                f"parallel.tensor is {self._mesh.tensor}, and a node has {per_node} ranks, so every layer waits for "
                "the network. A size that divides the ranks of a node is faster.",
            )

    def train_step(
        self, batch: StepBatch, loss: Loss, learning_rate: float, loss_scale: float, timed: bool
    ) -> StepResult:
        # Untimed: a rank waits for its peers inside each forward pass, so the time would not be its own.
        result = super().train_step(batch, loss, learning_rate, loss_scale, timed=False)
        return result if self._has_results else result._replace(loss=torch.zeros_like(result.loss))

    def _clip_plain(self) -> float:
        """DeepSpeed's own norm would leave out all stages but the first."""
        own = [parameter.grad for parameter in self._counted_parameters() if parameter.grad is not None]
        squares = torch.nn.utils.get_total_norm(own).square()
        dist.all_reduce(squares, group=self._grid.get_model_parallel_group())
        torch.nn.utils.clip_grads_with_norm_(self._part.model.parameters(), self._clip_norm or math.inf, squares.sqrt())
        return float(squares.sqrt())

    def _counted_parameters(self) -> list[Any]:
        """Over the ranks of one replica, these hold each element of the model once."""
        copy = None if self._part.is_first else self._part.shared_weight
        parameters = (parameter for parameter in self._part.model.parameters() if parameter is not copy)
        return [parameter for parameter in parameters if cut_of(parameter) or self._place.model == 0]

    def predict(self, batches: Iterator[MicroBatch], read: Reader[T]) -> Iterator[T]:
        return (result for result in super().predict(batches, read) if self._has_results)

    @torch.no_grad()
    def full_state(self) -> dict[str, torch.Tensor]:
        """One parameter at a time, so that no device ever needs room for more."""
        if self._stage == 3:
            self.deepspeed.empty_partition_cache()
        state: dict[str, torch.Tensor] = {}
        copies = {}
        for name, template in self._part.whole.named_parameters(remove_duplicate=False):
            if id(template) not in copies:  # Tied weights stay one tensor.
                copies[id(template)] = self._to_leader(name, template)
            if (copied := copies[id(template)]) is not None:
                state[name] = copied
        return state

    def _to_leader(self, name: str, template: torch.Tensor) -> torch.Tensor | None:
        stage = self._part.stage_of(name)
        source = self._grid.stage_to_global(stage, data=0, model=0)
        whole = self._joined(name, template) if stage == self._part.stage else None
        if whole is not None and self._group.rank == source != 0:
            dist.send(whole, 0)
        if not self._group.leads:
            return None
        if whole is None:
            dist.recv(whole := torch.empty_like(template, device=self._group.device), source)
        return whole.cpu()

    def _joined(self, name: str, template: torch.Tensor) -> torch.Tensor | None:
        """The whole parameter, on the first replica."""
        parameter = self._part.model.get_parameter(name)
        with deepspeed.zero.GatheredParameters([parameter], enabled=self._stage == 3):
            if self._place.data:
                return None
            whole = torch.zeros_like(template, device=self._group.device)
            if (cut := cut_of(parameter)) is None:
                return whole.copy_(parameter)
            cut.put(whole, parameter, self._place.model, self._mesh.tensor)
        dist.all_reduce(whole, group=self._tensor_group)
        return whole
