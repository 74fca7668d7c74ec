"""Read a checkpoint under another tensor size: join each parameter from its saved parts, and cut it anew."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch

from oarlock.formats.errors import CheckpointUnusable
from oarlock.formats.manifest import Layout
from oarlock_trainer.checkpoints.reading import SavedFiles
from oarlock_trainer.deepspeed_adapter.state import EngineState, Piece
from oarlock_trainer.parallel.cut import Cut

Saved = dict[str, Any]


class Recut:
    """Holds one whole parameter at a time."""

    def __init__(self, indexes: Iterable[Saved], layout: Layout, state: EngineState, files: SavedFiles) -> None:
        self._slices, self._state, self._files = layout.tensor, state, files
        self._shapes, self._cuts = state.whole_shapes(), state.cuts()
        self._indexes: dict[int, Saved] = {}
        self._pieces: dict[str, dict[int, list[tuple[Piece, Saved]]]] = defaultdict(lambda: defaultdict(list))
        for index in indexes:
            self._indexes[index["model_part"]] = index
            for saved in index["shards"]:
                for piece in map(Piece._make, saved["pieces"]):
                    self._pieces[piece.parameter][index["model_part"]].append((piece, saved))

    def shard(self, name: str, with_moments: bool) -> Saved:
        """Like a saved shard that holds just this rank's part of the parameter, with tensors in place of places."""
        parts = self._pieces[name]
        if not parts:
            raise CheckpointUnusable(f"the checkpoint lacks the parameter {name}")
        _, any_shard = next(iter(parts.values()))[0]
        moments = any_shard["moments"] if with_moments else {}
        return {
            "weights": self._own(name, None),
            "moments": {moment: self._own(name, moment) for moment in moments},
            "counters": any_shard["counters"],
        }

    def _own(self, name: str, moment: str | None) -> torch.Tensor:
        whole = torch.empty(self._shapes[name])
        first_part = min(self._pieces[name]) // self._slices * self._slices  # Of a tied weight, either stage will do.
        if cut := self._indexes[first_part].get("cuts", {}).get(name):
            for rank in range(self._slices):
                Cut(*cut).put(whole, self._saved_part(name, first_part + rank, moment), rank, self._slices)
        else:
            whole = self._saved_part(name, first_part, moment)
        if own := self._cuts.get(name):
            ranks = self._state.layout.tensor
            whole = own.take(whole, self._state.model_part % ranks, ranks)
        return whole.reshape(-1)

    def _saved_part(self, name: str, model_part: int, moment: str | None) -> torch.Tensor:
        shape, pieces = self._indexes[model_part]["shapes"][name], self._pieces[name][model_part]
        if sum(piece.length for piece in {piece for piece, _ in pieces}) != math.prod(shape):
            raise CheckpointUnusable(f"the checkpoint lacks a part of the parameter {name}")
        part = torch.empty(shape)
        for piece, saved in pieces:
            place = saved["moments"][moment] if moment else saved["weights"]
            self._files.copy(place, piece.offset, part.view(-1).narrow(0, piece.start, piece.length))
        self._files.finish()
        return part
