"""The nodes that the job's new pods would rather not be on. Nodes get repaired, so each is avoided for a time."""

from oarlock.decisions.draft import Draft

AVOID_SECONDS = 3600
_MOST_NODES = 8


def avoid(draft: Draft, node: str | None) -> None:
    if node is not None:
        others = {known: until for known, until in _avoided(draft).items() if known != node}
        _store(draft, [*others.items(), (node, draft.now + AVOID_SECONDS)][-_MOST_NODES:])


def expire(draft: Draft) -> None:
    _store(draft, [(node, until) for node, until in _avoided(draft).items() if until > draft.now])


def _avoided(draft: Draft) -> dict[str, float]:
    """Oldest first. A node that was stored without an end gets a whole term."""
    ends = draft.group.avoided_until
    return {node: ends.get(node, draft.now + AVOID_SECONDS) for node in draft.group.avoid_nodes}


def _store(draft: Draft, avoided: list[tuple[str, float]]) -> None:
    draft.group.avoid_nodes, draft.group.avoided_until = [node for node, _ in avoided], dict(avoided)
