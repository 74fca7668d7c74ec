"""No gang scheduler. Pods are placed one by one, and `decisions/pods/placement.py` gives back half a group."""

from oarlock.api.job import TrainingJob
from oarlock.api.scheduling import GangScheduler
from oarlock.schedulers.interface import Scheduler


class Fallback(Scheduler):
    name = GangScheduler.NONE
    title = "the default scheduler"

    def gang_for(self, job: TrainingJob, name: str) -> None:
        return None
