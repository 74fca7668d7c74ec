"""What `oarlock check` asks of the trainer: a job's model and data, as a run would find them, with nothing stored."""

from collections.abc import Iterator
from pathlib import Path

from oarlock.api.trainer import Trainer
from oarlock.formats.tally import DataReport, Tally, counted
from oarlock_trainer.data import preparation, sources
from oarlock_trainer.engines import optimization
from oarlock_trainer.model.blueprint import Blueprint
from oarlock_trainer.parallel.families import family_of


def count_parameters(spec: Trainer, scratch: Path) -> tuple[int, int]:
    """All of them, and the trained ones."""
    blueprint = Blueprint(spec, scratch)
    if spec.parallel.replica_ranks > 1:
        family_of(blueprint.config, spec.parallel)
    return blueprint.count_parameters()


def read_data(spec: Trainer, scratch: Path, volume: Path | None) -> Iterator[DataReport]:
    train, held_out = sources.of(spec.data, volume)
    blueprint = Blueprint(spec, scratch, with_weights=False)
    blueprint.check_before_a_new_run()
    for source in filter(None, (train, held_out)):
        tally, longest = Tally(), 0
        for sample in preparation.samples(source, spec, blueprint, tally):
            tally.samples, tally.tokens = tally.samples + 1, tally.tokens + len(sample.ids)
            longest = max(longest, int(sample.learned.sum()))
        blueprint.check_target_length(longest)
        remarks, warnings = [*source.remarks(), *tally.remarks()], tally.warnings()
        if source is train:
            steps = optimization.total_steps(spec, tally.samples)
            warnings += optimization.check_rates(spec, steps)
            epochs = steps * spec.global_batch_size / tally.samples
            remarks.append(f"the job makes {counted(steps, 'step')}, or {epochs:.3g} passes over it")
        yield DataReport(source.field, source.name, tally, remarks, [message for _, message in warnings])
