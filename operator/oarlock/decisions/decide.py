"""The one decision: from what is seen, the next status and the actions that make the cluster match it."""

from oarlock.api.status import CheckpointStatus, Stage, TrainingJobStatus
from oarlock.decisions import (
    actions,
    assembly,
    attempts,
    deadlines,
    gangs,
    goodput,
    members,
    phases,
    placement,
    progress,
    stragglers,
)
from oarlock.decisions.draft import Draft
from oarlock.decisions.observation import Observation
from oarlock.decisions.plan import Decision

PROGRESS_WRITE_SECONDS = 10
_CALM_SECONDS = 5.0
_BUSY_SECONDS = 1.0
_NOT_URGENT = {
    "progress": True,
    "goodput_percent": True,
    "gpu_seconds": True,
    "group": {"written_at": True, "current": {"step"}, "ledger": True},
}


def decide(seen: Observation) -> Decision:
    if seen.job.metadata.deletion_timestamp is not None:
        # Garbage collection ends the pods, and SIGTERM saves.
        return Decision(seen.job.status, [*gangs.abandoned_workloads(seen.pods.values())], [], None)
    draft = Draft(seen)
    if not draft.status.has_ended:
        _advance(draft)
    draft.status.observed_generation = seen.job.metadata.generation
    return Decision(_worth_storing(draft), actions.actions_for(draft), draft.events, _look_again_in(draft))


def _advance(draft: Draft) -> None:
    """One pass can cross every stage: a stop that ends with all members idle starts the next attempt at once."""
    group, status = draft.group, draft.status
    members.record_pods(draft)
    gangs.notice_if_kueue_passes(draft)
    if draft.job.claim_name is not None and status.checkpoint is None:
        status.checkpoint = CheckpointStatus(claim_name=draft.job.claim_name)
    if group.current is not None:
        progress.absorb_reports(draft)
        goodput.book_steps(draft)
        stragglers.announce(draft)
        attempts.complete_if_finished(draft)
    if group.stage is Stage.RUNNING:
        attempts.watch(draft)
    if group.stage is Stage.STOPPING:
        attempts.go_on_stopping(draft)
    if group.stage is Stage.ASSEMBLING and not status.has_ended:
        assembly.assemble(draft)
    waits = group.current is None and (assembly.is_suspended(draft) or placement.is_queued(draft))
    deadlines.count_active_time(draft, active=not waits and not status.has_ended)
    goodput.book_changes(draft)
    if not status.has_ended:
        phases.describe(draft)
        gangs.warn_of_problem(draft)
        assembly.warn_of_unknown_fields(draft)


def _worth_storing(draft: Draft) -> TrainingJobStatus:
    """The stored status itself, if nothing has changed, or only progress and too lately."""
    stored, status = draft.job.status, draft.status
    if status == stored:
        return stored
    first_step = stored.group.current is not None and stored.group.current.step is None
    recent = draft.now < (stored.group.written_at or 0) + PROGRESS_WRITE_SECONDS
    if recent and not (first_step and status.progress != stored.progress) and _urgent(status) == _urgent(stored):
        return stored
    status.group.written_at = draft.now
    return status


def _urgent(status: TrainingJobStatus) -> dict[str, object]:
    parts = status.model_dump(exclude=_NOT_URGENT)  # type: ignore[arg-type]
    if ledger := status.group.ledger:
        parts["ledger"] = ledger.part, ledger.gpus > 0
    if status.group.stage is Stage.RUNNING:
        # Workers can change these at every step. Whatever depends on them, such as `restarts`, is compared.
        del parts["message"], parts["group"]["highest_checkpoint_step"]
        parts["checkpoint"] = status.checkpoint and status.checkpoint.error is not None
    return parts


def _look_again_in(draft: Draft) -> float | None:
    group = draft.group
    if draft.status.has_ended:
        if any(not pod.all_ended for pod in draft.own_pods()):
            return _CALM_SECONDS
        to_live = deadlines.seconds_to_live(draft)
        return to_live and max(to_live, _BUSY_SECONDS)
    if not group.members and not draft.own_pods():
        return None
    if group.stage is Stage.STOPPING:
        return _BUSY_SECONDS
    moments = [group.next_attempt_at, *(member.create_at for member in group.members)]
    return min([_CALM_SECONDS, *(moment - draft.now for moment in moments if moment and moment > draft.now)])
