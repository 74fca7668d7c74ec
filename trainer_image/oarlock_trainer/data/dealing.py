"""Which of a step's samples go into which micro-batch of which rank. Every rank works out the same."""

import heapq
import itertools
import math
from typing import NamedTuple

import numpy as np

from oarlock_trainer.data.order import Ids


class Share(NamedTuple):
    """One of the `ranks` model replicas that split each batch."""

    rank: int
    ranks: int
    micro_batch_size: int
    fixed_count: bool = False
    """Whether the number of micro-batches must not follow the samples' lengths, as in a pipeline."""

    def most_micro_batches(self, samples: int) -> int:
        return math.ceil(math.ceil(samples / self.ranks) / self.micro_batch_size)


def for_padding(lengths: Ids, share: Share) -> list[list[int]]:
    """This rank's micro-batches, as indices. All ranks have equally many, since each takes part in collectives.

    They are dealt out by length, so that ranks get equal work and a micro-batch needs little padding.
    """
    own, size = np.argsort(-lengths, kind="stable")[share.rank :: share.ranks].tolist(), share.micro_batch_size
    return [own[number * size : (number + 1) * size] for number in range(share.most_micro_batches(len(lengths)))]


def for_packing(lengths: Ids, share: Share) -> list[list[int]]:
    """As few micro-batches as may be, of near equal tokens. None has more than the largest padded one would."""
    most_tokens = share.micro_batch_size * int(lengths.max())
    fewest = math.ceil(int(lengths.sum()) / (most_tokens * share.ranks))
    for count in itertools.count(share.most_micro_batches(len(lengths)) if share.fixed_count else fewest):
        bins = _balanced(lengths, count * share.ranks)
        if bins[0][0] <= most_tokens:
            break
    # To and fro, so that no rank always gets the fullest of a round.
    places = (n * share.ranks + (share.ranks - 1 - share.rank if n % 2 else share.rank) for n in range(count))
    return [bins[place][2] for place in places]


def _balanced(lengths: Ids, count: int) -> list[tuple[int, int, list[int]]]:
    """Longest first, each into the emptiest bin. Each bin is its tokens, a number and its samples, fullest first."""
    bins: list[tuple[int, int, list[int]]] = [(0, number, []) for number in range(count)]
    order = np.argsort(-lengths, kind="stable")
    for index, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
        tokens, number, held = bins[0]
        held.append(index)
        heapq.heapreplace(bins, (tokens + length, number, held))
    return sorted(bins, key=lambda one: (-one[0], one[1]))
