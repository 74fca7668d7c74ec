"""How the ranks agree about the volume: on a gloo group of their own, so that the saver's thread can use it too."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as dist

T = TypeVar("T")

# A slow volume is no fault. The agent tells slow from hung.
_TIMEOUT = timedelta(hours=12)


class Peers:
    """Every method is collective, and one thread at a time may call them."""

    def __init__(self) -> None:
        self.rank, self.count = dist.get_rank(), dist.get_world_size()
        self.leads = self.rank == 0
        self._group = dist.new_group(backend="gloo", timeout=_TIMEOUT)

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
