"""Gives a run that release 0.1.0 began the provenance that its records lack, and keeps it on the tokens that it had.

That release read some data differently, so its token cache is the only sure source of them.
"""

import contextlib
import glob
import hashlib
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from oarlock.api.trainer import Trainer
from oarlock_agent import client
from oarlock_trainer import optimization
from oarlock_trainer.checkpoints import logged
from oarlock_trainer.checkpoints.manifest import Completion, Manifest, Record
from oarlock_trainer.checkpoints.provenance import Change, DataRecord, Parent, Provenance
from oarlock_trainer.checkpoints.resume import another_run
from oarlock_trainer.data import cache
from oarlock_trainer.data.cache import TokenSet
from oarlock_trainer.data.rows import Chat, Pair, Row, Schema, Text
from oarlock_trainer.data.sources import Files, HubDataSet, Source
from oarlock_trainer.data.tally import Tally
from oarlock_trainer.data.windows import WINDOW_CHARACTERS
from oarlock_trainer.errors import Fatal
from oarlock_trainer.identity.reruns import Saved
from oarlock_trainer.identity.tokens import TokenCaches
from oarlock_trainer.models import Blueprint

_SAMPLES_SEARCHED_FOR_STOPS = 1000
_OLD_COLUMNS = {"input_ids", "labels", "attention_mask", "messages", "prompt", "completion"}


def data_records(
    root: Path, newest: Record, caches: TokenCaches, train: Source, held_out: Source | None
) -> tuple[DataRecord, DataRecord | None]:
    label, _ = _old_identity(train)
    if label != newest.fingerprint["data"]:
        raise another_run(root, newest.step, f"the data has changed, from {newest.fingerprint['data']} to {label}")
    if caches.blueprint.chat_template or caches.spec.data.ignore_columns:
        raise another_run(root, newest.step, "it began without model.chatTemplate and data.ignoreColumns")
    record = _from_old_cache(train, caches)
    if record is None:
        old = [folder for folder in cache.folders(caches.folder) if (one := cache.summary(folder)) and not one.digest]
        record = caches.record(train, None, needs_cache=True)
        # A file's new time hides its cache, and so does a change that the fingerprint missed.
        if not (record.digest in map(cache.digest, old) if old else _was_read_alike(train, caches)):
            why = "the data or the tokenizer has changed" if old else "its token cache is gone"
            raise another_run(
                root,
                newest.step,
                f"release 0.1.0 began it, {why}, and this trainer cannot prove that it makes the same tokens",
                "Undo that, or use the trainer image of that release,",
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
    (label, version), data, blueprint = _old_identity(source), caches.spec.data, caches.blueprint
    key = [1, label, version, blueprint.tokenizer_identity, caches.spec.task, blueprint.vocabulary_size]
    key += [data.text_field, data.sequence_length, data.target_length]
    folder = caches.folder / f"tokens-{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]}"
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
        label=label,
        cache=folder.name,
        rows=tally.rows,
        samples=tally.samples,
        tokens=tally.tokens,
        stop_tokens=sorted(ends & added),
    )


def _old_identity(source: Source) -> tuple[str, str]:
    """The set's name in fingerprints, and what else told one of its caches from another."""
    if isinstance(source, HubDataSet):
        return source.full_name, ""
    content, edits, paths = hashlib.sha256(), hashlib.sha256(), _old_files(source.name)
    for path in paths:
        size = path.stat().st_size
        content.update(b"%d:" % size)
        with path.open("rb") as file:
            for offset in (0, size // 2, size - (1 << 16)) if size > 1 << 20 else (0,):
                file.seek(offset)
                content.update(file.read(1 << 16 if size > 1 << 20 else size))
        edits.update(b"%d:" % path.stat().st_mtime_ns if size > 1 << 20 else b"")
    edits.update(" ".join("".join(path.suffixes) for path in paths).encode())
    return f"{len(paths)} files, digest {content.hexdigest()[:16]}", edits.hexdigest()


def _old_files(pattern: str) -> list[Path]:
    def under(path: Path) -> Iterator[Path]:
        if path.is_file():
            yield path
        elif path.is_dir() and path.name != "lost+found":
            for child in path.iterdir():
                yield from () if child.name.startswith((".", "_SUCCESS", "__MACOSX", "README.md")) else under(child)

    matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
    return sorted({file for match in matches for file in under(Path(match))})


def _was_read_alike(source: Source, caches: TokenCaches) -> bool:
    """Whether the set meets none of the rules that have changed since."""
    words, schema = caches.blueprint.tokenizer, Schema.of(caches.spec.data)
    if not isinstance(source, Files) or source.paths != _old_files(source.name):
        return False
    if words("a")["input_ids"] != words(text_target="a")["input_ids"]:
        return False
    typed = tuple(filter(None, (words.bos_token, words.eos_token)))

    def is_plain(*texts: str) -> bool:
        return not any(text.startswith(typed) or text.rstrip().endswith(typed) for text in texts)

    def is_alike(row: Row) -> bool:
        if isinstance(row, Text):
            return row.starts and row.ends and len(row.text) <= WINDOW_CHARACTERS and is_plain(row.text)
        if isinstance(row, Pair):
            return is_plain(row.prompt, row.completion)
        return not isinstance(row, Chat) or _is_plain_chat(row, caches.blueprint)

    alike = all(map(is_alike, source.rows(schema, Tally())))
    return (
        alike
        and schema.used <= {*_OLD_COLUMNS, schema.text_field.lower()}
        and not ("chat" in schema.kinds_met and "prompt" in schema.used)
    )


def _is_plain_chat(chat: Chat, blueprint: Blueprint) -> bool:
    """Only roles and words, and a template under which each answer is its words and one special token."""
    words, messages = blueprint.tokenizer, chat.messages
    if any(len(message) > 2 for message in messages) or "strftime_now" in str(words.chat_template):
        return False
    text, added = words.apply_chat_template(messages, tokenize=False), words.get_added_vocab()
    for turn in (number for number, message in enumerate(messages) if message["role"] == "assistant"):
        before = words.apply_chat_template(messages[:turn], tokenize=False, add_generation_prompt=True) if turn else "?"
        through = words.apply_chat_template(messages[: turn + 1], tokenize=False)
        rest = through.removeprefix(before).strip().removeprefix(messages[turn]["content"].strip())
        if not text.startswith(through) or rest not in added or "endgeneration" in str(words.chat_template):
            return False
    return True
