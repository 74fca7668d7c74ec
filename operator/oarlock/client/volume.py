"""Reads a volume or a bucket, through a Python process that runs beside it."""

import contextlib
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import IO, TYPE_CHECKING, Any

from oarlock.client import volume_script
from oarlock.client.kubectl import output_of
from oarlock.client.messages import UserError
from oarlock.formats.objects.path import is_url

if TYPE_CHECKING:
    from oarlock.api.job import TrainingJob

_BROWSE = ["-m", "oarlock.formats.bucket.browse"]


def script(module: ModuleType) -> list[str]:
    """Python's arguments to run a module of ours in an image that lacks it."""
    return ["-IS", "-c", Path(str(module.__file__)).read_text(encoding="utf-8")]


@dataclass(frozen=True)
class Volume:
    python: list[str]
    """The command that runs Python beside it."""
    root: str
    description: str
    job: "TrainingJob | None" = None
    """The one that it was reached through, unless that is deleted."""

    def ask(self, question: str, *arguments: object) -> Any:
        with self.stream(question, *arguments) as output:
            answer = output.read()
        try:
            return json.loads(answer)
        except ValueError:
            raise UserError(f"the answer about {self.description} was cut short; try again") from None

    def stream(self, question: str, *arguments: object) -> contextlib.AbstractContextManager[IO[bytes]]:
        program = _BROWSE if is_url(self.root) else script(volume_script)
        return output_of([*self.python, *program], [question, self.root, *arguments])


def on_this_machine(folder: Path | str) -> Volume:
    """A bucket is read with the credentials in the user's own environment."""
    return Volume([sys.executable], str(folder), str(folder))
