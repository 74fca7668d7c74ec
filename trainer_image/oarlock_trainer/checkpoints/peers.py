"""How the ranks agree about the volume: on a gloo group of their own, so that the saver's thread can use it too."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch.distributed as dist

from oarlock_trainer.runtime import activity

T = TypeVar("T")

# NFS may hide another node's new file for 60 s.
VISIBILITY_SECONDS = 75.0


class Peers:
    """Every method is collective, and one thread at a time may call them."""

    def __init__(self) -> None:
        self.rank, self.count = dist.get_rank(), dist.get_world_size()
        self.leads = self.rank == 0
        self._group = dist.new_group(backend="gloo")

    def exchange(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.count
        dist.all_gather_object(values, value, group=self._group)
        return values

    def each(self, work: Callable[[], T]) -> list[T]:
        """What `work` returns on each rank. If it raises on one, it raises on all, so they stay in step."""
        try:
            result, error = work(), None
        except Exception as raised:
            result, error = None, raised
        outcomes: list[tuple[Any, Exception | None]] = self.exchange((result, error))
        if error:
            raise error
        for rank, (_, theirs) in enumerate(outcomes):
            if theirs:
                theirs.add_note(f"Raised on rank {rank}.")
                raise theirs
        return [value for value, _ in outcomes]

    def leader(self, work: Callable[[], T]) -> T:
        """What `work` returns, or raises, on rank 0 alone."""
        results: list[Any] = self.each(work if self.leads else lambda: None)
        result: T = results[0]
        return result


def appears(path: Path, keep_waiting: Callable[[], bool] = lambda: True) -> bool:
    """Wait until this node sees what another node has made."""
    deadline = time.monotonic() + VISIBILITY_SECONDS
    while not path.exists():
        if time.monotonic() > deadline or not keep_waiting():
            return False
        activity.sleep(0.1)
    return True
