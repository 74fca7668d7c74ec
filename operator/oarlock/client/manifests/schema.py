"""The schema of a TrainingJob, as `make generate` stores it. To build it would slow every command's start."""

import functools
import json
from pathlib import Path

from oarlock.api.base import Json


@functools.cache
def job_schema() -> Json:
    schema: Json = json.loads(Path(__file__).with_suffix(".json").read_bytes())
    return schema
