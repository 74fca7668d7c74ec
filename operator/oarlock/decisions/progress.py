"""Carries what the workers report into the status."""

import math
import re

from oarlock.api.status import CheckpointStatus, Progress
from oarlock.decisions.draft import Draft
from oarlock_agent import protocol

_EVENT_REASON = re.compile(r"[A-Za-z][A-Za-z0-9]{0,63}")
_LARGEST = 2**53


def absorb_reports(draft: Draft) -> None:
    reports = [seat.news for seat in draft.ranks() if seat.news]
    if steps := [report.progress for report in reports if report.progress]:
        newest = max(steps, key=lambda progress: (progress.step, "loss" in progress.metrics))
        draft.current.step, draft.status.progress = newest.step, _progress(newest)
    if saves := [report.checkpoint for report in reports if report.checkpoint]:
        _absorb_checkpoints(draft, saves)
    for event in (event for report in reports for event in report.events):
        reason = event.reason if _EVENT_REASON.fullmatch(event.reason) else "Worker"
        draft.announce(reason, event.message, warning=event.warning, key=event.message)


def _progress(reported: protocol.Progress) -> Progress:
    metrics = {name: value for name, value in reported.metrics.items() if abs(value) < _LARGEST}
    steps_left = None if reported.total_steps is None else max(0, reported.total_steps - reported.step)
    loss, tokens, pace = (metrics.get(name) for name in ("loss", "tokens_per_second", "seconds_per_step"))
    return Progress(
        step=reported.step,
        total_steps=reported.total_steps,
        loss=None if loss is None else float(f"{loss:.5g}"),
        tokens_per_second=None if tokens is None else round(tokens),
        remaining_seconds=None if pace is None or steps_left is None else min(math.ceil(steps_left * pace), _LARGEST),
    )


def _absorb_checkpoints(draft: Draft, saves: list[protocol.CheckpointNews]) -> None:
    checkpoint = draft.status.checkpoint = draft.status.checkpoint or CheckpointStatus()
    checkpoint.error = next((save.error for save in saves if save.error), None)
    newest = max(saves, key=lambda save: save.step or 0)
    if newest.step is None:
        return
    if newest.step != checkpoint.latest_step:
        age = newest.seconds_ago or 0
        checkpoint.latest_time = draft.now - (age if 0 <= age < draft.now else 0)
        checkpoint.size_bytes = newest.size_bytes if 0 <= (newest.size_bytes or 0) < _LARGEST else None
    checkpoint.latest_step, checkpoint.best_step = newest.step, newest.best_step
    # Against the highest ever, or falling back and saving the same step again would buy restarts without end.
    if newest.step > (draft.group.highest_checkpoint_step or 0):
        draft.group.highest_checkpoint_step, draft.current.committed = newest.step, True
        draft.status.restarts = 0
