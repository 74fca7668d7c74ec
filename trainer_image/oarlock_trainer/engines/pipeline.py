"""DeepSpeed's one-forward-one-backward pipeline. All that the trainer knows of its internals is here."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.runtime.pipe import PipelineModule, p2p

from oarlock.api.base import Json
from oarlock_trainer import devices
from oarlock_trainer.data.batches import MicroBatch, StepBatch
from oarlock_trainer.engines import StepResult
from oarlock_trainer.engines.split import SplitEngine
from oarlock_trainer.parallel.mesh import Mesh
from oarlock_trainer.parallel.part import Part


class Stage(PipelineModule):  # type: ignore[misc]
    """To DeepSpeed a stage is one layer. Its own split would build every layer to count it, and rename them all."""

    def __init__(self, part: Part, mesh: Mesh) -> None:
        super().__init__([part] * mesh.pipeline, topology=mesh.topology(), partition_method="uniform")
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

    def compile(self, **options: Any) -> None:
        self._part.model.compile(**options)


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

    def train_step(self, batch: StepBatch, learning_rate: float, loss_scale: float, timed: bool) -> StepResult:
        engine, device = self.deepspeed, self._group.device
        # The loop's seed is the replica's, with which every stage would drop the same activations.
        devices.seed(device, torch.initial_seed() + self._part.stage)
        # DeepSpeed also divides each loss by the number of micro-batches.
        factor = self._begin_step(learning_rate, loss_scale) * len(batch.micro_batches)
        total = torch.zeros((), device=device)

        def scaled_loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
            loss = self._summed_loss(logits, labels) / batch.loss_tokens
            if self._has_results:
                total.add_(loss.detach())
            return loss * factor

        self._module.loss_fn = scaled_loss
        engine.train_batch((inputs["input_ids"], labels) for inputs, labels in batch.micro_batches)
        if self._plain:
            return StepResult(total, self._plain_norm, math.isfinite(self._plain_norm))
        return StepResult(total, *self._outcome(loss_scale))

    def _predict(self, batches: Iterator[MicroBatch]) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """A stage goes on to the next micro-batch as soon as it has passed this one on, so all stages work at once."""
        part, device = self._part, self._group.device
        self.deepspeed.eval()
        for micro_batch in batches:
            inputs, labels = micro_batch.to(device)
            values = inputs["input_ids"]
            if not part.is_first:
                values = torch.empty(
                    *values.shape, part.whole.config.hidden_size, dtype=part.whole.dtype, device=device
                )
                p2p.recv(values, part.stage - 1)
            with torch.no_grad():
                values = part(values)
            if part.is_last:
                yield values, labels
            else:
                p2p.send(values.contiguous(), part.stage + 1)
        self.deepspeed.train()
