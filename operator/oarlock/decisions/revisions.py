"""Which changes to the spec need new pods, and which only a new attempt."""

import hashlib
import json

from oarlock.api.spec import TrainingJobSpec

_IN_PODS = {
    **dict.fromkeys(("gpus_per_node", "image", "env", "resources", "mounts", "pod_template"), True),
    "scheduling": {"priority_class_name"},
    "recovery": {"grace_period_seconds", "preload"},
    "checkpoint": {"start_from": {"claim_name", "sub_path"}},
}
_IN_ORDERS = {
    **dict.fromkeys(("command", "args", "processes_per_node", "trainer"), True),
    "recovery": {"progress_pattern"},
    "checkpoint": {"every_steps", "every_seconds", "keep_last", "keep_best", "start_from"},
}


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
