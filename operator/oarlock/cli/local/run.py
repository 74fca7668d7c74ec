"""`oarlock run`: from a file to its end, or to Ctrl-C."""

import contextlib
import fcntl
import os
import queue
import signal
import sys
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from oarlock.api.checkpoint import Volume
from oarlock.api.job import CHECKPOINT_DIR, TrainingJob
from oarlock.api.status import Phase
from oarlock.cli.display import display_for
from oarlock.cli.display.lines import Display
from oarlock.cli.local.container import LOCAL_DEFAULTS
from oarlock.cli.local.machine import Machine
from oarlock.cli.local.operator_loop import LocalOperator
from oarlock.cli.terminal import EXIT_FAILED, EXIT_INTERRUPTED
from oarlock.client import volume_script
from oarlock.client.code.ignoring import make_ignored
from oarlock.client.manifests import documents, validation
from oarlock.client.manifests.documents import Document
from oarlock.client.messages import UserError, printable, remark

_PASS_SECONDS = 0.1
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# The status shows these.
_UNTOLD_EVENTS = ("AttemptStarted", "Completed", "Failed", "Suspending", "Suspended", "Saving")


@dataclass(frozen=True)
class Options:
    folder: Path
    job_name: str | None
    overrides: dict[str, int]
    """Of fields of the spec."""
    mounts: dict[str, Path]
    quiet: bool
    as_json: bool


def run(file: str, options: Options) -> int:
    found = documents.read(file)
    job = _valid_job(validation.choose(validation.jobs_among(found, file), options.job_name), options.overrides)
    machine, folders = Machine(job.spec), dict(options.mounts)
    _say_what_differs(job)
    lines: queue.SimpleQueue[str] = queue.SimpleQueue()

    def on_line(index: int, line: str) -> None:
        if not options.quiet:
            lines.put(f"[{job.metadata.name}-{index}] {printable(line)}")

    with contextlib.ExitStack() as stack:
        signals, held_files = stack.enter_context(_noting_signals()), []
        if job.spec.volume is not None:
            held_files.append(stack.enter_context(_taken(options.folder)))
            folders[CHECKPOINT_DIR] = options.folder.absolute()
        _make_local(job, options.folder)
        operator = LocalOperator(job, machine, found, folders, held_files, on_line)
        stack.callback(operator.close)
        display = stack.enter_context(display_for(job.metadata.name, options.as_json))
        if display.draws_losses and job.spec.trainer is not None and job.spec.volume is not None:
            display.losses = dict(volume_script.losses(str(options.folder)))
        _follow(operator, display, lines, signals)
    return _conclude(job, options.folder)


def _valid_job(document: Document, overrides: dict[str, int]) -> TrainingJob:
    if isinstance(spec := document.content.get("spec"), dict):
        spec |= overrides
        if "nodes" in overrides:
            spec.pop("minNodes", None)
    verdict = validation.validate(document)
    for problem in verdict.problems:
        remark(str(problem))
    if verdict.job is None:
        raise UserError("the job is not valid")
    return verdict.job.with_defaults(LOCAL_DEFAULTS)


def _say_what_differs(job: TrainingJob) -> None:
    spec = job.spec
    unused = {
        "image": spec.image,
        "code": spec.code,
        "resources": spec.resources.limits or spec.resources.requests,
        "scheduling": spec.scheduling.queue or spec.scheduling.priority_class_name,
        "spareNodes": spec.spare_nodes,
        "suspend": spec.suspend,
        "podTemplate, but for the main container's variables, volumes and workingDir": spec.pod_template,
    }
    if names := [name for name, value in unused.items() if value]:
        remark(f"Not used on this machine: {'; '.join(names)}")


def _make_local(job: TrainingJob, folder: Path) -> None:
    job.metadata.uid, job.metadata.deletion_timestamp = str(uuid.uuid4()), None
    job.metadata.creation_timestamp = time.time()
    job.spec.suspend, job.spec.ttl_seconds_after_finished, job.spec.code = False, None, None
    job.spec.spare_nodes = 0
    if job.spec.checkpoint is not None and job.spec.volume is not None:
        job.spec.checkpoint.volume = Volume(existing_claim="local-disk")
        # Numbered on from the last run, whose records would otherwise be overwritten.
        earlier = [int(path.name) for path in folder.glob("attempts/*") if path.name.isdecimal()]
        job.status.attempt = max(earlier, default=0)


@contextlib.contextmanager
def _taken(folder: Path) -> Iterator[int]:
    """Agents inherit the lock, so it lasts while any of them may still be saving."""
    try:
        make_ignored(folder)
        folder.mkdir(exist_ok=True)  # refuses a file
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise UserError(f"cannot use {folder} for checkpoints: {error.strerror}; choose another --dir") from None
    try:
        if not os.access(folder, os.W_OK):
            raise UserError(f"cannot write to {folder}; choose another --dir")
        with contextlib.suppress(OSError):  # Some network file systems cannot lock a folder.
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"another run is using {folder}: wait for it, or choose another --dir") from None
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _noting_signals() -> Iterator[list[int]]:
    signals: list[int] = []
    before = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    for number, handler in before.items():
        if (number, handler) != (signal.SIGHUP, signal.SIG_IGN):  # as under nohup
            signal.signal(number, lambda received, _: signals.append(received))
    try:
        yield signals
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _follow(operator: LocalOperator, display: Display, lines: queue.SimpleQueue[str], signals: list[int]) -> None:
    told: set[str] = set()
    while not operator.is_over and signals.count(signal.SIGINT) < 2:
        began = time.monotonic()
        stopping = bool(signals) and not operator.job.spec.suspend
        if stopping:
            operator.suspend()
        events = operator.run_pass()
        status = operator.job.status
        untold = {*_UNTOLD_EVENTS, *(failure.reason for failure in status.recent_failures)}
        fresh = [event for event in events if event.key not in told and event.reason not in untold]
        told |= {event.key for event in fresh}
        try:
            if output := [lines.get() for _ in range(lines.qsize())]:
                display.line("\n".join(output))
            if stopping:
                display.say("Saving, and then stopping. Press Ctrl-C again to stop without saving.")
            for event in fresh:
                display.say(f"{event.reason}: {event.message}")
            display.show(status)
        except OSError:  # The pipe or the terminal is gone, and the save must still be seen through.
            signals.append(signal.SIGPIPE)
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), sys.stdout.fileno())
        time.sleep(max(0, began + _PASS_SECONDS - time.monotonic()))


def _conclude(job: TrainingJob, folder: Path) -> int:
    status, has_volume = job.status, job.spec.volume is not None
    if status.phase is Phase.COMPLETE:
        if has_volume:
            remark(
                f"The model is in {folder / 'final'}" if (folder / "final").is_dir() else f"The files are in {folder}"
            )
        elif url := job.spec.storage_url:
            remark(f"The files are in {url}. To fetch them: oarlock download {job.metadata.name} --url {url}")
        return 0
    if status.has_ended or not job.spec.suspend:
        if has_volume and (logs := folder / "attempts" / str(status.attempt)).is_dir():
            remark(f"The last attempt's output is in {logs}")
        return EXIT_FAILED
    step = status.checkpoint and status.checkpoint.latest_step
    remark(f"Stopped. Run the same command to go on from step {step}." if step else "Stopped.")
    return EXIT_INTERRUPTED
