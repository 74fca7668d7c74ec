"""`trainer.deterministic`: only kernels that give the same bits each time."""

import contextlib
import os
import re
from collections.abc import Iterator

import torch
import torch._inductor.config
import torch.utils.deterministic

from oarlock.formats.errors import InvalidConfig

_REFUSAL = re.compile(r"([^\n]+?) does not have a deterministic implementation")


@contextlib.contextmanager
def enforced() -> Iterator[None]:
    """Enter it before the first use of a GPU, when cuBLAS and NCCL read their settings."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    os.environ.setdefault("NCCL_ALGO", "Ring")  # Sums inside a switch have no fixed order.
    torch.use_deterministic_algorithms(True)
    torch._inductor.config.deterministic = True  # No kernel that rounds differently is chosen by timing it.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        yield
    except RuntimeError as error:
        if refusal := _REFUSAL.search(str(error)):
            raise InvalidConfig(
                f"trainer.deterministic: this model needs {refusal[1].strip()}, which has no deterministic kernel on "
                "this device. Remove deterministic to train with results that differ by rounding."
            ) from error
        raise
