"""The arithmetic of splitting."""

import itertools
import random

import pytest
import torch

from oarlock_trainer.parallel.cut import Cut
from oarlock_trainer.parallel.mesh import Mesh, balanced_stages


@pytest.mark.parametrize(
    ("before", "after", "counts"),
    [(0, 0, [2, 2, 2, 2]), (20, 20, [1, 3, 3, 1]), (0, 500, [2, 2, 3, 1])],
    ids=["no embeddings", "embeddings of two layers", "a huge output layer"],
)
def test_stages_make_room_for_the_embeddings(before, after, counts):
    assert [len(layers) for layers in balanced_stages(4, 8, 10, before, after)] == counts


def test_no_other_split_has_a_smaller_largest_stage():
    draw = random.Random(0)
    for _ in range(300):
        layers, per_layer, before, after = draw.randint(1, 9), *(draw.randint(1, top) for top in (20, 60, 60))
        stages = draw.randint(1, layers)

        def largest(bounds, per_layer=per_layer, before=before, after=after):
            sizes = [(end - start) * per_layer for start, end in itertools.pairwise(bounds)]
            sizes[0] += before
            sizes[-1] += after
            return max(sizes)

        split = balanced_stages(stages, layers, per_layer, before, after)
        others = ([0, *cuts, layers] for cuts in itertools.combinations(range(1, layers), stages - 1))
        assert len(split) == stages and all(split)
        assert list(itertools.chain(*split)) == list(range(layers))
        assert largest([0, *(stage.stop for stage in split)]) == min(map(largest, others))


def test_a_tensor_group_is_a_run_of_neighbouring_ranks():
    mesh = Mesh(pipeline=2, data=3, tensor=4)
    groups = [list(ranks) for _, ranks in itertools.groupby(range(24), lambda rank: mesh.place_of(rank)[:2])]
    assert groups == [list(range(first, first + 4)) for first in range(0, 24, 4)]


def test_a_cut_is_what_checkpoints_were_written_with():
    whole = torch.arange(12).view(2, 6)
    assert Cut(0, blocks=2, transposed=True).take(whole, 0, 2).tolist() == [[0, 6], [1, 7], [3, 9], [4, 10]]
    assert Cut(1).take(whole, 3, 4).tolist() == [[5], [11]]


def test_the_parts_of_any_cut_make_the_whole_again():
    draw = random.Random(0)
    for _ in range(100):
        cut, ranks = Cut(draw.randint(0, 1), draw.randint(1, 3), draw.random() < 0.5), draw.randint(1, 4)
        whole = torch.rand(cut.blocks * draw.randint(4, 7), cut.blocks * draw.randint(4, 7))
        joined, parts = torch.zeros_like(whole), [cut.take(whole, rank, ranks) for rank in range(ranks)]
        for rank, part in enumerate(parts):
            cut.put(joined, part, rank, ranks)
        assert sum(part.numel() for part in parts) == whole.numel()
        assert torch.equal(joined, whole)
