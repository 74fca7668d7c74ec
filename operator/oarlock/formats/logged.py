"""The lines of metrics.jsonl, which tell what the records of release 0.1.0 do not."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from oarlock.api.base import Json
from oarlock.formats.manifest import Lowest

FILE_NAME = "metrics.jsonl"


def lines(root: Path) -> Iterator[Json]:
    with contextlib.suppress(FileNotFoundError), (root / FILE_NAME).open("rb") as file:
        for line in file:
            with contextlib.suppress(ValueError):  # torn by a kill
                yield json.loads(line)


def lowest(root: Path, until_step: int) -> Lowest | None:
    """The best evaluation on the set of the last one, which is known by its number of tokens."""
    evaluations = [line for line in lines(root) if "eval_loss" in line and line["step"] <= until_step]
    comparable = [line for line in evaluations if line.get("eval_tokens") == evaluations[-1].get("eval_tokens")]
    found = [Lowest(step=line["step"], loss=line["eval_loss"]) for line in comparable]
    return min(found, key=lambda one: one.loss, default=None)
