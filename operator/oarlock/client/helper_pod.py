"""Runs Python in a short-lived pod, to reach what only a pod can: a claim, or a bucket with a job's credentials."""

import contextlib
import json
import re
import time
from collections.abc import Iterator

from oarlock.api.base import Json
from oarlock.api.job import MAIN_CONTAINER
from oarlock.client.kubectl import CLAIMS, Kubectl
from oarlock.client.messages import UserError, remark
from oarlock.resources import helper, platforms

_START_SECONDS = 600
_SILENT_SECONDS = 10
_HOPELESS_WAITS = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError")
_LIMIT_RANGE = re.compile(r"(minimum|maximum) \w+ usage per|max limit to request ratio")
"""A namespace with such bounds has defaults that keep to them."""
_HOPELESS_CLAIM = re.compile("InvalidArgument|not support|only support|not found|no storage class", re.IGNORECASE)


def python_in(kubectl: Kubectl, pod: str) -> list[str]:
    return kubectl.command("exec", pod, f"--container={MAIN_CONTAINER}", "--stdin", "--", "python3")


def beside_its_users(kubectl: Kubectl, claim: Json) -> Json:
    """The node, for a volume that only one can mount and that is in use."""
    if "ReadWriteMany" not in claim["spec"]["accessModes"]:
        for pod in kubectl.items("pods"):
            if pod["status"].get("phase") == "Running" and claim["metadata"]["name"] in claims_of(pod):
                return {"nodeName": pod["spec"]["nodeName"]}
    return {}


def claims_of(pod: Json) -> list[str]:
    sources = (volume.get("persistentVolumeClaim") for volume in pod["spec"].get("volumes", ()))
    return [source["claimName"] for source in sources if source]


@contextlib.contextmanager
def started(kubectl: Kubectl, manifest: Json, advice: str) -> Iterator[list[str]]:
    """Gives the command that runs Python in it."""
    name = manifest["metadata"]["name"]
    try:
        _create(kubectl, manifest)
        with contextlib.suppress(UserError):  # those of a command that was killed
            kubectl.call("delete", "pods", f"--selector={helper.LABEL}", "--field-selector=status.phase=Succeeded")
        _wait_until_running(kubectl, name, advice)
        yield python_in(kubectl, name)
    finally:
        with contextlib.suppress(UserError):
            kubectl.call("delete", "pod", name, "--ignore-not-found", "--wait=false")


def _create(kubectl: Kubectl, manifest: Json) -> None:
    try:
        kubectl.create(manifest)
    except UserError as error:
        changed = platforms.with_assigned_user(manifest, str(error)) or _with_default_resources(manifest, str(error))
        if changed is None:
            raise
        _create(kubectl, changed)


def _with_default_resources(manifest: Json, refusal: str) -> Json | None:
    [container] = manifest["spec"]["containers"]
    if not (container["resources"] and _LIMIT_RANGE.search(refusal)):
        return None
    return manifest | {"spec": manifest["spec"] | {"containers": [container | {"resources": {}}]}}


def _wait_until_running(kubectl: Kubectl, name: str, advice: str) -> None:
    began, told = time.monotonic(), ""
    while (pod := kubectl.find("pod", name)) and pod["status"].get("phase") != "Running":
        status, waited = pod["status"], time.monotonic() - began
        state: Json = next((container["state"] for container in status.get("containerStatuses", ())), {})
        unmet: Json = next((one for one in status.get("conditions", ()) if one["status"] == "False"), {})
        cause = state.get("waiting") or state.get("terminated") or unmet or status
        why = ": ".join(filter(None, (cause.get("reason"), cause.get("message"))))
        trouble = _why_no_volume(kubectl, pod) if waited > _SILENT_SECONDS and not state else ""
        is_hopeless = cause.get("reason") in _HOPELESS_WAITS or _HOPELESS_CLAIM.search(trouble)
        why = trouble or why
        if status.get("phase") != "Pending" or is_hopeless or waited > _START_SECONDS:
            raise UserError(f"the pod that reaches the files did not start: {why}. {advice}")
        if waited > _SILENT_SECONDS and why != told:
            remark(f"Waiting for pod {name}: {(told := why)}")
        time.sleep(min(0.05 + waited / 10, 2))
    if pod is None:
        raise UserError("the pod that reaches the files was deleted")


def _why_no_volume(kubectl: Kubectl, pod: Json) -> str:
    """Only the claim's events say it."""
    for claim in filter(None, (kubectl.find(CLAIMS, name) for name in claims_of(pod))):
        if claim["status"].get("phase") == "Pending":
            about = f"--field-selector=involvedObject.uid={claim['metadata']['uid']}"
            for event in reversed(json.loads(kubectl.call("get", "events", about, "--output=json"))["items"]):
                if event.get("reason") in ("ProvisioningFailed", "FailedBinding"):
                    return f"claim {claim['metadata']['name']}: {event.get('message')}"
    return ""
