"""Gives a run that release 0.1.0 began the provenance that its records lack, and keeps it on the tokens that it had.

That release read some data differently, so its token cache is the only sure source of them.
"""

import contextlib
import json
import math
import shutil
from pathlib import Path

import numpy as np

from oarlock.api.trainer import Trainer
from oarlock_agent import client
from oarlock_trainer import activity, optimization
from oarlock_trainer.checkpoints import logged
from oarlock_trainer.checkpoints.manifest import Completion, Manifest, Record
from oarlock_trainer.checkpoints.provenance import Change, DataRecord, Parent, Provenance
from oarlock_trainer.checkpoints.resume import another_run
from oarlock_trainer.data import cache
from oarlock_trainer.data.cache import TokenSet
from oarlock_trainer.data.sources import Source
from oarlock_trainer.data.tally import Tally
from oarlock_trainer.errors import Fatal
from oarlock_trainer.identity import first_release
from oarlock_trainer.identity.reruns import Saved
from oarlock_trainer.identity.tokens import TokenCaches
from oarlock_trainer.models import Blueprint

_SAMPLES_SEARCHED_FOR_STOPS = 1000


def data_records(
    root: Path, newest: Record, caches: TokenCaches, train: Source, held_out: Source | None
) -> tuple[DataRecord, DataRecord | None]:
    label, _ = first_release.identity(train)
    if label != newest.fingerprint["data"]:
        raise another_run(root, newest.step, f"the data has changed, from {newest.fingerprint['data']} to {label}")
    if caches.blueprint.chat_template or caches.spec.data.ignore_columns:
        raise another_run(root, newest.step, "it began without model.chatTemplate and data.ignoreColumns")
    record = _from_old_cache(train, caches)
    if record is None:
        old = [folder for folder in cache.folders(caches.folder) if (one := cache.summary(folder)) and not one.digest]
        if is_plain := first_release.is_plain_text(train, caches):
            with activity.watch(f"Tokenising {train.field}"):
                samples = first_release.samples_of_plain_text(train, caches)
                cache.write(first_release.cache_folder(train, caches), samples, Tally())
        record = _from_old_cache(train, caches) or caches.record(train, None, needs_cache=True)
        # A file's new time hides its cache, and so does a change that the fingerprint missed.
        if not (
            record.digest in map(cache.digest, old) if old else is_plain or first_release.was_read_alike(train, caches)
        ):
            shutil.rmtree(caches.folder / record.cache)  # Or the next try would take it for the run's own.
            why = "the data or the tokenizer has changed" if old else "its token cache is gone"
            raise another_run(
                root,
                newest.step,
                f"release 0.1.0 began it, {why}, and this trainer cannot prove that it makes the same tokens",
                "Undo that, put its cache/ back, or use the trainer image of that release,",
            )
    return record, _from_old_cache(held_out, caches) if held_out else None


def saved(root: Path, record: Record, latest: Manifest | None, spec: Trainer, now: Provenance) -> Saved:
    """Its settings are taken to be the job's, but for what the record and the logged rates show."""
    is_evaluated = now.eval and latest and str(latest.eval_set).endswith(now.eval.label)
    provenance = now.model_copy(
        update={
            "uid": None,
            "versions": now.versions | {"the trainer": "0.1.0"},
            "total_steps": record.step if isinstance(record, Completion) else now.total_steps,
            "eval": now.eval if is_evaluated else None,
            "parent": now.start_from and Parent(start_from=now.start_from),
        }
    )
    rate_after, others = optimization.rates(spec, now.total_steps), []
    for line in logged.lines(root):
        if line.get("writer") == record.writer and line["step"] <= min(record.step, now.total_steps):
            step, was, rate = line["step"], line["learning_rate"], rate_after(line["step"] - 1)
            if not math.isclose(was, rate, rel_tol=1e-9):
                others = [Change(step=record.step, setting=f"learning rate at step {step}", was=was, now=rate)]
    return Saved(record.step, provenance, tuple(others))


def tell_of_config(blueprint: Blueprint) -> None:
    with contextlib.suppress(Fatal):
        kept, asked = blueprint.config.get_text_config(), blueprint.configured(overlaid=False).get_text_config()
        if (rope := getattr(kept, "rope_parameters", None)) != getattr(asked, "rope_parameters", None):
            client.event(
                "ConfigKept",
                f"Release 0.1.0 began this run with the rope_parameters {json.dumps(rope)}, which are not what "
                "model.config asks for. The run keeps them. Start afresh to get the others.",
            )


def _from_old_cache(source: Source, caches: TokenCaches) -> DataRecord | None:
    folder, data, blueprint = first_release.cache_folder(source, caches), caches.spec.data, caches.blueprint
    if (tally := cache.summary(folder)) is None:
        return None
    # What ends the last answer of a sample that was not cut.
    samples, added = TokenSet(folder), set(blueprint.tokenizer.get_added_vocab().values())
    whole = (samples[number] for number in range(min(len(samples), _SAMPLES_SEARCHED_FOR_STOPS)))
    ends = {int(ids[np.flatnonzero(learned)[-1]]) for ids, learned, _ in whole if len(ids) < data.sequence_length}
    content = caches.content(source)
    return DataRecord(
        source=source.name,
        content=content,
        inputs=caches.inputs(content),
        digest=cache.digest(folder),
        label=first_release.identity(source)[0],
        cache=folder.name,
        rows=tally.rows,
        samples=tally.samples,
        tokens=tally.tokens,
        stop_tokens=sorted(ends & added),
    )
