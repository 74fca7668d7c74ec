"""A group that holds too little to train gives it back, so that two such groups cannot block each other."""

from oarlock.decisions.backoff import jittered_seconds
from oarlock.decisions.draft import Draft
from oarlock.decisions.pods import elasticity, gangs, members


def give_back_if_stuck(draft: Draft) -> None:
    """Pods that train stay: a job that was scaled up goes on at its old size until all the new pods fit."""
    group, limit = draft.group, draft.spec.scheduling.placement_timeout_seconds
    shortfall = _shortfall(draft)
    if shortfall is None:
        return stop_waiting(draft)
    group.partly_placed_since = group.partly_placed_since or draft.now
    if not limit or draft.now < group.partly_placed_since + limit:
        return None
    group.partly_placed_since = None
    group.placement_retries += 1
    why = f"only {shortfall} in {limit} s, so the idle ones were given back"
    draft.announce("PlacementTimedOut", why, warning=True, key=group.incarnation)
    members.give_back_idle(draft, why, jittered_seconds(group.placement_retries, draft.job.metadata.uid))
    if group.current is None and group.gang is not None:
        gangs.form(draft)  # or the old one would keep its quota
    return None


def stop_waiting(draft: Draft) -> None:
    draft.group.partly_placed_since = None


def note_success(draft: Draft) -> None:
    draft.group.partly_placed_since, draft.group.placement_retries = None, 0


def _shortfall(draft: Draft) -> str | None:
    needed = elasticity.fewest_nodes(draft)
    made = [member for member in draft.members() if member.pod is not None]
    placed = [member for member in made if member.node is not None]
    # A pod counts against a ResourceQuota even before it has a node.
    if len(made) < needed and not all(member.takes_part for member in made):
        return f"{len(made)} of {needed} pods could be made"
    if len(placed) < needed and not all(member.takes_part for member in placed):
        return f"{len(placed)} of {needed} pods found room"
    return None
