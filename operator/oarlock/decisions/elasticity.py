"""How many of the ready pods train, and when to change that."""

from oarlock.decisions.draft import Draft, Seat

UNPLACED_PATIENCE_SECONDS = 15
"""An elastic job waits this long for pods that no node has room for."""
STARTING_PATIENCE_SECONDS = 120
"""And this long for pods that have a node."""
COOL_DOWN_SECONDS = 60
"""A pod must have lasted this long, and the attempt too, before the job stops to take it in."""
UNREPORTED_SAVE_SECONDS = 600
"""A script need not report its checkpoints. One that never has is taken to have saved by now."""


def fewest_nodes(draft: Draft) -> int:
    spec, gang = draft.spec, draft.group.gang
    asked = spec.nodes if gang and gang.fixed_size else spec.min_nodes or spec.nodes
    return _in_whole_replicas(draft, asked + spec.node_multiple - 1)


def _in_whole_replicas(draft: Draft, nodes: int) -> int:
    """The most of `nodes` that can train together. A part of a split model is of no use."""
    return nodes - nodes % draft.spec.node_multiple


def choose_ranks(draft: Draft, seats: list[Seat], ready: list[Seat]) -> list[Seat]:
    """Who trains in the next attempt. Nobody, if it is better to wait."""
    if len(ready) < fewest_nodes(draft):
        return []
    waited = draft.now - (draft.group.assembling_since or draft.now)
    return ready[: _in_whole_replicas(draft, len(ready))] if waited >= _patience(draft, seats, ready) else []


def _patience(draft: Draft, seats: list[Seat], ready: list[Seat]) -> float:
    if len(ready) >= draft.spec.nodes:
        return 0
    if sum(seat.node is not None for seat in seats) > len(ready):
        return STARTING_PATIENCE_SECONDS
    # The job has already settled for this size, and the scheduler still finds no room for more.
    turned_away = sum(seat.pod is not None and seat.node is None and bool(seat.pod.waiting) for seat in seats)
    settled = 0 < draft.status.nodes <= len(ready) and len(ready) + turned_away == len(seats)
    return 0 if settled else UNPLACED_PATIENCE_SECONDS


def reason_to_resize(draft: Draft, ranks: list[Seat], ready_extras: list[Seat]) -> str | None:
    """New pods are readied while the job trains on, so that growing never waits for room."""
    size, wanted, attempt = len(ranks), draft.spec.nodes, draft.current
    if size > wanted:
        return f"going from {size} to {wanted} nodes"
    possible = _in_whole_replicas(draft, size + len(ready_extras))
    if possible <= size or possible < fewest_nodes(draft):
        return None
    asked_for = (wanted != attempt.nodes_wanted and possible == wanted) or size < fewest_nodes(draft)
    cooled = draft.now - COOL_DOWN_SECONDS
    lasting = any(seat.pod and (seat.pod.started_at or draft.now) <= cooled for seat in ready_extras)
    if asked_for or (lasting and attempt.start_time <= cooled and _has_saved(draft)):
        return f"going from {size} to {possible} nodes"
    return None


def _has_saved(draft: Draft) -> bool:
    never_tells = draft.spec.trainer is None and draft.group.highest_checkpoint_step is None
    long_enough = draft.now >= draft.current.start_time + UNREPORTED_SAVE_SECONDS
    return draft.current.committed or (never_tells and long_enough)
