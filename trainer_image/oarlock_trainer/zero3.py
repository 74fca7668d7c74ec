"""Where transformers needs help with a model that ZeRO-3 splits as it is made."""

import contextlib
from collections.abc import Iterator
from typing import Any

import deepspeed
from transformers import modeling_utils

from oarlock_trainer.errors import InvalidConfig, one_line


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
