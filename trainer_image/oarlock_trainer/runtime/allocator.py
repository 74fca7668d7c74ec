"""Tunes glibc's malloc to do for a CPU what torch's allocator does for a GPU: reuse memory, or give it back."""

import ctypes
import functools
from collections.abc import Callable

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_MOST_MAPPINGS = 65536  # glibc's default
_NEVER = -1
_LARGEST_KEPT_BYTES = 192 * 2**20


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
