"""When two ways to compute something agree."""

import math
import re
from collections.abc import Callable, Sequence

import torch

from oarlock.formats.errors import one_line
from oarlock_trainer.runtime import devices

_PIECE = 2**22
_NO_MEMORY = re.compile(r"out of memory|ALLOC_FAILED|can't allocate memory")


class Differs(Exception):
    """A fast path does not hold for this model or device. The message says why, in a clause."""


def tolerance(dtype: torch.dtype, device: torch.device, whole_model: bool = False) -> float:
    """Well above rounding, which adds up over a model's layers, and well below a fault. GPUs multiply fp32 as TF32."""
    if dtype == torch.float32 and not devices.is_gpu(device):
        return 1e-3 if whole_model else 1e-4
    return 0.15 if whole_model else 0.04


def require_close(what: str, ours: Sequence[torch.Tensor], plain: Sequence[torch.Tensor], most: float) -> None:
    """By the norm of each difference, as a share of the plain tensor's. Where that is not finite, it cannot judge."""
    for one, other in zip(ours, plain, strict=True):
        # In pieces, since a chunk of logits in fp64 would take gigabytes at the step's peak.
        pieces = zip(*(torch.split(x.flatten(), _PIECE) for x in (one, other)), strict=True)
        squares = sum(torch.stack([(a.double() - b).square().sum(), b.double().square().sum()]) for a, b in pieces)
        difference, size = torch.as_tensor(squares).sqrt().tolist()
        if math.isfinite(size) and not difference <= most * size:
            raise Differs(f"{what} differ from the plain path's by {difference / max(size, 1e-30):.2%}")


def objection(proof: Callable[[], object]) -> str | None:
    """Why `proof` fails, if it does."""
    try:
        proof()
    except Exception as error:
        return reason(error)
    return None


def reason(error: Exception) -> str:
    """A lack of memory is raised again: it says nothing of the path, and has a cure of its own."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or _NO_MEMORY.search(str(error)):
        raise error
    is_ours = isinstance(error, Differs | NotImplementedError)
    return one_line(error) if is_ours else f"{type(error).__name__}: {one_line(error)}"
