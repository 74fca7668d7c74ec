"""The process groups of a split model, and DeepSpeed's one-forward-one-backward pipeline over them."""

import contextlib
import functools
import io
from collections.abc import Callable
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.runtime.pipe import PipelineModule, p2p
from deepspeed.runtime.pipe.topology import PipelineParallelGrid, PipeModelDataParallelTopology

from oarlock.api.base import Json
from oarlock_trainer.parallel.mesh import Mesh


class Grid:
    """Making it is collective. With `tied`, the first and the last stage each hold a copy of one weight."""

    def __init__(self, mesh: Mesh, tied: bool) -> None:
        topology = PipeModelDataParallelTopology(num_pp=mesh.pipeline, num_dp=mesh.data, num_mp=mesh.tensor)
        with contextlib.redirect_stdout(io.StringIO()):  # DeepSpeed would print every rank's place.
            self.stage = Stage(topology, mesh.pipeline, tied) if mesh.pipeline > 1 else None
            self.mpu = self.stage.mpu() if self.stage else PipelineParallelGrid(topology)
        self.tensor_group: Any = self.mpu.get_slice_parallel_group() if mesh.tensor > 1 else None
        self.replica_group: Any = self.mpu.get_model_parallel_group()
        """The ranks that together hold one copy of the model."""


class Stage(PipelineModule):  # type: ignore[misc]
    """To DeepSpeed a stage is one layer. Its own split would build every layer to count it, and rename them all."""

    run: Callable[[torch.Tensor], torch.Tensor]
    """Each step sets it. It gives the next stage's input, or on the last stage the loss."""

    def __init__(self, topology: Any, stages: int, tied: bool) -> None:
        super().__init__([lambda values: self.run(values)] * stages, topology=topology, partition_method="uniform")
        self.dynamic_shape = True  # Each micro-batch is only as long as its longest sample.
        self._ends = None
        self._tied: list[tuple[torch.Tensor, Any]] = []
        for ranks in topology.get_axis_comm_lists("pipe") if tied else []:
            group = dist.new_group([ranks[0], ranks[-1]])
            if self.global_rank in ranks:
                self._ends = group

    def start(self, model: torch.nn.Module, shared_weight: Any, optimizer: torch.optim.Optimizer, config: Json) -> Any:
        """Take in the model's modules, under the names that they have there. Returns DeepSpeed's engine."""
        for name, child in model.named_children():
            self.add_module(name, child)
        if shared_weight is not None:
            shared_weight.ds_pipe_replicated = self.stage_id > 0  # Or it would count twice in the gradient's norm.
            self._tied = [(shared_weight, self._ends)]
        # DeepSpeed would send each rank's slice of an activation, which works only if all have one shape.
        config["pipeline"] = {"pipe_partitioned": False, "grad_partitioned": False}
        engine = deepspeed.initialize(model=self, optimizer=optimizer, config=config)[0]
        # The weights go into the stage's one file, as without a pipeline, and not into a file for each "layer".
        engine.module_state_dict = functools.partial(deepspeed.DeepSpeedEngine.module_state_dict, engine)
        return engine

    def get_tied_weights_and_groups(self) -> list[tuple[torch.Tensor, Any]]:
        """DeepSpeed sums these gradients. Both copies then make the same update, and so stay equal."""
        return self._tied


def send(hidden: torch.Tensor, stage: int) -> None:
    p2p.send(hidden.contiguous(), stage)


def receive(hidden: torch.Tensor, stage: int) -> None:
    p2p.recv(hidden, stage)
