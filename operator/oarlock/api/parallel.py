"""`spec.trainer.parallel`: how one copy of the model is split between ranks."""

from typing import Annotated

from pydantic import Field

from oarlock.api.base import ApiModel, Rule

Size = Annotated[int, Field(ge=1, le=1024)]


class Parallel(ApiModel):
    """Split a model that is too large for ZeRO alone. pipeline * tensor ranks hold one replica of it, and the
    replicas share each batch. For Llama, Mistral, Qwen2, Qwen3 and GPT-2 models. In bf16 and fp16, zero.stage 0 runs
    as stage 1."""

    pipeline: Size = 1
    """Stages, each with a run of layers. Above 1, zero.stage must be 0 or 1, and is 1 if left out."""
    tensor: Size = 1
    """Ranks that split each layer's matrices. It must divide the model's attention heads and key-value heads."""

    @property
    def replica_ranks(self) -> int:
        return self.pipeline * self.tensor


def _size(trainer: str, field: str) -> str:
    return f"(has({trainer}.parallel) && has({trainer}.parallel.{field}) ? {trainer}.parallel.{field} : 1)"


def replica_ranks_in_cel(trainer: str) -> str:
    return f"({_size(trainer, 'pipeline')} * {_size(trainer, 'tensor')})"


TRAINER_RULES = (
    Rule(
        f"{_size('self', 'pipeline')} == 1 || !has(self.zero) || !has(self.zero.stage) || self.zero.stage <= 1",
        "a pipeline works with ZeRO stage 0 or 1: lower the stage, or use parallel.tensor instead",
        ".zero.stage",
    ),
    Rule(
        f"{replica_ranks_in_cel('self')} == 1 || !has(self.task) || self.task == 'CausalLM'",
        "parallel is for task CausalLM: remove it, and use zero.stage 3 for a large model",
        ".parallel",
    ),
    Rule(
        f"{replica_ranks_in_cel('self')} == 1 || !has(self.lora)",
        "parallel does not work with lora: remove it, and use zero.stage 3 for a large model",
        ".parallel",
    ),
)
