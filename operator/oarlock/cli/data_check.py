"""`oarlock check --data`: the job's data through the trainer's own reader and encoder, with nothing stored."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from oarlock.api.base import Json
from oarlock.api.job import CHECKPOINT_DIR, TrainingJob
from oarlock.api.status import Member
from oarlock.api.trainer import Trainer
from oarlock.cli.local.surroundings import Surroundings
from oarlock.cli.manifests import validation
from oarlock.cli.manifests.documents import Document
from oarlock.cli.sizing.counting import has_trainer_extra
from oarlock.cli.terminal import UserError, printable
from oarlock.resources.pod import pod
from oarlock_agent import redaction
from oarlock_trainer.data.tally import Tally, counted
from oarlock_trainer.errors import Fatal, one_line


@dataclass(frozen=True)
class Report:
    field: str
    source: str
    tally: Tally
    remarks: list[str]
    warnings: list[str]


def read(job: TrainingJob, beside: list[Document], folders: dict[str, Path]) -> list[Report]:
    """Raises the trainer's own error where the job would fail."""
    if job.spec.trainer is None:
        raise UserError("--data is for jobs with spec.trainer; only your script knows its data")
    if not has_trainer_extra():
        raise UserError("--data needs the trainer extra; install oarlock[trainer]")
    with tempfile.TemporaryDirectory(prefix="oarlock-check-") as scratch:
        spec = _on_this_machine(job, beside, folders, Path(scratch))
        try:
            return _read(spec, Path(scratch), folders.get(CHECKPOINT_DIR))
        except Fatal as error:
            raise type(error)(redaction.of_text(str(error))) from None
        except Exception as error:  # such as a hub that this machine cannot reach
            raise UserError(f"cannot read the job's model or data: {redaction.of_text(one_line(error))}") from None


def _on_this_machine(job: TrainingJob, beside: list[Document], folders: dict[str, Path], scratch: Path) -> Trainer:
    """With this machine's folders for those that the pod would mount, of which only the ones in use must be given."""
    written = validation.effective_trainer(job.spec).as_written()
    manifest = pod(job, Member(index=0, incarnation=0))
    paths = [text for part in ("model", "data") for text in written[part].values() if isinstance(text, str)]
    for container in manifest["spec"]["containers"]:
        mounts = container.get("volumeMounts", [])
        container["volumeMounts"] = [one for one in mounts if any(_is_under(path, one["mountPath"]) for path in paths)]
    return Trainer.model_validate(Surroundings(manifest, scratch, beside, folders).localize(written))


def _is_under(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _read(spec: Trainer, scratch: Path, volume: Path | None) -> list[Report]:
    from oarlock_trainer import environment

    environment.prepare(gpus_per_node=0)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    from oarlock_trainer import optimization
    from oarlock_trainer.data import preparation, sources
    from oarlock_trainer.models import Blueprint

    sets = sources.of(spec.data, volume)
    blueprint, reports = Blueprint(spec, scratch, weights=False), list[Report]()
    blueprint.check_before_a_new_run()
    for source in filter(None, sets):
        tally, longest = Tally(), 0
        for sample in preparation.samples(source, spec, blueprint, tally):
            tally.samples, tally.tokens = tally.samples + 1, tally.tokens + len(sample.ids)
            longest = max(longest, int(sample.learned.sum()))
        blueprint.check_target_length(longest)
        remarks, warnings = [*source.remarks(), *tally.remarks()], tally.warnings()
        if not reports:
            steps = optimization.total_steps(spec, tally.samples)
            warnings += optimization.check_rates(spec, steps)
            epochs = steps * spec.global_batch_size / tally.samples
            remarks.append(f"the job makes {counted(steps, 'step')}, or {epochs:.3g} passes over it")
        reports.append(Report(source.field, source.name, tally, remarks, [message for _, message in warnings]))
    return reports


def show(report: Report) -> None:
    tally = report.tally
    lines = [tally.size, *([f"columns used: {', '.join(tally.used_columns)}"] if tally.used_columns else [])]
    lines += [*report.remarks, *([] if tally.truncated_rows else [tally.cuts])]
    lines += [f"warning: {message}" for message in report.warnings]
    lines += ["the first samples, with what is learned in ⟦ ⟧:", *(f"  {text}" for text in tally.examples)]
    print(printable(f"  {report.field}: {report.source}"))
    for line in lines:
        print(printable(f"    {line}"))


def as_json(report: Report) -> Json:
    tally = report.tally
    return {
        "field": report.field,
        "source": report.source,
        "kinds": tally.kinds,
        "rows": tally.rows,
        "samples": tally.samples,
        "tokens": tally.tokens,
        "truncatedRows": tally.truncated_rows,
        "droppedRows": tally.dropped_rows + tally.unmarked_rows,
        "usedColumns": tally.used_columns,
        "unusedColumns": tally.unused_columns,
        "remarks": report.remarks,
        "warnings": report.warnings,
        "examples": tally.examples,
    }
