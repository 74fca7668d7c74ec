"""The gang schedulers, a file each, behind `interface.Scheduler`."""

from collections.abc import Collection

from oarlock.api.scheduling import GangScheduler
from oarlock.api.status import Gang
from oarlock.observation import Pod
from oarlock.plan import PatchPod, ReleaseGang
from oarlock.schedulers.coscheduling import Coscheduling
from oarlock.schedulers.fallback import Fallback
from oarlock.schedulers.interface import Scheduler
from oarlock.schedulers.kueue import Kueue
from oarlock.schedulers.volcano import Volcano

ALL: tuple[Scheduler, ...] = (Fallback(), Kueue(), Volcano(), Coscheduling())


def named(name: GangScheduler | None) -> Scheduler:
    return next(scheduler for scheduler in ALL if scheduler.name is (name or GangScheduler.NONE))


def release_abandoned(pods: Collection[Pod], live: Gang | None = None) -> list[ReleaseGang]:
    return [action for scheduler in ALL for action in scheduler.release_abandoned(pods, live)]


def release_ended(pods: list[Pod]) -> list[PatchPod]:
    return [action for scheduler in ALL for action in scheduler.release_ended(pods)]


def release_lost(pod: Pod) -> list[PatchPod]:
    return [action for scheduler in ALL for action in scheduler.release_lost(pod)]
