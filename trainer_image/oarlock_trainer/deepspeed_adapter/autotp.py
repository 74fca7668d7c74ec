"""Turn modules into AutoTP's tensor-parallel layers, on a process group of our choice.

DeepSpeed's own switch, `tensor_parallel.autotp_size`, replaces the engine's mesh with one that has no stages. Under a
pipeline it would take ranks with different layers for copies of each other.
"""

from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import transformers
from deepspeed.module_inject import layers as autotp
from deepspeed.module_inject.tp_shard import AutoTPMeta

from oarlock_trainer.parallel.cut import Cut
from oarlock_trainer.parallel.families import Family

_TRAINING = AutoTPMeta(training=True)


class Vocabulary(NamedTuple):
    size: int
    """Over all ranks."""
    tensor_group: Any = None
    first_token: int = 0
    """Of those that this rank holds."""


def split_layer(layer: Any, family: Family, group: Any) -> None:
    for path, blocks in family.columns.items():
        layer.set_submodule(path, projection := _by_columns(layer.get_submodule(path), blocks, group))
        projection.mp_group = None  # Each would sum its input's gradient over the group. One sum per input will do.
    for path in family.norms:
        layer.get_submodule(path).register_forward_hook(lambda _, __, out: autotp.ColumnParallel.apply(group, out))
    for path in family.rows:
        layer.set_submodule(path, _by_rows(layer.get_submodule(path), group))
    for path in family.head_norms:
        layer.get_submodule(path).weight.register_hook(lambda gradient: _summed(gradient, group))
    if hasattr(layer, "attn"):  # GPT-2 does not infer the size of its queries from the tensor.
        layer.attn.split_size //= dist.get_world_size(group)


def split_embedding(embedding: Any, group: Any) -> Any:
    embedding.weight.tensor_cut = Cut(0)
    return autotp.VocabParallelEmbedding(embedding, group, tp_meta=_TRAINING)


def split_head(head: Any, group: Any) -> Any:
    """Each rank has a range of the vocabulary. Only the plain loss runs the layer, and it needs all of the logits."""
    head.weight.tensor_cut = Cut(0)
    split = autotp.VocabParallelLinear(head, group, tp_meta=_TRAINING)
    split.gather_output = True
    return split


def vocabulary_of(head: Any) -> Vocabulary:
    """Of an output layer, split or not."""
    if isinstance(head, autotp.VocabParallelLinear):
        return Vocabulary(head.vocab_size, head.mp_group, head.vocab_start_index)
    return Vocabulary(head.out_features)


def _by_columns(projection: Any, blocks: int, group: Any) -> Any:
    _mark(projection, dimension=0, blocks=blocks)
    if projection.bias is not None:
        projection.bias.tensor_cut = Cut(0, blocks)
    if blocks == 1:
        return autotp.LinearLayer(projection, group, tp_meta=_TRAINING)
    sizes = (len(projection.weight) // blocks,) * blocks
    return autotp.SubParamLinearLayer(projection, group, shape=(sizes, -1), tp_meta=_TRAINING)


def _by_rows(projection: Any, group: Any) -> Any:
    _mark(projection, dimension=1, blocks=1)
    return autotp.LinearAllreduce(projection, group, tp_meta=_TRAINING)


def _mark(projection: Any, dimension: int, blocks: int) -> None:
    """AutoTP wants a weight as torch's Linear has it, which is the other way round than GPT-2's."""
    if transposed := isinstance(projection, transformers.Conv1D):
        projection.weight.data = projection.weight.data.t().contiguous()
    projection.weight.tensor_cut = Cut(dimension, blocks, transposed)


def _summed(gradient: torch.Tensor, group: Any) -> torch.Tensor:
    total = gradient.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total, group=group)
    return total
