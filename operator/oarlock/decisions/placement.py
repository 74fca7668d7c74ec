"""A group that holds too little to train gives it back, so that two such groups cannot block each other."""

from oarlock.api.scheduling import GangScheduler
from oarlock.decisions import gangs, members
from oarlock.decisions.backoff import jittered_seconds
from oarlock.decisions.draft import Draft, Seat
from oarlock.decisions.elasticity import fewest_nodes


def is_queued(draft: Draft) -> bool:
    """Kueue holds pods at a gate. The other gang schedulers just leave them unplaced."""
    pods = [seat.pod for seat in draft.seats() if seat.pod is not None]
    if any(pod.node for pod in pods):
        return False
    if draft.group.gang is not None and not (pods and draft.group.gang_scheduler is GangScheduler.KUEUE):
        return True
    return any(pod.queued for pod in pods)


def give_back_if_stuck(draft: Draft, seats: list[Seat]) -> None:
    """Pods that train stay: a job that was scaled up goes on at its old size until all the new pods fit."""
    group, limit = draft.group, draft.spec.scheduling.placement_timeout_seconds
    shortfall = _shortfall(draft, seats)
    if shortfall is None:
        group.partly_placed_since = None
        return
    group.partly_placed_since = group.partly_placed_since or draft.now
    if not limit or draft.now < group.partly_placed_since + limit:
        return
    group.partly_placed_since = None
    group.placement_retries += 1
    group.setback = f"only {shortfall} in {limit} s, so the idle ones were given back"
    draft.announce("PlacementTimedOut", group.setback, warning=True, key=group.incarnation)
    delay = jittered_seconds(group.placement_retries, draft.job.metadata.uid)
    for seat in seats:
        if seat.member.rank is None:
            members.replace(draft, seat.member, delay)
    if group.current is None and group.gang is not None:
        gangs.form_anew(draft)  # or it would keep its quota


def _shortfall(draft: Draft, seats: list[Seat]) -> str | None:
    needed = fewest_nodes(draft)
    placed = [seat for seat in seats if seat.node is not None]
    made = [seat for seat in seats if seat.pod is not None]
    # A pod counts against a ResourceQuota even before it has a node.
    if len(made) < needed and any(seat.member.rank is None for seat in made):
        return f"{len(made)} of {needed} pods could be made"
    if len(placed) < needed and any(seat.member.rank is None for seat in placed):
        return f"{len(placed)} of {needed} pods found room"
    return None
