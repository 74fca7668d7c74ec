"""The lines of metrics.jsonl, which tell what the records of release 0.1.0 do not."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from oarlock.api.base import Json

FILE_NAME = "metrics.jsonl"


def lines(root: Path) -> Iterator[Json]:
    with contextlib.suppress(FileNotFoundError), (root / FILE_NAME).open("rb") as file:
        for line in file:
            with contextlib.suppress(ValueError):  # torn by a kill
                yield json.loads(line)
