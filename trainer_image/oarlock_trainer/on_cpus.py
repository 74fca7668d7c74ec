"""What GPUs get from their allocator and from NCCL: gathers with no copy, and memory that is reused or given back."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import deepspeed
import torch
import torch.distributed as dist

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_MOST_MAPPINGS = 65536  # glibc's default
_NEVER = -1
_LARGEST_KEPT_BYTES = 192 * 2**20


def gather_in_place() -> None:
    """gloo's own all-gather goes through a second buffer, which costs page faults, or else stays on a thread's heap."""
    deepspeed.comm.comm.cdb.all_gather_function = _Gather


class _Gather:
    def __init__(self, output_tensor: torch.Tensor, input_tensor: torch.Tensor, group: Any, async_op: bool) -> None:
        parts = output_tensor.detach().view(dist.get_world_size(group), input_tensor.numel())
        parts[dist.get_rank(group)].copy_(input_tensor.detach().flatten())
        self._transfers: list[Any] = [
            dist.broadcast(part, group=group, group_src=rank, async_op=True) for rank, part in enumerate(parts)
        ]
        if not async_op:
            self.wait()

    def wait(self) -> None:
        while self._transfers:
            self._transfers.pop().wait()


@functools.cache
def _mallopt() -> Callable[[int, int], object]:
    return getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)  # Another C library has none.


def return_freed_memory() -> None:
    """Give large blocks a mapping each, which goes back to the system when it is freed.

    glibc cannot fit an aligned block into the hole that an equal one left, so ZeRO-3's gathered layers would stay.
    """
    _mallopt()(_M_MMAP_THRESHOLD, 256 * 1024)
    _mallopt()(_M_MMAP_MAX, _MOST_MAPPINGS)


def keep_freed_memory() -> None:
    """Each step needs it again, and would pay for it in page faults.

    The largest blocks still go back. They seldom fit into a hole, and a model that has them has long steps.
    """
    if not _mallopt()(_M_MMAP_THRESHOLD, _LARGEST_KEPT_BYTES):  # Above the limit of a glibc before 2.35.
        _mallopt()(_M_MMAP_MAX, 0)
    _mallopt()(_M_TRIM_THRESHOLD, _NEVER)


def return_gathered_layers(engine: Any) -> None:
    """The exception to `keep_freed_memory`, under ZeRO-3."""
    coordinator = engine.optimizer.parameter_offload.get_param_coordinator()
    fetch = coordinator.fetch_sub_module

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def fetch_into_mappings(*arguments: Any, **options: Any) -> None:
        return_freed_memory()
        fetch(*arguments, **options)
        keep_freed_memory()

    coordinator.fetch_sub_module = fetch_into_mappings
