"""The command line's one way into the trainer, whose libraries are optional and take seconds to import."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from oarlock.api.trainer import Trainer
from oarlock.formats.tally import DataReport

if TYPE_CHECKING:
    from oarlock.formats.manifest import Manifest
    from oarlock.formats.store import Location


def is_installed() -> bool:
    return all(importlib.util.find_spec(name) for name in ("torch", "transformers", "deepspeed"))


def prepare() -> None:
    """Before the first import of a library that the trainer uses."""
    from oarlock_trainer.runtime import environment, workspace

    environment.prepare(gpus_per_node=0)
    workspace.OUTAGE_SECONDS = 5  # Somebody is waiting.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")


def fetch_small_files(name: str, scratch: Path) -> Path:
    from oarlock_trainer.model import downloads

    return downloads.fetch("trainer.model", name, "main", scratch, weights=False).folder


def count_parameters(spec: Trainer, scratch: Path) -> tuple[int, int]:
    from oarlock_trainer import dry_run

    return dry_run.count_parameters(spec, scratch)


def read_data(spec: Trainer, scratch: Path, volume: Path | None) -> Iterable[DataReport]:
    from oarlock_trainer import dry_run

    return dry_run.read_data(spec, scratch, volume)


def export(
    folder: Location, manifest: Manifest, target: Path, copies: dict[str, str], adapter_only: bool, scratch: Path
) -> None:
    from oarlock_trainer import checkpoint_export

    checkpoint_export.write(folder, manifest, target, copies, adapter_only, scratch)
