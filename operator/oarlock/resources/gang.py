"""How a gang is written down for Kueue, Volcano and coscheduling."""

from oarlock.api.base import Json
from oarlock.api.job import TrainingJob
from oarlock.api.scheduling import GANG_LABEL, KUEUE_QUEUE_LABEL, GangScheduler
from oarlock.api.status import Member
from oarlock.resources.metadata import owned

POD_GROUP_APIS = {
    GangScheduler.VOLCANO: "scheduling.volcano.sh/v1beta1",
    GangScheduler.COSCHEDULING: "scheduling.x-k8s.io/v1alpha1",
}
_SCHEDULER_NAMES = {GangScheduler.VOLCANO: "volcano", GangScheduler.COSCHEDULING: "scheduler-plugins-scheduler"}


def scheduler_choice(job: TrainingJob) -> Json:
    """The name that the scheduler's own chart gives it. A pod template can give another."""
    scheduler = job.status.group.gang_scheduler
    return {"spec": {"schedulerName": _SCHEDULER_NAMES[scheduler]}} if scheduler in _SCHEDULER_NAMES else {}


def membership(job: TrainingJob, member: Member) -> Json:
    gang, scheduler = job.status.group.gang, job.status.group.gang_scheduler
    if gang is None:
        # A queue that the job has been told is ignored must not have Kueue admit its pods one by one.
        return {"metadata": {"labels": {KUEUE_QUEUE_LABEL: None}}} if KUEUE_QUEUE_LABEL in job.metadata.labels else {}
    labels: dict[str, str | None] = {GANG_LABEL: gang.name, KUEUE_QUEUE_LABEL: None}
    annotations = {}
    if scheduler is GangScheduler.VOLCANO:
        annotations["scheduling.k8s.io/group-name"] = gang.name
    elif scheduler is GangScheduler.COSCHEDULING:
        labels["scheduling.x-k8s.io/pod-group"] = gang.name
    else:
        labels = {
            GANG_LABEL: gang.name,
            "kueue.x-k8s.io/pod-group-name": gang.name,
            # Topology-aware scheduling puts neighbouring ranks close together.
            "kueue.x-k8s.io/pod-group-pod-index": str(member.index),
            **({KUEUE_QUEUE_LABEL: gang.queue} if gang.queue else {}),
        }
        annotations = {
            "kueue.x-k8s.io/pod-group-total-count": str(gang.fixed_size),
            # Left to Kueue, it would differ for a replacement that is steered off a bad node.
            "kueue.x-k8s.io/role-hash": "trainer",
        }
    return {"metadata": {"labels": labels, "annotations": annotations}}


def pod_group(job: TrainingJob, min_members: int, priority_class_name: str | None) -> Json:
    gang, scheduler = job.status.group.gang, job.status.group.gang_scheduler
    assert gang is not None and scheduler is not None
    metadata = owned(job, gang.name)
    metadata["labels"][GANG_LABEL] = gang.name
    spec: Json = {"minMember": min_members}
    if scheduler is GangScheduler.VOLCANO:
        chosen = {"queue": gang.queue, "priorityClassName": priority_class_name}
        spec |= {name: value for name, value in chosen.items() if value}
    return {"apiVersion": POD_GROUP_APIS[scheduler], "kind": "PodGroup", "metadata": metadata, "spec": spec}
