"""The short-lived pod through which the command line reads a checkpoint volume."""

import json
import secrets

from oarlock.api.base import GROUP, Json
from oarlock.api.job import CHECKPOINT_DIR, MAIN_CONTAINER, TrainingJob
from oarlock.api.status import Member
from oarlock.resources import pod as training_pod

LABEL = f"{GROUP}/reads"
ACCESS_ANNOTATION = f"{GROUP}/reader"
"""On a claim, for when its job is gone."""

_POD_FIELDS = ("imagePullSecrets", "securityContext", "serviceAccountName", "tolerations")
_RESOURCES = {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "256Mi"}}
_LONGEST_SECONDS = 86400


def access(job: TrainingJob) -> Json:
    """What lets a pod start where the job's did, and read what they wrote."""
    return _access(training_pod.pod(job, Member(index=0, incarnation=0))["spec"])


def restricted_access(image: str) -> Json:
    return _access(training_pod.restricted()) | {"image": image}


def _access(spec: Json) -> Json:
    main = next(container for container in spec["containers"] if container["name"] == MAIN_CONTAINER)
    found = {field: spec[field] for field in _POD_FIELDS if field in spec}
    user = {field: value for field, value in main.get("securityContext", {}).items() if field.startswith("runAs")}
    return found | {"image": main.get("image"), "securityContext": found.get("securityContext", {}) | user}


def recorded_access(claim: Json) -> Json | None:
    try:
        recorded = json.loads(claim["metadata"]["annotations"][ACCESS_ANNOTATION])
    except (KeyError, ValueError):
        return None
    return recorded if isinstance(recorded, dict) and recorded.get("image") else None


def pod(job_name: str, claim: str, sub_path: str | None, access: Json, node: str | None, command: list[str]) -> Json:
    """It carries none of the job's labels, so neither the operator nor a queue takes it for a member."""
    as_root = not access.get("securityContext", {}).get("runAsNonRoot")
    container = {
        "name": MAIN_CONTAINER,
        "image": access["image"],
        "command": command,
        "resources": _RESOURCES,
        # Root keeps its right to read another user's files.
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": [] if as_root else ["ALL"]}},
        "volumeMounts": [{"name": "volume", "mountPath": CHECKPOINT_DIR, "subPath": sub_path or "", "readOnly": True}],
    }
    metadata = {
        "name": f"{job_name}-reader-{secrets.token_hex(2)}",
        "labels": {LABEL: job_name},
        "annotations": training_pod.NO_SERVICE_MESH,
    }
    spec = {
        **{field: access[field] for field in _POD_FIELDS if field in access},
        **({"nodeName": node} if node else {}),
        "restartPolicy": "Never",
        "activeDeadlineSeconds": _LONGEST_SECONDS,
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "containers": [container],
        "volumes": [{"name": "volume", "persistentVolumeClaim": {"claimName": claim, "readOnly": True}}],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
