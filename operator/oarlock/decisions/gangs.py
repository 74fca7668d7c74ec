"""Under a gang scheduler, the job's pods ask for room as one gang, and give it back as one.

Kueue keeps a finalizer on each pod, and the gang's quota, until a replacement comes or it is told that none will.
So the pods that it holds are the record of what is left to release, and the job needs no finalizer of its own.
"""

from collections.abc import Iterable, Iterator

from oarlock.api.scheduling import KUEUE_QUEUE_LABEL, GangScheduler
from oarlock.api.status import Gang
from oarlock.decisions.draft import Draft
from oarlock.decisions.elasticity import fewest_nodes
from oarlock.decisions.observation import Pod
from oarlock.decisions.plan import Action, DeleteWorkload, EndWorkload, SyncPodGroup


def _queue(draft: Draft) -> str | None:
    return draft.spec.scheduling.queue or draft.job.metadata.labels.get(KUEUE_QUEUE_LABEL) or None


def _wanted(draft: Draft, name: str) -> Gang | None:
    spec, queue = draft.spec, _queue(draft)
    match draft.group.gang_scheduler:
        # Also with no queue named, since Kueue may supply a default one and would then admit pod by pod.
        case GangScheduler.KUEUE if queue or spec.min_nodes is None:
            return Gang(name=name, queue=queue, fixed_size=spec.nodes)
        case GangScheduler.VOLCANO:
            return Gang(name=name, queue=queue)
        case GangScheduler.COSCHEDULING:
            return Gang(name=name)
    return None


def problem(draft: Draft) -> str | None:
    """What the spec asks and the scheduler cannot give. The CRD does not know which scheduler is installed."""
    scheduler, queue = draft.group.gang_scheduler or GangScheduler.NONE, _queue(draft)
    if queue and scheduler in (GangScheduler.NONE, GangScheduler.COSCHEDULING):
        return f"queue {queue} needs Kueue or Volcano, but the chart's gangScheduler is {scheduler}"
    if queue and scheduler is GangScheduler.KUEUE and draft.spec.min_nodes is not None:
        return "minNodes cannot be used in a Kueue queue, which admits a group of pods only at its full size"
    return None


def notice_if_kueue_passes(draft: Draft) -> None:
    """Kueue marks a pod as it is made, or never. A job that it leaves alone resizes like any other."""
    gang, made = draft.group.gang, [seat.pod for seat in draft.seats() if seat.pod is not None]
    if gang is None or draft.group.gang_scheduler is not GangScheduler.KUEUE:
        return
    if not made or any(pod.held_by_kueue or pod.delete_at or pod.ending for pod in made):
        return
    if gang.queue is None:
        draft.group.gang = None
    else:
        advice = "check that Kueue runs with its pod integration, and manages this namespace"
        message = f"Kueue did not take up the pods, so they bypass queue {gang.queue}: {advice}"
        draft.announce("NotQueued", message, warning=True, key=gang.name)


def reason_to_regroup(draft: Draft) -> tuple[str, str] | None:
    gang = draft.group.gang
    wanted = _wanted(draft, gang.name if gang else "")
    if wanted == gang or (gang is None and _queue(draft) is None):
        return None
    if gang and wanted and gang.queue == wanted.queue:
        return "Resizing", f"going from {gang.fixed_size} to {wanted.fixed_size} nodes, by way of the queue"
    return "SpecChanged", "the queue has changed"


def take_up(draft: Draft) -> None:
    """Between attempts. The scheduler is chosen along with a fresh set of pods, so an upgrade disturbs no job."""
    group = draft.group
    if reason_to_regroup(draft):
        group.members = []
    if not group.members:
        form_anew(draft)
    if draft.status.attempt == 0 and (refused := problem(draft)):
        draft.fail("InvalidConfig", refused)


def form_anew(draft: Draft) -> None:
    """Only in a pass that renews every member, which makes the name one that was never used."""
    metadata, scheduler = draft.job.metadata, draft.seen.platform.gang_scheduler
    draft.group.gang_scheduler = None if scheduler is GangScheduler.NONE else scheduler
    draft.group.gang = _wanted(draft, f"{metadata.name}-{metadata.uid[:5]}-{draft.job.status.group.incarnation + 1}")


def warn_of_problem(draft: Draft) -> None:
    """A job that has trained is not failed for a later edit."""
    if draft.status.attempt and (refused := problem(draft)):
        draft.announce("SettingIgnored", refused, warning=True, key=refused)


def live_gang(draft: Draft) -> Gang | None:
    return draft.group.gang if draft.group.members and not draft.status.has_ended else None


def in_the_way(draft: Draft) -> list[Pod]:
    """Kueue deletes a replacement as surplus while the old pod lives, and would count two gangs against the quota."""
    gang = live_gang(draft)
    if gang is None or draft.group.gang_scheduler is not GangScheduler.KUEUE:
        return []
    members = {seat.name for seat in draft.seats()}
    leaving = [pod for pod in draft.own_pods() if pod.held_by_kueue and pod.name not in members]
    return [pod for pod in leaving if pod.gang != gang.name or _is_active(pod)]


def _is_active(pod: Pod) -> bool:
    """As Kueue counts them."""
    return not pod.all_ended and (pod.node is not None or pod.delete_at is None)


def why_queued(draft: Draft) -> str | None:
    gang = live_gang(draft)
    if old := in_the_way(draft):
        return f"waiting for Kueue to release pod {old[0].name}"
    if gang is None:
        return None
    scheduler, pods = draft.group.gang_scheduler, [seat.pod for seat in draft.seats() if seat.pod]
    where = f"in queue {gang.queue}" if gang.queue else f"for {scheduler}"
    if scheduler is GangScheduler.KUEUE:
        queued = any(pod.queued for pod in pods)
        return f"waiting {where}: {draft.seen.queue_news or 'not admitted yet'}" if queued else None
    if not pods or any(pod.node for pod in pods):
        return None
    why = next((pod.waiting for pod in pods if pod.waiting), f"PodGroup {gang.name} is not placed yet")
    return f"waiting {where}: {why}"


def actions(draft: Draft) -> Iterator[Action]:
    gang = live_gang(draft)
    # Kueue must not wait for replacements that cannot be made. A namespace that is being deleted refuses them, and
    # deletes the job only once its pods are gone.
    stranded = draft.seen.refusal is not None and not any(seat.pod for seat in draft.seats())
    yield from abandoned_workloads(draft.seen.pods.values(), None if stranded else gang)
    if draft.group.gang_scheduler in (GangScheduler.VOLCANO, GangScheduler.COSCHEDULING):
        yield SyncPodGroup(gang.name if gang else None, fewest_nodes(draft))
    if draft.status.has_ended:
        held = [seat.pod for seat in draft.seats() if seat.pod and seat.pod.held_by_kueue]
        staying = [pod for pod in held if pod.delete_at is None]
        if staying and not any(pod.last_of_its_gang for pod in held):
            yield EndWorkload(staying[0])


def abandoned_workloads(pods: Iterable[Pod], live: Gang | None = None) -> list[DeleteWorkload]:
    """Deleting a Workload deletes its pods, so it waits until something else has asked that of them all."""
    gangs: dict[str, list[Pod]] = {}
    for pod in pods:
        if pod.gang is not None and pod.held_by_kueue and pod.gang != (live and live.name):
            gangs.setdefault(pod.gang, []).append(pod)
    return [DeleteWorkload(name, tuple(held)) for name, held in gangs.items() if all(pod.delete_at for pod in held)]
