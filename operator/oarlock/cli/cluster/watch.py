"""`oarlock watch`, `suspend` and `resume`: follow a job's status, and change the one field that pauses it."""

import contextlib
import json
import math
import time
from collections.abc import Iterator

from oarlock.api.base import Json
from oarlock.api.status import Phase, TrainingJobStatus
from oarlock.cli.cluster.kubectl import JOBS, Kubectl, output_of
from oarlock.cli.display import display_for
from oarlock.cli.display.lines import Display
from oarlock.cli.terminal import EXIT_FAILED, UserError, print_json, remark

_RECONNECT_SECONDS = 2
_WATCH_SECONDS = 300
"""A connection that has died in silence is noticed after this long."""


def status_of(job: Json) -> TrainingJobStatus:
    return TrainingJobStatus.model_validate(job.get("status", {}))


def versions(kubectl: Kubectl, job: Json, timeout: float | None) -> Iterator[Json]:
    """The job, and then each change to it. It outlasts an API server that is away."""
    name, uid = job["metadata"]["name"], job["metadata"]["uid"]
    deadline, lost = time.monotonic() + (timeout or math.inf), False
    yield job
    while (left := deadline - time.monotonic()) > 0:
        try:
            for current in _until_disconnected(kubectl, job, math.ceil(min(left, _WATCH_SECONDS))):
                if current is None or current["metadata"]["uid"] != uid:
                    break
                lost = False
                yield current
            else:
                continue
        except UserError as error:
            if "Forbidden" in str(error):
                raise
            if not lost:
                remark(f"{error}\nTrying again.")
            lost = True
            time.sleep(_RECONNECT_SECONDS)
        else:
            raise UserError(f"the job {name} was deleted")
    raise UserError(f"timed out waiting for the job {name}")


def _until_disconnected(kubectl: Kubectl, job: Json, seconds: int) -> Iterator[Json | None]:
    name, namespace = job["metadata"]["name"], job["metadata"]["namespace"]
    url = f"/apis/{job['apiVersion']}/namespaces/{namespace}/trainingjobs?fieldSelector=metadata.name={name}"
    listing = json.loads(kubectl.call("get", f"--raw={url}", f"--request-timeout={seconds + 5}s"))
    yield next(iter(listing["items"]), None)
    url += f"&watch=1&timeoutSeconds={seconds}&resourceVersion={listing['metadata']['resourceVersion']}"
    with output_of(kubectl.command("get", f"--raw={url}", f"--request-timeout={seconds + 5}s")) as events:
        for line in events:
            event: Json = json.loads(line) if line.endswith(b"\n") else {"type": "ERROR"}
            if event["type"] != "ERROR":
                yield None if event["type"] == "DELETED" else event["object"]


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
    from oarlock.cli.cluster import volume

    with contextlib.suppress(UserError):
        if reader := volume.through_training_pod(kubectl, job):
            display.losses |= dict(reader.ask("losses"))


def suspend(kubectl: Kubectl, name: str, wait: bool, timeout: float | None, as_json: bool) -> None:
    job = _set_suspend(kubectl, _unfinished(kubectl, name), True)
    outcome = "suspended" if wait else "suspending"
    for job in versions(kubectl, job, timeout) if wait else ():  # noqa: B020
        status = status_of(job)
        if status.has_ended:
            raise UserError(f"the job {name} ended first: {status.message}")
        if status.phase is Phase.SUSPENDED and (status.observed_generation or 0) >= job["metadata"]["generation"]:
            step = status.checkpoint and status.checkpoint.latest_step
            outcome += f" at step {step}" if step else ""
            break
    _tell(job, outcome, as_json)


def resume(kubectl: Kubectl, name: str, as_json: bool) -> None:
    job = _unfinished(kubectl, name)
    if not job["spec"].get("suspend"):
        if status_of(job).phase is not Phase.SUSPENDED:
            return _tell(job, "is not suspended", as_json)
        _set_suspend(kubectl, job, True)  # A job that has run out of restarts waits for any change to its spec.
    return _tell(_set_suspend(kubectl, job, False), "resumed", as_json)


def _unfinished(kubectl: Kubectl, name: str) -> Json:
    job = kubectl.job(name)
    if (status := status_of(job)).has_ended:
        raise UserError(f"the job {name} has ended as {status.phase}. To go on from its checkpoint, make it anew")
    return job


def _set_suspend(kubectl: Kubectl, job: Json, value: bool) -> Json:
    patch = json.dumps({"metadata": {"uid": job["metadata"]["uid"]}, "spec": {"suspend": value}})
    changed = kubectl.call("patch", JOBS, job["metadata"]["name"], "--type=merge", f"--patch={patch}", "--output=json")
    return dict(json.loads(changed))


def _tell(job: Json, outcome: str, as_json: bool) -> None:
    if as_json:
        print_json(job)
    else:
        print(f"trainingjob.oarlock.dev/{job['metadata']['name']} {outcome}")
