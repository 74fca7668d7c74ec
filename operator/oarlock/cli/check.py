"""`oarlock check`: is the job valid, and what will it need?"""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path

from oarlock.api.base import Json
from oarlock.api.spec import TrainingJobSpec
from oarlock.cli import data_report
from oarlock.cli.sizing import advice, counting
from oarlock.cli.sizing.estimate import Parameters
from oarlock.cli.terminal import print_json, print_table
from oarlock.client.manifests import documents, validation
from oarlock.client.manifests.documents import Document, Problem
from oarlock.client.messages import UserError, printable, size_text
from oarlock.formats.errors import Fatal
from oarlock.formats.tally import DataReport

_BUCKET_SECONDS = 5


@dataclass(frozen=True)
class Options:
    estimate: bool
    parameters: int | None
    gpu_bytes: int
    data: bool = False
    mounts: dict[str, Path] = field(default_factory=dict)
    storage: bool = False


@dataclass
class Finding:
    file: str
    name: str
    problems: list[Problem]
    on_gpus: bool = False
    sizes: advice.Sizes | None = None
    skipped: str | None = None
    sets: list[DataReport] | None = None
    proven_url: str | None = None

    @property
    def valid(self) -> bool:
        return all(problem.warning for problem in self.problems)


def check(files: list[str], options: Options, as_json: bool) -> bool:
    findings = [finding for file in files for finding in _examine_file(file, options)]
    if as_json:
        print_json({"items": [_as_json(finding) for finding in findings]})
    else:
        for finding in findings:
            _print(finding)
    return all(finding.valid for finding in findings)


def _examine_file(file: str, options: Options) -> list[Finding]:
    try:
        found = documents.read(file)
    except documents.Unreadable as error:
        return [Finding(error.problem.file, "", [error.problem])]
    return [_examine(document, found, options) for document in validation.jobs_among(found, file)]


def _examine(document: Document, beside: list[Document], options: Options) -> Finding:
    verdict = validation.validate(document)
    finding = Finding(document.file, document.name, verdict.problems)
    if verdict.job is not None and options.storage:
        try:
            finding.proven_url = _prove_bucket(verdict.job.spec)
        except (Fatal, OSError) as error:
            finding.problems.append(validation.blame(document, f"checkpoint: {error}"))
    if verdict.job is not None and options.data:
        from oarlock.cli import data_check  # It builds a pod, and so imports much of the operator.

        try:
            finding.sets = data_check.read(verdict.job, beside, options.mounts)
        except Fatal as error:
            finding.problems.append(validation.blame(document, str(error)))
    if verdict.job is not None and options.estimate and finding.valid:
        spec = verdict.job.spec
        finding.on_gpus = spec.gpus_per_node > 0
        try:
            finding.sizes = advice.size_up(spec, _parameters(spec, options.parameters), options.gpu_bytes)
        except counting.Uncountable as reason:
            if options.storage and isinstance(reason, counting.Absent):  # So this machine sees what the pods will.
                finding.problems.append(validation.blame(document, str(reason)))
            else:
                finding.skipped = str(reason)
        except Fatal as error:
            finding.problems.append(validation.blame(document, str(error)))
    return finding


def _prove_bucket(spec: TrainingJobSpec) -> str:
    from oarlock.formats.bucket.store import BucketStore
    from oarlock.formats.objects.path import BucketPath

    bucket = spec.checkpoint.storage or spec.checkpoint.publish if spec.checkpoint else None
    if bucket is None:
        raise UserError("--storage is for jobs with checkpoint.storage or checkpoint.publish")
    BucketStore(BucketPath.parse(bucket.url).waiting(_BUCKET_SECONDS)).prove()
    return bucket.url


def _parameters(spec: TrainingJobSpec, given: int | None) -> Parameters:
    if given is not None:
        return Parameters(given, given, "as given, and all counted as trained")
    if spec.trainer is None:
        raise counting.Uncountable("only your script knows its model; give --parameters")
    return counting.count(spec.trainer)


def _print(finding: Finding) -> None:
    for problem in finding.problems:
        print(printable(str(problem)))
    if finding.valid:
        print(f"{finding.file}: {finding.name} is valid")
    if finding.proven_url:
        print(f"  {finding.proven_url} lets you list, read, write and delete, and honours create-if-absent")
    for report in finding.sets or ():
        data_report.show(report)
    if finding.skipped:
        print(printable(f"  Estimate skipped: {finding.skipped}"))
    if (sizes := finding.sizes) is None:
        return
    counted, setup = sizes.parameters, sizes.setup
    trained = f", {counted.trained:,} of them trained" if counted.trained != counted.total else ""
    assumed = ", assuming Adam" if sizes.stage is None else ""
    rows = [("Parameters", f"{counted.total:,}{trained} ({counted.source})")]
    device = "GPU" if finding.on_gpus else "process"
    rows.append(
        ("Model state", f"per {device}, of {setup.ranks}, in {setup.precision}{assumed}; activations are extra")
    )
    for stage, size in sizes.state_bytes.items():
        rows.append((f"  ZeRO {stage}", f"{size_text(size):>9}{'   <- this job' if stage == sizes.stage else ''}"))
    rows.append(("Checkpoint", size_text(sizes.checkpoint_bytes)))
    if sizes.snapshot_bytes is not None:
        rows.append(("Snapshots", f"{size_text(sizes.snapshot_bytes)} in each pod's memory, at full size"))
    rows += [("" if at else "Advice", line) for at, line in enumerate(sizes.advice)]
    print_table(rows, indent="  ")


def _as_json(finding: Finding) -> Json:
    sizes = finding.sizes
    estimate = sizes and {
        "parameters": sizes.parameters.total,
        "trainedParameters": sizes.parameters.trained,
        "source": sizes.parameters.source,
        "ranks": sizes.setup.ranks,
        "precision": sizes.setup.precision,
        "zeroStage": sizes.stage,
        "stateBytesByStage": sizes.state_bytes,
        "checkpointBytes": sizes.checkpoint_bytes,
        "snapshotBytesPerPod": sizes.snapshot_bytes,
        "advisedZeroStage": sizes.advised_stage,
        "advisedVolumeSize": sizes.advised_volume,
        "advice": sizes.advice,
    }
    return {
        "file": finding.file,
        "name": finding.name,
        "valid": finding.valid,
        "problems": [dataclasses.asdict(problem) for problem in finding.problems],
        "estimate": estimate,
        "estimateSkipped": finding.skipped,
        **({} if finding.sets is None else {"data": list(map(data_report.as_json, finding.sets))}),
    }
