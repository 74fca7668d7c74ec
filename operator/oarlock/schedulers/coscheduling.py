"""The coscheduling plugin of kube-scheduler places the pods of a PodGroup together."""

from oarlock.api.base import Json
from oarlock.api.job import TrainingJob
from oarlock.api.scheduling import QUEUE_LABEL, GangScheduler
from oarlock.api.status import Gang, Member
from oarlock.schedulers.interface import Scheduler


class Coscheduling(Scheduler):
    name = GangScheduler.COSCHEDULING
    title = "coscheduling"
    gang_api = "scheduling.x-k8s.io/v1alpha1"
    needs_pod_group = True
    scheduler_name = "scheduler-plugins-scheduler"

    def gang_for(self, job: TrainingJob, name: str) -> Gang:
        return Gang(name=name)

    def pod_metadata(self, gang: Gang, member: Member) -> Json:
        return {"labels": {QUEUE_LABEL: None, "scheduling.x-k8s.io/pod-group": gang.name}}
