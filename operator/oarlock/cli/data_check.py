"""`oarlock check --data`: the job's data through the trainer's own reader and encoder, with nothing stored."""

import tempfile
from pathlib import Path

from oarlock.api.job import CHECKPOINT_DIR, TrainingJob
from oarlock.api.status import Member
from oarlock.api.trainer import Trainer
from oarlock.cli import trainer_extra
from oarlock.cli.local.container import LOCAL_DEFAULTS, ContainerSetup
from oarlock.client.manifests import validation
from oarlock.client.manifests.documents import Document
from oarlock.client.messages import UserError
from oarlock.formats.errors import Fatal, one_line
from oarlock.formats.tally import DataReport
from oarlock.resources.pod import pod
from oarlock_agent import redaction


def read(job: TrainingJob, beside: list[Document], folders: dict[str, Path]) -> list[DataReport]:
    """Raises the trainer's own error where the job would fail."""
    if job.spec.trainer is None:
        raise UserError("--data is for jobs with spec.trainer; only your script knows its data")
    if not trainer_extra.is_installed():
        raise UserError("--data needs the trainer extra; install oarlock[trainer]")
    with tempfile.TemporaryDirectory(prefix="oarlock-check-") as scratch:
        spec = _on_this_machine(job.with_defaults(LOCAL_DEFAULTS), beside, folders, Path(scratch))
        trainer_extra.prepare()
        try:
            return list(trainer_extra.read_data(spec, Path(scratch), folders.get(CHECKPOINT_DIR)))
        except Fatal as error:
            raise type(error)(redaction.of_text(str(error))) from None
        except Exception as error:  # such as a hub that this machine cannot reach
            raise UserError(f"cannot read the job's model or data: {redaction.of_text(one_line(error))}") from None


def _on_this_machine(job: TrainingJob, beside: list[Document], folders: dict[str, Path], scratch: Path) -> Trainer:
    """With this machine's folders for those that the pod would mount, of which only the ones in use must be given."""
    written = validation.effective_trainer(job.spec).as_written()
    manifest = pod(job, Member(index=0, incarnation=0))
    parts = [written["model"], written["data"], written.get("lora", {}), *written["data"].get("mix", [])]
    paths = [text for part in parts for text in part.values() if isinstance(text, str)]
    for container in manifest["spec"]["containers"]:
        mounts = container.get("volumeMounts", [])
        container["volumeMounts"] = [one for one in mounts if any(_is_under(path, one["mountPath"]) for path in paths)]
    return Trainer.model_validate(ContainerSetup(manifest, scratch, beside, folders).localize(written))


def _is_under(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")
