"""When quiet is a failure, and whose."""

from collections import Counter

from oarlock.api.status import Cause
from oarlock.decisions.draft import Draft, MemberView, attempt_reports
from oarlock.decisions.failures import causes
from oarlock.decisions.failures.reasons import Reason
from oarlock_agent.protocol import MAX_MESSAGE_CHARS


def find_hang(draft: Draft, participants: list[MemberView]) -> Cause | None:
    """Never while no agent answers, since the fault may then be the operator's."""
    answering, recovery = [member for member in participants if member.answers], draft.spec.recovery
    if not answering or not reports_progress(draft):
        return None
    reports = attempt_reports(answering)
    if any(report.progress for report in reports):
        limit, quiet = recovery.hang_timeout_seconds, min(report.quiet_seconds for report in reports)
    else:
        # The steps may be going on where no report comes from, so this takes the longer wait.
        limit, quiet = recovery.startup_timeout_seconds, min(_quiet_seconds(draft, one) for one in participants)
        if draft.current.step is not None:
            limit = recovery.hang_timeout_seconds and max(limit, recovery.hang_timeout_seconds)
    if not limit or quiet < limit:
        return None
    if draft.current.step is None:
        return causes.blame_nobody(draft, Reason.STARTUP_TIMED_OUT, f"no first step for {limit} s")
    return causes.blame_nobody(draft, Reason.HUNG, f"no progress for {limit} s")


def _quiet_seconds(draft: Draft, member: MemberView) -> float:
    """For how long it has given no sign of life."""
    if not member.answers:
        return member.silent_seconds
    return member.attempt_report.quiet_seconds if member.attempt_report else draft.now - draft.current.start_time


def reports_progress(draft: Draft) -> bool:
    spec = draft.spec
    return any(source is not None for source in (spec.trainer, spec.recovery.progress_pattern, draft.status.progress))


def name_the_culprit(hang: Cause, participants: list[MemberView]) -> Cause:
    """Only on evidence: one rank is stopped, or all but one are waiting in a collective or at one place."""
    stacks = [(one, stack) for one in participants if one.attempt_report for stack in one.attempt_report.stacks]
    suspects = [(member, stack) for member, stack in stacks if stack.frozen]
    if not suspects and all(one.attempt_report and one.attempt_report.stacks for one in participants):
        suspects = [(member, stack) for member, stack in stacks if not stack.waiting]
    if len(suspects) > 1 and not any(stack.frozen for _, stack in suspects):
        # NCCL's collectives return at once, and their ranks then wait wherever the script next reads a result.
        places = Counter(stack.top for _, stack in stacks)
        suspects = [(member, stack) for member, stack in suspects if len(places) == 2 and places[stack.top] == 1]
    if len(suspects) != 1:
        return hang
    member, stack = suspects[0]
    state = "was stopped by a signal" if stack.frozen else "was not waiting with the others"
    message = f"{hang.message}; rank {stack.rank} {state}\n{stack.top}".strip()[-MAX_MESSAGE_CHARS:]
    return hang.model_copy(update={"pod": member.name, "node": member.node, "rank": stack.rank, "message": message})
