"""While an attempt lives: notice that it must end, and stop every member before anything else happens."""

from typing import Literal

from oarlock.api.status import Cause, Phase, Precedence, Stage, Stop
from oarlock.decisions import (
    causes,
    deadlines,
    elasticity,
    failures,
    gangs,
    hangs,
    members,
    orders,
    placement,
    revisions,
)
from oarlock.decisions.draft import Draft, Seat
from oarlock_agent.protocol import State

SILENT_WHILE_STOPPING_SECONDS = 10
DUMP_SECONDS = 10


def complete_if_finished(draft: Draft) -> None:
    """An agent that was asked to stop never reports Finished, so this also holds while stopping."""
    if all(seat.finished for seat in draft.ranks()):
        failures.close_attempt(draft)
        draft.end(Phase.COMPLETE, "Completed", f"finished in attempt {draft.status.attempt}")


def watch(draft: Draft) -> None:
    ranks = draft.ranks()
    if found := causes.troubles(ranks, draft.spec.recovery.fatal_exit_codes):
        cause = causes.root_cause(found)
        return _stop(draft, "Save" if cause.reason == "Disrupted" and not _save_is_futile(ranks) else "Kill", cause)
    if unheard := _unheard(draft, ranks):
        return _stop(draft, "Kill", unheard)
    if not gangs.reason_to_regroup(draft):
        members.fit_to_spec(draft)
        placement.give_back_if_stuck(draft, draft.seats())
    if planned := _planned_stop(draft, ranks):
        reason, message = planned
        cause = Cause(
            precedence=Precedence.PLANNED, attempt=draft.status.attempt, reason=reason, message=message, time=draft.now
        )
        return _stop(draft, "Save", cause)
    if hang := hangs.find_hang(draft, ranks):
        return _stop(draft, "Dump", hang)
    return None


def _planned_stop(draft: Draft, ranks: list[Seat]) -> tuple[str, str] | None:
    spec, group = draft.spec, draft.group
    if missed := deadlines.missed_deadline(draft):
        return "DeadlineExceeded", missed
    if spec.suspend:
        return "Suspending", "the job is being suspended"
    if (revisions.pod_hash(spec), revisions.run_hash(spec)) != (group.pod_hash, group.run_hash):
        return "SpecChanged", "the spec has changed"
    if regroup := gangs.reason_to_regroup(draft):
        return regroup
    extras = [seat for seat in draft.seats() if seat.member.rank is None and members.is_ready(seat)]
    resize = elasticity.reason_to_resize(draft, ranks, extras)
    return None if resize is None else ("Resizing", resize)


def _unheard(draft: Draft, ranks: list[Seat]) -> Cause | None:
    """Silence alone is no loss. It becomes one when a member does not start, or is all that the others wait for."""
    others_done = any(seat.finished for seat in ranks) and all(seat.finished or not seat.answers for seat in ranks)
    for seat in ranks:
        waited_for = others_done and not seat.finished and seat.silent_seconds > members.UNANSWERED_SECONDS
        if waited_for or (seat.answers and _is_deaf(draft, seat)):
            return _silence(seat)
    return None


def _silence(seat: Seat) -> Cause:
    message = "its pod takes no orders" if seat.answers else "its pod does not answer"
    return causes.blame(seat, Precedence.SILENCE, "NodeLost", message)


def _is_deaf(draft: Draft, seat: Seat) -> bool:
    """Orders arrive through the kubelet, which can be stuck while the pod runs on."""
    if seat.pod is None or not seat.has_unobeyed_order:
        return False
    return draft.now > seat.pod.ordered_at + members.UNANSWERED_SECONDS


def _save_is_futile(ranks: list[Seat]) -> bool:
    """A member died before its part was saved. With no report of it, the others get the benefit of the doubt."""
    return any(causes.has_died(seat) and (causes.is_cut_off(seat) or seat.report) and not seat.idle for seat in ranks)


def _stop(draft: Draft, mode: Literal["Save", "Dump", "Kill"], cause: Cause) -> None:
    seconds = {"Save": draft.spec.recovery.grace_period_seconds, "Dump": DUMP_SECONDS, "Kill": 0}[mode]
    draft.group.stage, draft.group.stop = Stage.STOPPING, Stop(mode=mode, deadline=draft.now + seconds, cause=cause)
    if mode == "Save":
        draft.announce(cause.reason if cause.pod is None else "Saving", f"saving first: {failures.summarize(cause)}")


def go_on_stopping(draft: Draft) -> None:
    stop, ranks = draft.group.stop, draft.ranks()
    assert stop is not None
    stop.cause = causes.revise(stop.cause, causes.troubles(ranks, draft.spec.recovery.fatal_exit_codes))
    someone_answers = any(seat.answers for seat in ranks)
    waiting = [seat for seat in ranks if not _has_stopped(draft, seat)]
    given_up = [seat for seat in waiting if _give_up_on(draft, seat, someone_answers)]
    if len(given_up) == len(waiting):
        cause = hangs.name_the_culprit(stop.cause, ranks) if stop.cause.precedence is Precedence.HANG else stop.cause
        unexplained = [seat for seat in given_up if causes.pod_trouble(seat) is None]
        failures.conclude(draft, causes.root_cause([cause, *map(_silence, unexplained)]), unexplained)
    elif stop.mode != "Kill":
        dumped = stop.mode == "Dump" and all(_has_obeyed(draft, seat) for seat in waiting)
        if dumped or draft.now >= stop.deadline or _save_is_futile(ranks) or _will_never_meet(ranks):
            stop.mode = "Kill"


def _will_never_meet(ranks: list[Seat]) -> bool:
    """A stop during start-up ended some members, and the others wait to take a first step with them."""
    if any(seat.finished or (seat.news and seat.news.progress) for seat in ranks):
        return False
    others = [seat for seat in ranks if not (seat.news and seat.news.stop_left_to_script)]
    return 0 < len(others) < len(ranks) and all(seat.idle for seat in others)


def _has_obeyed(draft: Draft, seat: Seat) -> bool:
    return seat.report is not None and seat.report.sequence >= orders.wanted_sequence(draft)


def _has_stopped(draft: Draft, seat: Seat) -> bool:
    """Whether nothing of this attempt lives in the pod, or ever will."""
    pod, report = seat.pod, seat.report
    if pod is None or causes.has_died(seat):
        return True
    if report is None or report.state not in (State.IDLE, State.BROKEN):
        return False
    if report.terminating:
        return pod.delete_at is not None or pod.disruption is not None  # or else its status has yet to say why
    return seat.news is not None or _has_obeyed(draft, seat)


def _give_up_on(draft: Draft, seat: Seat, someone_answers: bool) -> bool:
    """When nobody answers, the fault is more likely the operator's, and it waits longer."""
    credible = someone_answers or causes.pod_trouble(seat) is not None
    limit = SILENT_WHILE_STOPPING_SECONDS if credible else members.UNANSWERED_SECONDS
    return seat.silent_seconds > limit or _is_deaf(draft, seat)
