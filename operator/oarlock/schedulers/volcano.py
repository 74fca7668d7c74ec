"""Volcano places the pods of a PodGroup together, and has queues."""

from oarlock.api.base import Json
from oarlock.api.job import TrainingJob
from oarlock.api.scheduling import GangScheduler
from oarlock.api.status import Gang, Member
from oarlock.schedulers.interface import Scheduler


class Volcano(Scheduler):
    name = GangScheduler.VOLCANO
    title = "Volcano"
    gang_api = "scheduling.volcano.sh/v1beta1"
    needs_pod_group = True
    scheduler_name = "volcano"
    has_queues = True

    def gang_for(self, job: TrainingJob, name: str) -> Gang:
        return Gang(name=name, queue=job.queue)

    def pod_metadata(self, gang: Gang, member: Member) -> Json:
        return super().pod_metadata(gang, member) | {"annotations": {"scheduling.k8s.io/group-name": gang.name}}

    def pod_group_spec(self, gang: Gang, min_members: int, priority_class_name: str | None) -> Json:
        spec = {"minMember": min_members, "queue": gang.queue, "priorityClassName": priority_class_name}
        return {name: value for name, value in spec.items() if value}
