"""Tokenise a source onto the volume, unless an earlier attempt has. Rank 0 does this for all."""

import hashlib
import json
import logging
from collections.abc import Iterator
from pathlib import Path

from oarlock.api.trainer import Trainer
from oarlock_agent import client
from oarlock_trainer import activity
from oarlock_trainer.data import cache
from oarlock_trainer.data.encoding import Encoder, Sample, Tally
from oarlock_trainer.data.sources import Source
from oarlock_trainer.errors import InvalidData
from oarlock_trainer.models import Blueprint

log = logging.getLogger(__name__)


def cache_folder(source: Source, spec: Trainer, blueprint: Blueprint, caches: Path) -> Path:
    data = spec.data
    inputs = [cache.FORMAT_VERSION, source.identity, source.version, blueprint.tokenizer_identity, spec.task]
    inputs += [blueprint.vocabulary_size, data.text_field, data.sequence_length, data.target_length]
    inputs += ["isolateDocuments"] if data.isolate_documents else []
    return caches / f"tokens-{hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:16]}"


def tokenised(field: str, source: Source, spec: Trainer, blueprint: Blueprint, caches: Path) -> Path:
    """The folder of the source's cache."""
    folder = cache_folder(source, spec, blueprint, caches)
    tally = cache.summary(folder)
    if tally is None:
        tally = Tally()
        with activity.watch(f"Tokenising {field}") as progress:
            cache.write(folder, _samples(field, source, spec, blueprint, tally, progress), tally)
        if tally.truncated_rows or tally.dropped_rows:
            client.event("RowsTruncated", f"{field}: {_cuts(tally)}. Raise the length limit to keep them whole.")
    log.info(f"{field}: {tally.samples:,} samples and {tally.tokens:,} tokens from {tally.rows:,} rows; {_cuts(tally)}")
    return folder


def _samples(
    field: str, source: Source, spec: Trainer, blueprint: Blueprint, tally: Tally, progress: activity.Activity
) -> Iterator[Sample]:
    encoder = Encoder(spec, blueprint.tokenizer, blueprint.vocabulary_size, tally)
    for sample in encoder.samples(source.rows(spec.data.text_field)):
        yield sample
        if tally.samples % 256 == 0:
            progress.text = f"Tokenising {field}: {tally.rows:,} rows and {tally.tokens:,} tokens so far"
    if tally.samples == 0:
        why = f"{_cuts(tally)}. Raise data.sequenceLength" if tally.dropped_rows else "it is empty"
        raise InvalidData(f"{field}: {source.name} has nothing to learn from: {why}.")


def _cuts(tally: Tally) -> str:
    dropped = f", and {tally.dropped_rows:,} dropped with no token left to learn" if tally.dropped_rows else ""
    return f"{tally.truncated_rows:,} of {tally.rows:,} rows truncated{dropped}"
