"""The ranks of one attempt, and the small things that they tell each other."""

import datetime
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import deepspeed
import torch
import torch.distributed as dist

from oarlock_trainer import devices
from oarlock_trainer.errors import Fatal

T = TypeVar("T")

# The operator decides when a wait is a hang. Tokenising or a download may rightly keep the ranks waiting for hours.
_PATIENCE = datetime.timedelta(days=7)


class Group:
    """Joins the process group. Its own messages go between hosts over gloo, and so never wait for a GPU."""

    def __init__(self, gpus_per_node: int) -> None:
        self.device = devices.choose(gpus_per_node)
        # Otherwise every start probes the compiler for seconds, and the first builds an all-reduce for over a minute.
        deepspeed.ops.__compatible_ops__ = {}
        # DeepSpeed uses old names of two collectives, and under ZeRO-3 torch would say so at every layer.
        warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)
        backend = devices.backend(self.device)
        deepspeed.init_distributed(backend, auto_mpi_discovery=False, verbose=False, timeout=_PATIENCE)
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.leads = self.rank == 0
        self._hosts = None if backend == "gloo" else dist.new_group(backend="gloo", timeout=_PATIENCE)

    def sum(self, values: Sequence[float]) -> list[float]:
        totals = torch.tensor(values, dtype=torch.float64)
        if self.size > 1:
            dist.all_reduce(totals, group=self._hosts)
        return totals.tolist()

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, group=self._hosts)
        return values

    def by_leader(self, work: Callable[[], T]) -> T:
        """Have rank 0 do `work`. All ranks get its result, or its fatal error."""
        outcome: list[Any] = [None]
        if self.leads:
            try:
                outcome = [work()]
            except Fatal as error:
                outcome = [error]
        dist.broadcast_object_list(outcome, src=0, group=self._hosts)
        if isinstance(outcome[0], Fatal):
            raise outcome[0]
        result: T = outcome[0]
        return result

    def leave(self) -> None:
        self.sum([0])  # A rank that left early would break its peers' last collective.
        dist.destroy_process_group()
