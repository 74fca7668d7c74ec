"""DeepSpeed's one-forward-one-backward pipeline. All that the trainer knows of its internals is here."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.runtime.pipe import PipelineModule, p2p

from oarlock.api.base import Json
from oarlock_trainer import devices
from oarlock_trainer.data.batches import MicroBatch, StepBatch
from oarlock_trainer.engines import Reader, StepResult, T
from oarlock_trainer.engines.split import SplitEngine
from oarlock_trainer.parallel.mesh import Mesh
from oarlock_trainer.parallel.part import Part
from oarlock_trainer.step.loss import Loss


class Stage(PipelineModule):  # type: ignore[misc]
    """To DeepSpeed a stage is one layer. Its own split would build every layer to count it, and rename them all."""

    run: Callable[[torch.Tensor], torch.Tensor]
    """Each step sets it. It gives the next stage's input, or on the last stage the loss."""

    def __init__(self, part: Part, mesh: Mesh) -> None:
        super().__init__(
            [lambda values: self.run(values)] * mesh.pipeline, topology=mesh.topology(), partition_method="uniform"
        )
        self.dynamic_shape = True  # Each micro-batch is only as long as its longest sample.
        self._part, self._ends = part, None
        for ranks in self.topology().get_axis_comm_lists("pipe") if part.tied else []:
            group = dist.new_group([ranks[0], ranks[-1]])
            if self.global_rank in ranks:
                self._ends = group

    def adopt(self) -> None:
        """Take in the part's modules, once they are built, under the names that they have in the model."""
        for name, child in self._part.model.named_children():
            self.add_module(name, child)
        if (shared := self._part.shared_weight) is not None:
            shared.ds_pipe_replicated = self._part.is_last  # Or it would count twice in the gradient's norm.

    def get_tied_weights_and_groups(self) -> list[tuple[torch.Tensor, Any]]:
        """DeepSpeed sums these gradients. Both copies then make the same update, and so stay equal."""
        return [] if (shared := self._part.shared_weight) is None else [(shared, self._ends)]


class PipelineEngine(SplitEngine):
    def _make_grid(self) -> Any:
        self._module = Stage(self._part, self._mesh)
        return self._module.mpu()

    def _initialize(self, config: Json, optimizer: torch.optim.Optimizer) -> Any:
        # DeepSpeed would send each rank's slice of an activation, which works only if all have one shape.
        config["pipeline"] = {"pipe_partitioned": False, "grad_partitioned": False}
        self._module.adopt()
        engine = deepspeed.initialize(model=self._module, optimizer=optimizer, config=config)[0]
        # The weights go into the stage's one file, as without a pipeline, and not into a file for each "layer".
        engine.module_state_dict = functools.partial(deepspeed.DeepSpeedEngine.module_state_dict, engine)
        if self._plain:
            optimizer.register_step_pre_hook(self._clip_or_skip)
        return engine

    def _clip_or_skip(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        self._plain_norm = self._clip_plain()
        if not math.isfinite(self._plain_norm):
            optimizer.zero_grad()

    def train_step(
        self, batch: StepBatch, loss: Loss, learning_rate: float, loss_scale: float, timed: bool
    ) -> StepResult:
        part, device = self._part, self._group.device
        # The loop's seed is the replica's, with which every stage would drop the same activations.
        devices.seed(device, torch.initial_seed() + part.stage)
        # DeepSpeed also divides each loss by the number of micro-batches.
        factor = self._begin_step(learning_rate, loss_scale) * len(batch.micro_batches)
        total = torch.zeros((), device=device)
        # Every stage has the whole batch and runs it in order, so only hidden states need to travel.
        upcoming = iter(batch.micro_batches)

        def run(values: torch.Tensor) -> torch.Tensor:
            inputs, targets = next(upcoming).to(device)
            if not part.is_last:
                return part(values, inputs)
            summed = loss.summed(lambda: part(values, inputs), targets, self._gradient_scale(batch, loss_scale))
            if self._has_results:
                total.add_(summed.detach() / batch.loss_tokens)
            return summed * (factor / batch.loss_tokens)

        self._module.run = run
        self.deepspeed.train_batch((inputs["input_ids"], None) for inputs, _ in batch.micro_batches)
        if self._plain:
            return StepResult(total, self._plain_norm, math.isfinite(self._plain_norm))
        return StepResult(total, *self._outcome(loss_scale))

    def _predict(self, batches: Iterator[MicroBatch], read: Reader[T]) -> Iterator[T]:
        """A stage goes on to the next micro-batch as soon as it has passed this one on, so all stages work at once."""
        part, whole = self._part, self._part.whole
        for inputs, targets in batches:
            ids = inputs["input_ids"]
            hidden = ids.new_zeros(*ids.shape, whole.config.hidden_size, dtype=whole.dtype)
            if not part.is_first:
                p2p.recv(hidden, part.stage - 1)
            forward = functools.partial(part, ids if part.is_first else hidden, inputs)
            if part.is_last:
                with torch.no_grad():
                    result = read(forward, targets)
                yield result
                continue
            try:
                with torch.no_grad():
                    hidden = forward()
            finally:  # A failed proof must not leave the next stage waiting.
                p2p.send(hidden.contiguous(), part.stage + 1)
