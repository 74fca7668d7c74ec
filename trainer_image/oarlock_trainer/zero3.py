"""Where transformers and the C library need help with a model that ZeRO-3 splits as it is made."""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any

import deepspeed
from transformers import modeling_utils

from oarlock_trainer.errors import InvalidConfig, one_line

_M_MMAP_THRESHOLD = -3


def return_freed_memory() -> None:
    """Give each large block of host memory a mapping of its own, which ends when the block is freed.

    glibc cannot fit an aligned block into the hole that an equal one left, so each gathered layer would stay for good.
    """
    with contextlib.suppress(AttributeError):  # Another C library.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 256 * 1024)


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """Around `from_pretrained`. It ties two weights if they are equal, and split ones are empty, so all would be."""
    are_equal = modeling_utils._tied_params_are_equal

    def are_equal_when_whole(first: Any, second: Any) -> bool:
        with deepspeed.zero.GatheredParameters([first, second]):
            return bool(are_equal(first, second))

    modeling_utils._tied_params_are_equal = are_equal_when_whole
    try:
        yield
    except RuntimeError as error:
        if "size mismatch" not in str(error):
            raise
        raise InvalidConfig(f"trainer.model.config does not fit the pretrained weights: {one_line(error)}") from None
    finally:
        modeling_utils._tied_params_are_equal = are_equal
