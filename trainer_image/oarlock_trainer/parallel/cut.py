"""Which elements of a parameter each rank of a tensor group holds. Checkpoints store it, so it must never change."""

from typing import NamedTuple

import torch


class Cut(NamedTuple):
    dimension: int
    """Of the rank's own tensor. Where it does not divide, the first ranks get one more."""
    blocks: int = 1
    """A fused matrix, such as query, key and value in one, is cut block by block."""
    transposed: bool = False
    """Whether the rank holds its part the other way round than the Hugging Face model does."""

    def take(self, whole: torch.Tensor, rank: int, ranks: int) -> torch.Tensor:
        turned = whole.t() if self.transposed else whole
        return turned.index_select(self.dimension, self._positions(turned, rank, ranks))

    def put(self, whole: torch.Tensor, part: torch.Tensor, rank: int, ranks: int) -> None:
        turned = whole.t() if self.transposed else whole
        turned.index_copy_(self.dimension, self._positions(turned, rank, ranks), part)

    def _positions(self, turned: torch.Tensor, rank: int, ranks: int) -> torch.Tensor:
        positions = torch.arange(turned.shape[self.dimension], device=turned.device)
        return positions.view(self.blocks, -1).tensor_split(ranks, dim=1)[rank].flatten()


def cut_of(parameter: torch.Tensor) -> Cut | None:
    """None if every rank of the tensor group holds all of it."""
    return getattr(parameter, "tensor_cut", None)
