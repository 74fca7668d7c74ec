"""Tells the user what the job is doing: its phase, conditions and one line of message."""

from oarlock.api.status import Phase, Precedence, Stage
from oarlock.decisions import assembly, gangs, members, volume
from oarlock.decisions.draft import Draft, Seat
from oarlock.decisions.failures import summarize

_UNREACHABLE_SECONDS = 30


def describe(draft: Draft) -> None:
    status, before = draft.status, draft.job.status.phase
    status.phase, message = _phase_and_message(draft)
    status.message = message and " ".join(message.split())[:1000]
    draft.set_condition("Running", status.phase is Phase.RUNNING, status.phase.value)
    if status.phase is Phase.SUSPENDED:
        draft.set_condition(
            "Suspended", True, "Suspended" if draft.spec.suspend else "RestartsExhausted", message or ""
        )
    elif before is Phase.SUSPENDED:
        draft.set_condition("Suspended", False, "Resumed")
    if (status.phase is Phase.SUSPENDED) != (before is Phase.SUSPENDED):
        change = "Suspended" if status.phase is Phase.SUSPENDED else "Resumed"
        draft.announce(change, f"the job is {change.lower()}", key=draft.job.metadata.generation)
    _describe_reach(draft)


def _phase_and_message(draft: Draft) -> tuple[Phase, str | None]:
    group, status = draft.group, draft.status
    if group.stage is Stage.RUNNING:
        return Phase.RUNNING, _while_running(draft)
    if group.stop is not None:
        cause = group.stop.cause
        doing = "saving" if group.stop.mode == "Save" else "stopping"
        if cause.precedence is not Precedence.PLANNED:
            return Phase.RESTARTING, f"{doing} after {cause.reason}: {summarize(cause)}"
        restarts = cause.reason in ("SpecChanged", "Resizing")
        return Phase.RESTARTING if restarts else Phase.RUNNING, f"{doing}: {cause.message}"
    if assembly.is_suspended(draft):
        if draft.own_pods():
            return status.phase, f"releasing the {draft.seen.platform.word_for_pods}"
        if draft.spec.suspend:
            return Phase.SUSPENDED, None
        last = status.recent_failures[-1]
        return Phase.SUSPENDED, f"no restart left; change the spec to go on. {last.reason}: {summarize(last)}"
    fresh = status.phase in (Phase.PENDING, Phase.SUSPENDED)
    return Phase.PENDING if fresh else Phase.RESTARTING, _while_assembling(draft)


def _while_running(draft: Draft) -> str | None:
    ranks, checkpoint = draft.ranks(), draft.status.checkpoint
    if checkpoint is not None and checkpoint.error:
        return f"saving fails: {checkpoint.error}"
    activity = next((seat.news.activity for seat in ranks if seat.news and seat.news.activity), None)
    if activity is None and len(ranks) < draft.spec.nodes:
        why = _why_pods_wait(draft, [seat for seat in draft.seats() if seat.member.rank is None])
        why = why or "growing after a cool-down and a checkpoint"
        return f"training on {len(ranks)} of {draft.spec.nodes} nodes; {why}"
    return activity


def _while_assembling(draft: Draft) -> str | None:
    if why := _why_pods_wait(draft, draft.seats()):
        return why
    if old := assembly.predecessors(draft):
        return f"waiting for pod {old[0].name}, of an earlier job with this name, to end"
    if not draft.status.recent_failures:
        return None
    last = draft.status.recent_failures[-1]
    return f"backing off after {last.reason}: {summarize(last)}"


def _why_pods_wait(draft: Draft, seats: list[Seat]) -> str | None:
    waiting = [seat for seat in seats if not members.is_ready(seat)]
    if not waiting:
        return None
    seen, name = draft.seen, draft.job.claim_name or ""
    if blocked := volume.obstacle(draft) or seen.refusal or gangs.why_queued(draft):
        return blocked
    reasons = (_why_one_waits(draft, seat) for seat in waiting)
    why = next(filter(None, reasons), None) or draft.group.setback or "starting"
    if name in seen.warnings:
        why = f"claim {name} is not bound: {seen.warnings[name]} ({why})"
    elif seen.claim is not None and seen.claim.one_node_only and draft.spec.nodes > 1:
        why += f" (claim {name} is ReadWriteOnce, so its pods must share one node)"
    return f"waiting for {len(waiting)} of {draft.spec.nodes} {seen.platform.word_for_pods}: {why}"


def _why_one_waits(draft: Draft, seat: Seat) -> str | None:
    if seat.pod is None:
        return None
    if seat.contact is not None and seat.silent_seconds > _UNREACHABLE_SECONDS:
        return f"the agent in {seat.name} does not answer: {seat.contact.error}"
    return seat.pod.waiting or draft.seen.warnings.get(seat.name)


def _describe_reach(draft: Draft) -> None:
    """The condition only appears once there has been something to say."""
    alive = [seat for seat in draft.seats() if seat.pod is not None and seat.pod.ending is None and seat.contact]
    if silent := [seat for seat in alive if seat.silent_seconds > _UNREACHABLE_SECONDS]:
        message = f"{len(silent)} of {len(alive)} agents do not answer, among them {silent[0].name}"
        draft.set_condition("AgentsReachable", False, "NoAnswer", message)
    elif any(seat.contact and seat.contact.through_proxy for seat in alive):
        message = "the operator cannot reach some pods directly, and goes through the API server's pods/proxy"
        draft.set_condition("AgentsReachable", True, "ThroughProxy", message)
    elif any(condition.type == "AgentsReachable" for condition in draft.status.conditions):
        draft.set_condition("AgentsReachable", True, "Direct")
