"""What a gang adds to the job's objects. Each scheduler says in what words."""

from oarlock import schedulers
from oarlock.api.base import Json
from oarlock.api.job import TrainingJob
from oarlock.api.scheduling import GANG_LABEL, QUEUE_LABEL
from oarlock.api.status import Member
from oarlock.resources.merge import merge
from oarlock.resources.metadata import owned


def scheduler_choice(job: TrainingJob) -> Json:
    name = schedulers.named(job.status.group.gang_scheduler).scheduler_name
    return {"spec": {"schedulerName": name}} if name else {}


def membership(job: TrainingJob, member: Member) -> Json:
    gang = job.status.group.gang
    if gang is None:
        # A queue that the job has been told is ignored must not get its pods admitted one by one.
        return {"metadata": {"labels": {QUEUE_LABEL: None}}} if QUEUE_LABEL in job.metadata.labels else {}
    metadata = schedulers.named(job.status.group.gang_scheduler).pod_metadata(gang, member)
    return {"metadata": metadata | {"labels": {GANG_LABEL: gang.name, **metadata.get("labels", {})}}}


def pod_group(job: TrainingJob, min_members: int, priority_class_name: str | None) -> Json:
    gang, scheduler = job.status.group.gang, schedulers.named(job.status.group.gang_scheduler)
    assert gang is not None
    metadata = merge(owned(job, gang.name), {"labels": {GANG_LABEL: gang.name}})
    spec = scheduler.pod_group_spec(gang, min_members, priority_class_name)
    return {"apiVersion": scheduler.gang_api, "kind": "PodGroup", "metadata": metadata, "spec": spec}
