"""The ranks of one attempt, and the small things that they tell each other."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from oarlock.formats.errors import Fatal
from oarlock_trainer.runtime import devices

T = TypeVar("T")


class Group:
    """Its own messages go between hosts over gloo, and so never wait for a GPU."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.leads = self.rank == 0
        self._hosts = None if devices.backend(device) == "gloo" else dist.new_group(backend="gloo")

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
