"""How many of the ready pods train, and when to change that."""

from oarlock.api.spec import TrainingJobSpec
from oarlock.decisions.draft import Draft, Seat

UNPLACED_PATIENCE_SECONDS = 15
"""An elastic job waits this long for pods that no node has room for."""
STARTING_PATIENCE_SECONDS = 120
"""And this long for pods that have a node."""
COOL_DOWN_SECONDS = 60
"""A pod must have lasted this long, and the attempt too, before the job stops to take it in."""


def fewest_nodes(spec: TrainingJobSpec) -> int:
    return spec.min_nodes or spec.nodes


def choose_ranks(draft: Draft, seats: list[Seat], ready: list[Seat]) -> list[Seat]:
    """Who trains in the next attempt. Nobody, if it is better to wait."""
    if len(ready) < fewest_nodes(draft.spec):
        return []
    if len(ready) < draft.spec.nodes:
        starting = sum(seat.node is not None for seat in seats) > len(ready)
        patience = STARTING_PATIENCE_SECONDS if starting else UNPLACED_PATIENCE_SECONDS
        if draft.now < (draft.group.assembling_since or draft.now) + patience:
            return []
    return ready


def reason_to_resize(draft: Draft, ranks: list[Seat], ready_extras: list[Seat]) -> str | None:
    """New pods are readied while the job trains on, so that growing never waits for room."""
    size, wanted, attempt = len(ranks), draft.spec.nodes, draft.current
    if size > wanted:
        return f"going from {size} to {wanted} nodes"
    possible = size + len(ready_extras)
    if possible == size or possible < fewest_nodes(draft.spec):
        return None
    asked_for = (wanted != attempt.nodes_wanted and possible == wanted) or size < fewest_nodes(draft.spec)
    cooled = draft.now - COOL_DOWN_SECONDS
    lasting = any(seat.pod and (seat.pod.started_at or draft.now) <= cooled for seat in ready_extras)
    if asked_for or (lasting and attempt.start_time <= cooled and attempt.committed):
        return f"going from {size} to {possible} nodes"
    return None
