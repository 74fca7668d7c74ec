"""A rank's share of its pod's processor cores."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import torch

# For cgroup v2, then v1. Together they hold the quota and its period.
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


def per_rank(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    cores = len(os.sched_getaffinity(0))
    for names in _QUOTA_FILES:
        with contextlib.suppress(OSError, ValueError):  # The other cgroup version, or a quota of "max".
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in names).split())
            cores = min(cores, quota // period) if quota > 0 else cores
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
