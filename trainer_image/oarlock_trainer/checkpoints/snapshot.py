"""Copy a rank's state into reused host memory, so that training can go on while it is written."""

import copy
import mmap
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

Keys = tuple[Any, ...]
_ALIGNMENT = 64
# One core cannot use all of the memory's bandwidth, and torchrun leaves torch one thread per rank.
_COPY_THREADS = 4
_CHUNK_BYTES = 16 * 2**20
# The copies must leave room for the next step, and for the pages being written.
_HEADROOM = 1.5
# Limit, usage, statistics and the statistic for cached files: for cgroup v2, then v1.
_CGROUP_FILES = (
    ("memory.max", "memory.current", "memory.stat", ("active_file", "inactive_file")),
    (
        "memory/memory.limit_in_bytes",
        "memory/memory.usage_in_bytes",
        "memory/memory.stat",
        ("total_active_file", "total_inactive_file"),
    ),
)


def tensors_in(content: Any, keys: Keys = ()) -> Iterator[tuple[Keys, torch.Tensor]]:
    """Each tensor in nested dicts and lists, with the keys that lead to it."""
    if isinstance(content, torch.Tensor):
        yield keys, content
    elif isinstance(content, dict | list | tuple):
        for key, value in content.items() if isinstance(content, dict) else enumerate(content):
            yield from tensors_in(value, (*keys, key))


def available_memory_bytes(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """What this container can still take, within its own limit and the node's memory."""
    available = int(psutil.virtual_memory().available)
    for limit, usage, statistics, cache in _CGROUP_FILES:
        with suppress(OSError, ValueError, KeyError):  # The other cgroup version, or a limit of "max".
            counts = dict(line.split() for line in (cgroup / statistics).read_text().splitlines())
            used = int((cgroup / usage).read_text()) - sum(int(counts[name]) for name in cache)
            available = min(available, int((cgroup / limit).read_text()) - used)
    return available


def shortage(ranks: list[tuple[str, int, float]]) -> int:
    """The bytes that the tightest pod lacks for its copies. Each rank gives its pod, its need and what is available."""
    needed: Counter[str] = Counter()
    for pod, missing, _ in ranks:
        needed[pod] += missing
    return int(max(0, *(needed[pod] * _HEADROOM - available for pod, _, available in ranks)))


class HostBuffers:
    """One block of host memory that holds one copy at a time."""

    def __init__(self) -> None:
        self._block = memoryview(b"")
        self._pinned_at: int | None = None

    @property
    def size_bytes(self) -> int:
        return len(self._block)

    def missing_bytes(self, content: Any) -> int:
        """How much more memory a copy of `content` would take."""
        return max(0, sum(_padded(storage.nbytes()) for storage in _storages(content).values()) - self.size_bytes)

    def copy(self, content: Any) -> Any:
        """A deep copy whose tensors live in the block, and share memory as the originals do. It ends the last copy."""
        storages = _storages(content)
        on_gpu = any(storage.device.type == "cuda" for storage in storages.values())
        if missing := self.missing_bytes(content):
            self._allocate(self.size_bytes + missing, pin=on_gpu)

        copies, offset = {}, 0
        chunks: list[tuple[torch.Tensor, torch.Tensor]] = []
        for identity, storage in storages.items():
            # frombuffer makes a storage of just this range; torch.save would write all that lies behind a slice.
            target = torch.frombuffer(self._block, dtype=torch.uint8, offset=offset, count=storage.nbytes())
            source = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
            if source.is_cpu and len(source) > 2**20:
                chunks += zip(torch.split(target, _CHUNK_BYTES), torch.split(source, _CHUNK_BYTES), strict=True)
            else:
                target.copy_(source, non_blocking=True)
            copies[identity] = target.untyped_storage()
            offset += _padded(storage.nbytes())
        with ThreadPoolExecutor(_COPY_THREADS, "copier") as threads:
            list(threads.map(lambda pair: np.copyto(pair[0].numpy(), pair[1].numpy()), chunks))
        if on_gpu:
            torch.cuda.synchronize()

        replacements = {}
        for _, tensor in tensors_in(content):
            if tensor.numel():
                twin = torch.empty(0, dtype=tensor.dtype)
                twin.set_(copies[_identity(tensor)], tensor.storage_offset(), tensor.shape, tensor.stride())
            else:
                twin = torch.empty(tensor.shape, dtype=tensor.dtype)
            replacements[id(tensor)] = twin
        return copy.deepcopy(content, replacements)

    def _allocate(self, size: int, pin: bool) -> None:
        if self._pinned_at is not None:
            torch.cuda.cudart().cudaHostUnregister(self._pinned_at)  # type: ignore[no-untyped-call]
            self._pinned_at = None
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        # A forked data loader would otherwise make the next copy duplicate every page.
        memory.madvise(mmap.MADV_DONTFORK)
        with suppress(OSError):  # Fewer page faults in the first copy, where the kernel has huge pages.
            memory.madvise(mmap.MADV_HUGEPAGE)
        self._block = memoryview(memory)
        if pin:  # In place, because torch's pinned allocator rounds up to a power of two.
            address = torch.frombuffer(self._block, dtype=torch.uint8).data_ptr()
            torch.cuda.check_error(torch.cuda.cudart().cudaHostRegister(address, size, 0))  # type: ignore[no-untyped-call]
            self._pinned_at = address


def _storages(content: Any) -> dict[tuple[torch.device, int], torch.UntypedStorage]:
    return {_identity(tensor): tensor.untyped_storage() for _, tensor in tensors_in(content) if tensor.numel()}


def _identity(tensor: torch.Tensor) -> tuple[torch.device, int]:
    return tensor.device, tensor.untyped_storage().data_ptr()


def _padded(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
