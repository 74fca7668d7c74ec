"""Which pods the job should have."""

import itertools

from oarlock.api.status import Member
from oarlock.decisions import causes
from oarlock.decisions.backoff import backoff_seconds
from oarlock.decisions.draft import Draft, Seat

UNSEEN_BY_KUBELET_SECONDS = 30
"""The scheduler keeps using a dead node until Kubernetes has noticed."""
UNANSWERED_SECONDS = 120
_AVOIDED_NODES = 8


def record_pods(draft: Draft) -> None:
    for seat in draft.seats():
        if seat.pod is not None:
            seat.member.uid, seat.member.create_at = seat.pod.uid, None


def is_ready(seat: Seat) -> bool:
    return seat.answers and seat.idle and causes.pod_trouble(seat) is None


def replace(draft: Draft, member: Member, delay: float = 0, stillbirths: int | None = None) -> None:
    """The old pod is deleted once the stored status no longer names it."""
    member.incarnation, member.uid, member.rank = _next_incarnation(draft), None, None
    member.create_at, member.stillbirths = draft.now + delay if delay else None, stillbirths


def _next_incarnation(draft: Draft) -> int:
    draft.group.incarnation = draft.job.status.group.incarnation + 1
    return draft.group.incarnation


def avoid_node(draft: Draft, node: str | None) -> None:
    if node is not None:
        others = [known for known in draft.group.avoid_nodes if known != node]
        draft.group.avoid_nodes = [*others, node][-_AVOIDED_NODES:]


def fit_to_spec(draft: Draft) -> None:
    """Members of the current attempt stay until it has ended. Of the others, the furthest along stay."""
    _replace_stillborn(draft)
    seats = sorted(draft.seats(), key=lambda s: (s.member.rank is None, not is_ready(s), not s.node, s.member.index))
    kept = [seat.member for at, seat in enumerate(seats) if at < draft.spec.nodes or seat.member.rank is not None]
    taken = {member.index for member in kept}
    free = (index for index in itertools.count() if index not in taken)
    kept += [
        Member(index=next(free), incarnation=_next_incarnation(draft)) for _ in range(draft.spec.nodes - len(kept))
    ]
    draft.group.members = sorted(kept, key=lambda member: member.index)


def _replace_stillborn(draft: Draft) -> None:
    """A pod that is lost outside an attempt costs no restart."""
    seats = draft.seats()
    others_answer = any(seat.answers for seat in seats)
    for seat in seats:
        why = None if seat.member.rank is not None else _why_unusable(draft, seat, others_answer)
        if why is not None:
            stillbirths = (seat.member.stillbirths or 0) + 1
            draft.group.setback = f"pod {seat.name} was replaced: {why}"
            draft.announce("PodReplaced", draft.group.setback, warning=True, key=seat.name)
            replace(draft, seat.member, backoff_seconds(stillbirths), stillbirths)


def _why_unusable(draft: Draft, seat: Seat, others_answer: bool) -> str | None:
    trouble, pod = causes.pod_trouble(seat), seat.pod
    if trouble is not None:
        if pod and pod.ending and pod.delete_at is None:
            avoid_node(draft, pod.node)  # a node that rejects pods is the emptiest, and would be chosen again
        return " ".join(trouble.message.split())[:300]
    if pod and pod.placed_at and not pod.seen_by_kubelet and draft.now > pod.placed_at + UNSEEN_BY_KUBELET_SECONDS:
        avoid_node(draft, pod.node)
        return f"node {pod.node} did not take it up"
    limit = draft.spec.scheduling.placement_timeout_seconds
    if others_answer and limit and pod and pod.placed_at and not pod.started_at and draft.now > pod.placed_at + limit:
        avoid_node(draft, pod.node)
        return f"it did not start on {pod.node} in {limit} s, as the others did on theirs"
    if others_answer and seat.silent_seconds > UNANSWERED_SECONDS:
        avoid_node(draft, seat.node)
        return "its agent does not answer"
    return None
