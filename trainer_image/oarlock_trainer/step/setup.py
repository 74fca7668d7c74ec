"""Puts a job's step together from the paths that hold for it."""

import dataclasses
from pathlib import Path

from oarlock.api.base import Json
from oarlock.api.trainer import Trainer
from oarlock_trainer.data.batches import Collator
from oarlock_trainer.data.cache import TokenSet
from oarlock_trainer.engines.engine import Engine
from oarlock_trainer.engines.loss import Loss
from oarlock_trainer.model.blueprint import Blueprint
from oarlock_trainer.runtime import devices
from oarlock_trainer.runtime.group import Group
from oarlock_trainer.step import attention
from oarlock_trainer.step.chunked_loss import ChunkedLoss
from oarlock_trainer.step.compile_cache import CompileCache
from oarlock_trainer.step.compiling import Compiler
from oarlock_trainer.step.cross_entropy import LogitTransform
from oarlock_trainer.step.loss import PlainLoss
from oarlock_trainer.step.model_proofs import ModelProofs
from oarlock_trainer.step.paths import Chooser


class Step:
    def __init__(
        self,
        spec: Trainer,
        engine: Engine,
        group: Group,
        blueprint: Blueprint,
        samples: TokenSet,
        caches: Path,
        stored: Json | None,
    ) -> None:
        """Collective, once the model has its weights. `stored` is what `as_json` gave for the checkpoint."""
        # Text is cut into samples of the full length, but for the last.
        ragged = spec.task != "CausalLM" or samples.tokens <= (len(samples) - 1) * spec.data.sequence_length
        if ragged:
            devices.expect_many_shapes(group.device)
        gpu, dtype = group.device if devices.is_gpu(group.device) else None, devices.DTYPES[str(spec.precision)]
        padding = Collator(blueprint.pad_id, blueprint.decoder_start_id, spec.data.sequence_length, gpu)
        proofs = ModelProofs(engine, padding, samples[0], dtype)
        self._paths = chosen = Chooser(spec, blueprint.config, engine, group, ragged).choose(proofs, stored)
        self.collator = dataclasses.replace(padding, packs=chosen.attention is not None)
        if chosen.attention:
            attention.use(engine.model, chosen.attention)
        self.loss: Loss = PlainLoss()
        if chosen.logit_transform:
            self.loss = ChunkedLoss(engine.model, LogitTransform(*chosen.logit_transform))

        self._group, self._compiler = group, None
        self._kept_compilations: int | None = None
        if spec.compile:
            self._cache = CompileCache(caches, group, engine.pipeline_stage)
            self._compiler = Compiler(spec.compile.backend, chosen, group.device, dtype)
            self._compiler.compile_blocks(engine.model, ragged or self.collator.packs)
            if isinstance(self.loss, ChunkedLoss):
                self.loss.softmax_step = self._compiler.compiled(self.loss.softmax_step)

    def ended(self) -> None:
        """Collective. Call it after each step."""
        if self._compiler is None:
            return
        if self._kept_compilations is None:
            self._compiler.agree(self._group)
        if self._compiler.compilations != self._kept_compilations:
            self._kept_compilations = self._compiler.compilations
            self._cache.keep()

    def as_json(self) -> Json:
        """Collective."""
        if self._compiler:
            self._compiler.agree(self._group)
        return dataclasses.asdict(self._paths)
