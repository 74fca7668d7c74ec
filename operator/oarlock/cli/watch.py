"""`oarlock watch`, `suspend` and `resume`"""

import contextlib

from oarlock.api.base import Json
from oarlock.api.status import Phase
from oarlock.cli.display import display_for
from oarlock.cli.display.lines import Display
from oarlock.cli.terminal import EXIT_FAILED, print_json
from oarlock.client import jobs
from oarlock.client.jobs import status_of, versions
from oarlock.client.kubectl import Kubectl
from oarlock.client.messages import UserError, remark


def watch(kubectl: Kubectl, name: str, timeout: float | None, as_json: bool) -> int:
    job = kubectl.job(name)
    with display_for(name, as_json) as display:
        display.show(status_of(job))
        if display.draws_losses and "trainer" in job["spec"]:
            _recall_losses(kubectl, job, display)
        for status in map(status_of, versions(kubectl, job, timeout)):
            display.show(status)
            if status.has_ended:
                break
    return 0 if status.phase is Phase.COMPLETE else EXIT_FAILED


def _recall_losses(kubectl: Kubectl, job: Json, display: Display) -> None:
    """The status has only the newest loss. Without a running pod, or the right to enter it, the curve starts now."""
    from oarlock.client import volume_access

    with contextlib.suppress(UserError):
        if reader := volume_access.through_training_pod(kubectl, job):
            display.losses |= dict(reader.ask("losses"))


def suspend(kubectl: Kubectl, name: str, wait: bool, timeout: float | None, as_json: bool) -> None:
    job = jobs.suspend(kubectl, name, wait, timeout)
    status = status_of(job)
    step = status.checkpoint and status.checkpoint.latest_step
    if wait and "trainer" in job["spec"] and status.progress and status.progress.step > (step or 0):
        remark(f"The job could not save: it had reached step {status.progress.step}, and will go on from {step or 0}")
    _tell(job, f"suspended{f' at step {step}' if step else ''}" if wait else "suspending", as_json)


def resume(kubectl: Kubectl, name: str, as_json: bool) -> None:
    job, was_suspended = jobs.resume(kubectl, name)
    _tell(job, "resumed" if was_suspended else "is not suspended", as_json)


def _tell(job: Json, outcome: str, as_json: bool) -> None:
    if as_json:
        print_json(job)
    else:
        print(f"trainingjob.oarlock.dev/{job['metadata']['name']} {outcome}")
