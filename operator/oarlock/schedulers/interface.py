"""What the operator asks of a gang scheduler. The answers here are those of one that does nothing special."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import ClassVar

from oarlock.api.base import Json
from oarlock.api.job import TrainingJob
from oarlock.api.scheduling import QUEUE_LABEL, GangScheduler
from oarlock.api.status import Gang, Member
from oarlock.observation import Pod
from oarlock.plan import PatchPod, ReleaseGang


class Scheduler(ABC):
    """It makes no calls. What it wants done, it returns as actions."""

    name: ClassVar[GangScheduler]
    title: ClassVar[str]
    """In messages."""
    gang_api: ClassVar[str] = ""
    gang_plural: ClassVar[str] = "podgroups"
    """The kind of object that stands for a gang."""
    needs_pod_group: ClassVar[bool] = False
    """Whether the operator makes that object."""
    scheduler_name: ClassVar[str | None] = None
    """For a pod's schedulerName, as the scheduler's own chart has it. A pod template can give another."""
    has_queues: ClassVar[bool] = False
    gates_pods: ClassVar[bool] = False
    """Whether pods wait at a scheduling gate until they are admitted. Otherwise they just stay unplaced."""
    disruption_conditions: ClassVar[tuple[str, ...]] = ()
    """The pod conditions with which it announces an eviction."""
    watched_annotations: ClassVar[tuple[str, ...]] = ()
    """Those that it reads from a pod's view."""

    # Asking for room

    @abstractmethod
    def gang_for(self, job: TrainingJob, name: str) -> Gang | None:
        """None if the job's pods are to be placed one by one."""

    def problem(self, job: TrainingJob) -> str | None:
        """What the job asks that it cannot give."""
        if job.queue and not self.has_queues:
            return f"queue {job.queue} needs Kueue or Volcano, but the chart's gangScheduler is {self.name}"
        return None

    def pod_metadata(self, gang: Gang, member: Member) -> Json:
        """The labels and annotations that make a pod one of the gang. None removes one."""
        return {"labels": {QUEUE_LABEL: None}}

    def pod_group_spec(self, gang: Gang, min_members: int, priority_class_name: str | None) -> Json:
        return {"minMember": min_members}

    def why_passed_over(self, gang: Gang, pods: list[Pod]) -> str | None:
        """If it will never see to these pods."""
        return None

    # Waiting for it

    def awaits_admission(self, gang: Gang, pod: Pod) -> bool:
        """Whether the gang's object is to be read for `admission_message`."""
        return False

    def admission_message(self, gang_object: Json) -> str | None:
        return None

    def why_not_admitted(self, gang: Gang, pods: list[Pod], admission_message: str | None) -> str | None:
        if not pods or any(pod.node for pod in pods):
            return None
        return next((pod.waiting for pod in pods if pod.waiting), f"PodGroup {gang.name} is not placed yet")

    def is_in_the_way(self, gang: Gang, old: Pod) -> bool:
        """Whether a pod that is no member any more must go before a new one is made."""
        return False

    # Giving it back. Every scheduler is asked, since pods outlive a change to the chart.

    def release_abandoned(self, pods: Iterable[Pod], live: Gang | None) -> Iterator[ReleaseGang]:
        return iter(())

    def release_ended(self, pods: list[Pod]) -> Iterator[PatchPod]:
        """The job has ended, and its pods stay for their logs."""
        return iter(())

    def release_lost(self, pod: Pod) -> Iterator[PatchPod]:
        """The pod is deleted by force, and no kubelet will report its end."""
        return iter(())
