"""ZeRO on CPUs: gathers with no copy, as NCCL's are, and gathered layers whose memory goes back."""

from typing import Any

import deepspeed
import torch
import torch.distributed as dist

from oarlock_trainer.runtime.allocator import keep_freed_memory, return_freed_memory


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
