"""A group that holds too few nodes to train gives them back, so that two such groups cannot block each other."""

from oarlock.decisions import members
from oarlock.decisions.backoff import jittered_seconds
from oarlock.decisions.draft import Draft, Seat
from oarlock.decisions.elasticity import fewest_nodes


def is_queued(seats: list[Seat]) -> bool:
    return any(seat.pod is not None and seat.pod.queued for seat in seats)


def give_back_if_stuck(draft: Draft, seats: list[Seat]) -> None:
    group, needed, limit = draft.group, fewest_nodes(draft.spec), draft.spec.scheduling.placement_timeout_seconds
    placed = sum(seat.node is not None for seat in seats)
    if not 0 < placed < needed or is_queued(seats):
        group.partly_placed_since = None
        return
    group.partly_placed_since = group.partly_placed_since or draft.now
    if not limit or draft.now < group.partly_placed_since + limit:
        return
    group.partly_placed_since = None
    group.placement_retries += 1
    group.setback = f"only {placed} of {needed} pods found room in {limit} s, so they were given back"
    draft.announce("PlacementTimedOut", group.setback, warning=True, key=group.incarnation)
    for seat in seats:
        members.replace(draft, seat.member, jittered_seconds(group.placement_retries, draft.job.metadata.uid))
