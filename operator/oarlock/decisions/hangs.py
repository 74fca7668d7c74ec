"""When quiet is a failure, and whose."""

from collections import Counter

from oarlock.api.status import Cause, Precedence
from oarlock.decisions.causes import blame
from oarlock.decisions.draft import Draft, Seat


def find_hang(draft: Draft, ranks: list[Seat]) -> Cause | None:
    reports = [seat.news for seat in ranks if seat.answers and seat.news]
    if not reports:
        return None
    recovery = draft.spec.recovery
    if any(report.progress for report in reports):
        reason, limit, missing = "Hung", recovery.hang_timeout_seconds, "no progress"
    elif reports_progress(draft) and len(reports) == len(ranks):
        reason, limit, missing = "StartupTimedOut", recovery.startup_timeout_seconds, "no first step"
    else:
        return None
    if not limit or min(report.quiet_seconds for report in reports) < limit:
        return None
    message = f"{missing} for {limit} s"
    return Cause(
        precedence=Precedence.HANG, attempt=draft.status.attempt, reason=reason, message=message, time=draft.now
    )


def reports_progress(draft: Draft) -> bool:
    spec = draft.spec
    return any(source is not None for source in (spec.trainer, spec.recovery.progress_pattern, draft.status.progress))


def name_the_culprit(hang: Cause, ranks: list[Seat]) -> Cause:
    """Only on evidence: one rank is stopped, or all but one are waiting in a collective or at one place."""
    stacks = [(seat, stack) for seat in ranks if seat.news for stack in seat.news.stacks]
    suspects = [(seat, stack) for seat, stack in stacks if stack.frozen]
    if not suspects and all(seat.news and seat.news.stacks for seat in ranks):
        suspects = [(seat, stack) for seat, stack in stacks if not stack.waiting]
    if len(suspects) > 1 and not any(stack.frozen for _, stack in suspects):
        # NCCL's collectives return at once, and their ranks then wait wherever the script next reads a result.
        places = Counter(stack.top for _, stack in stacks)
        suspects = [(seat, stack) for seat, stack in suspects if len(places) == 2 and places[stack.top] == 1]
    if len(suspects) != 1:
        return hang
    seat, stack = suspects[0]
    state = "was stopped by a signal" if stack.frozen else "was not waiting with the others"
    cause = blame(seat, hang.precedence, hang.reason, f"{hang.message}; rank {stack.rank} {state}\n{stack.top}".strip())
    cause.rank, cause.time = stack.rank, hang.time
    return cause
