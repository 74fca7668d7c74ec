"""A source's samples, with all that its owner is to be told of them noted in a tally."""

import datetime
import itertools
from collections.abc import Iterator

from oarlock.api.trainer import Trainer
from oarlock.formats.errors import InvalidData
from oarlock.formats.tally import Tally
from oarlock_trainer.data.encoding import Encoder
from oarlock_trainer.data.rows import Schema
from oarlock_trainer.data.samples import Sample
from oarlock_trainer.data.sources import Source
from oarlock_trainer.model.blueprint import Blueprint

_EXAMPLES = 3


def samples(source: Source, spec: Trainer, blueprint: Blueprint, tally: Tally) -> Iterator[Sample]:
    """The tally is complete once they have run out, but for the counts of samples and tokens."""
    tally.date = tally.date or datetime.datetime.now().isoformat(timespec="seconds")
    schema, now = Schema.of(spec.data), datetime.datetime.fromisoformat(tally.date)
    encoder = Encoder(spec, blueprint.tokenizer, blueprint.vocabulary_size, tally, now)
    made = encoder.samples(source.rows(schema, tally))
    for sample in itertools.islice(made, _EXAMPLES):
        tally.examples.append(sample.shown(blueprint.tokenizer))
        yield sample
    yield from made
    tally.kinds, tally.used_columns = sorted(schema.kinds_met), sorted(schema.used)
    tally.unused_columns = sorted(schema.unused)
    if not tally.examples:
        why = "it is empty"
        if tally.dropped_rows:
            why = f"{tally.cuts}. Raise data.sequenceLength"
        elif tally.unmarked_rows:
            why = "the weights or masks of its rows leave no token to learn"
        raise InvalidData(f"{source.field}: {source.name} has nothing to learn from: {why}.")
