"""Which spec the job runs, which changes to it need new pods, and which only a new attempt."""

import hashlib
import json

from oarlock.api import additions
from oarlock.api.spec import TrainingJobSpec
from oarlock.decisions.draft import Draft

_IN_PODS = {
    **dict.fromkeys(("gpus_per_node", "image", "env", "resources", "mounts", "pod_template"), True),
    "scheduling": {"priority_class_name"},
    "recovery": {"grace_period_seconds", "preload"},
    "checkpoint": {"start_from": {"claim_name", "sub_path"}, "storage": True, "publish": {"secret_name"}},
}
_IN_ORDERS = {
    **dict.fromkeys(("command", "args", "processes_per_node", "trainer"), True),
    "recovery": {"progress_pattern"},
    "checkpoint": {"every_steps", "every_seconds", "keep_last", "keep_best", "start_from", "publish"},
}


def needs_new_pods(draft: Draft) -> bool:
    return pod_hash(draft.spec) != draft.group.pod_hash


def needs_new_attempt(draft: Draft) -> bool:
    return needs_new_pods(draft) or run_hash(draft.spec) != draft.group.run_hash


def take_up(draft: Draft) -> None:
    group, status, platform = draft.group, draft.status, draft.seen.platform
    if status.start_time is None:
        # Pinned, so that upgrading the operator cannot give one job two versions of its code.
        status.start_time, group.default_image = draft.now, platform.trainer_image
        group.pod_defaults, group.default_image_revision = platform.pod_defaults, additions.REVISION
    if draft.spec.image not in (None, status.image):
        group.image_revision = additions.REVISION
    status.image = draft.spec.image or group.default_image
    group.pod_hash, group.run_hash = pod_hash(draft.spec), run_hash(draft.spec)


def warn_of_unknown_fields(draft: Draft) -> None:
    if unknown := ", ".join(".".join(path) for path, _ in additions.unknown(draft.spec)):
        message = f"this operator does not know {unknown}: it passes the trainer's fields on, and ignores the others"
        draft.announce("SettingIgnored", message, warning=True, key=unknown)


def pod_hash(spec: TrainingJobSpec) -> str:
    fields = spec.model_dump(mode="json", include=_IN_PODS, exclude_defaults=True)  # type: ignore[arg-type]
    # The standby fixes its number of threads by this.
    return _hash(fields | ({"several_workers": True} if spec.has_standby and spec.workers_per_node > 1 else {}))


def run_hash(spec: TrainingJobSpec) -> str:
    fields = spec.model_dump(mode="json", include=_IN_ORDERS, exclude_defaults=True)  # type: ignore[arg-type]
    if spec.checkpoint and spec.checkpoint.keep_best == 0:  # Jobs of the first release have it stored as a default.
        del fields["checkpoint"]["keep_best"]
    return _hash(fields)


def _hash(fields: dict[str, object]) -> str:
    """Defaults are left out, so that a release which adds a field restarts no job."""
    chosen = {name: value for name, value in fields.items() if value != {}}
    return hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()[:12]
