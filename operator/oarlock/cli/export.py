"""`oarlock export`: find a checkpoint, and have the trainer's code make a model of it."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from oarlock.cli import trainer_extra
from oarlock.client import download, volume_access
from oarlock.client.kubectl import Kubectl
from oarlock.client.messages import UserError, remark
from oarlock.formats import retention, stores
from oarlock.formats.errors import Fatal, one_line
from oarlock.formats.manifest import Damaged, Manifest, NewerFormat
from oarlock.formats.objects.path import BucketPath
from oarlock.formats.store import Location
from oarlock_agent import redaction


@dataclass(frozen=True)
class Request:
    step: str
    target: Path
    copies: dict[str, str]
    """This machine's paths, by the field that names the pod's."""
    adapter_only: bool


def from_job(kubectl: Kubectl, name: str, told: volume_access.Whereabouts, request: Request) -> Manifest:
    with _scratch(request) as scratch:
        with volume_access.opened(kubectl, name, told) as opened:
            folder, _ = download.download(opened, request.step, None, scratch)
        return _export(folder, Manifest.read(folder), request, scratch)


def from_store(place: Path | str, request: Request) -> Manifest:
    """Of a bucket's checkpoint, only the weights are fetched."""
    with _scratch(request) as scratch:
        root = place if isinstance(place, Path) else BucketPath.parse(place)
        folder, manifest = _chosen(root, request.step)
        # The run's own downloads spare a second one.
        for mark in folder.absolute().parent.glob("cache/*/.complete") if isinstance(folder, Path) else ():
            (scratch / mark.parent.name).symlink_to(mark.parent)
        return _export(folder, manifest, request, scratch)


def _chosen(root: Location, step: str) -> tuple[Location, Manifest]:
    if isinstance(root, Path) and (root / Manifest.file_name).exists():
        manifest = Manifest.read(root)
        if step not in ("latest", str(manifest.step)):
            raise UserError(f"{root} is the checkpoint of step {manifest.step}; to choose, name the folder above it")
        return root, manifest
    entries = [entry for entry in stores.at(root).history() if entry.manifest]
    if not entries:
        raise UserError(f"there is no checkpoint of the built-in trainer in {root}")
    named = {"latest": entries[0], "best": retention.best(entries)} | {str(e.step): e for e in reversed(entries)}
    if (entry := named.get(step.lstrip("0"))) is None or entry.manifest is None:
        lowest, steps = retention.lowest(entries), ", ".join(map(str, sorted({one.step for one in entries})))
        best = f"its best step, {lowest.step}" if lowest else "an evaluated step"
        raise UserError(f"{root} has no checkpoint of {best if step == 'best' else f'step {step}'}, only of {steps}")
    return entry.folder, entry.manifest


def _export(folder: Location, manifest: Manifest, request: Request, scratch: Path) -> Manifest:
    remark(f"Exporting step {manifest.step}")
    try:
        trainer_extra.export(folder, manifest, request.target, request.copies, request.adapter_only, scratch)
    except (Fatal, OSError):
        raise
    except Exception as error:  # such as a hub that this machine cannot reach
        raise UserError(f"cannot make the model: {redaction.of_text(one_line(error))}") from None
    return manifest


@contextlib.contextmanager
def _scratch(request: Request) -> Iterator[Path]:
    """Beside the target, since a checkpoint may be too large for /tmp."""
    target = request.target
    if request.step == "final":
        raise UserError("final/ is a model already; oarlock download fetches it")
    if target.is_symlink() or (target.exists() and (target.is_file() or any(target.iterdir()) or not target.name)):
        raise UserError(f"{target} exists; move it, or choose another folder with --to")
    if not trainer_extra.is_installed():
        raise UserError("export needs the trainer extra; install oarlock[trainer]")
    trainer_extra.prepare()
    target.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".oarlock-export-", dir=target.absolute().parent) as scratch:
        try:
            yield Path(scratch)
        except (Fatal, Damaged, NewerFormat) as error:
            raise UserError(redaction.of_text(str(error))) from None
