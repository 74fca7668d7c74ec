"""Once every member has stopped: record why, charge for it at most once, and take the cheapest cure."""

from oarlock.api.status import Cause, Failure, Precedence, Stage
from oarlock.decisions import causes, gpu_memory, members
from oarlock.decisions.backoff import backoff_seconds
from oarlock.decisions.draft import Draft, Seat
from oarlock_agent.protocol import FATAL_REASONS

_FATAL = (*FATAL_REASONS, "FatalExitCode")
_FAILURES_KEPT = 10
_FRUITFUL_SECONDS = 600
"""A script need not report its checkpoints, so a long attempt also ends the back-off."""
_ADVICE = {
    "HostOutOfMemory": "Raise resources.limits.memory, or use a smaller micro-batch, less offload or more nodes",
    "GPUOutOfMemory": "Use a smaller micro-batch, activation checkpointing, a higher ZeRO stage or more GPUs",
}


def summarize(failure: Failure) -> str:
    """One line. A traceback says most in its last line, and anything else in its first."""
    lines = [line.strip() for line in failure.message.splitlines() if line.strip()] or [""]
    told = failure.reason in (*FATAL_REASONS, "Hung", "StartupTimedOut")
    gist = lines[0] if told else lines[-1]
    who = f"rank {failure.rank}" if failure.rank is not None else failure.pod and f"pod {failure.pod}"
    if who is None or failure.reason in FATAL_REASONS:
        return gist[:1000]
    where = f" on {failure.node}" if failure.node else ""
    code = "" if failure.exit_code is None else f", exit code {failure.exit_code}"
    return f"{who}{where}{code}{gist and ': '}{gist[:400]}"


def close_attempt(draft: Draft) -> None:
    draft.group.running_seconds += draft.now - draft.current.start_time
    draft.group.stage, draft.group.current, draft.group.stop = Stage.ASSEMBLING, None, None


def conclude(draft: Draft, cause: Cause, silent: list[Seat]) -> None:
    attempt, group, ranks = draft.current, draft.group, draft.ranks()
    close_attempt(draft)
    for seat in ranks:
        seat.member.rank = None
        if seat in silent or causes.is_cut_off(seat):
            members.avoid_node(draft, seat.node)
        if seat in silent or causes.pod_trouble(seat):
            members.replace(draft, seat.member)
    fruitful = attempt.committed or draft.now - attempt.start_time >= _FRUITFUL_SECONDS
    if fruitful:
        group.fruitless_attempts = group.memory_moves = 0
    if cause.precedence is Precedence.PLANNED:
        return
    group.fruitless_attempts += not fruitful
    group.next_attempt_at = draft.now + backoff_seconds(group.fruitless_attempts)

    failure = Failure(**cause.model_dump() | {"step": attempt.step})
    failure.charged = cause.reason not in (*causes.UNCHARGED, *_FATAL)
    previous = draft.status.recent_failures[-1] if draft.status.recent_failures else None
    _record(draft, failure)
    if failure.reason == gpu_memory.REASON and gpu_memory.cure(draft, failure, ranks):
        failure.charged = False
        group.same_spec_since_attempt, group.next_attempt_at = draft.status.attempt + 1, None
    elif failure.reason in _FATAL:
        draft.fail(failure.reason, summarize(failure))
    elif previous and _runs_out_of_memory_again(draft, previous, failure):
        when = "before the first step" if failure.step is None else f"after step {failure.step}"
        draft.fail(failure.reason, f"out of memory twice {when}. {_ADVICE[failure.reason]}. {summarize(failure)}")
    elif failure.charged:
        _charge(draft, failure)
        if previous and cause.precedence is not Precedence.ECHO and not draft.status.has_ended:
            _leave_a_bad_node(draft, previous, failure, ranks)


def _record(draft: Draft, failure: Failure) -> None:
    counts = draft.group.failure_counts
    counts[failure.reason] = counts.get(failure.reason, 0) + 1
    draft.status.recent_failures = [*draft.status.recent_failures, failure][-_FAILURES_KEPT:]
    draft.announce(failure.reason, f"attempt {failure.attempt}: {summarize(failure)}", warning=True)


def _runs_out_of_memory_again(draft: Draft, previous: Failure, failure: Failure) -> bool:
    step_is_known = failure.step is not None or draft.spec.trainer is not None
    return (
        failure.reason in causes.OUT_OF_MEMORY
        and (previous.reason, previous.step) == (failure.reason, failure.step)
        and previous.attempt >= draft.group.same_spec_since_attempt
        and step_is_known
    )


def _charge(draft: Draft, failure: Failure) -> None:
    status, recovery = draft.status, draft.spec.recovery
    if status.restarts < recovery.max_restarts:
        status.restarts += 1
        status.total_restarts += 1
    elif recovery.on_exhausted == "Suspend":
        draft.group.held_at_generation = draft.job.metadata.generation
    else:
        draft.fail(failure.reason, f"{summarize(failure)} (maxRestarts of {recovery.max_restarts} reached)")


def _leave_a_bad_node(draft: Draft, previous: Failure, failure: Failure, ranks: list[Seat]) -> None:
    if failure.node is None or previous.node != failure.node or not previous.charged:
        return
    members.avoid_node(draft, failure.node)
    for seat in ranks:
        if seat.name == failure.pod:
            members.replace(draft, seat.member)
    draft.announce("LeavingNode", f"{failure.node} was the cause twice running; its pod moves", warning=True)
