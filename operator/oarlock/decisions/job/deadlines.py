"""The job's deadline and time to live. Both come from stored times, so they outlast the operator."""

from oarlock.decisions.draft import Draft


def count_active_time(draft: Draft, active: bool) -> None:
    group = draft.group
    if active and group.active_since is None:
        group.active_since = draft.now
    elif not active and group.active_since is not None:
        group.active_seconds += draft.now - group.active_since
        group.active_since = None


def missed_deadline(draft: Draft) -> str | None:
    limit, group = draft.spec.active_deadline_seconds, draft.group
    spent = group.active_seconds + (0 if group.active_since is None else draft.now - group.active_since)
    return f"the job has been active for its limit of {limit} s" if limit is not None and spent >= limit else None


def seconds_to_live(draft: Draft) -> float | None:
    ttl, ended = draft.spec.ttl_seconds_after_finished, draft.status.completion_time
    return None if ttl is None or ended is None else ended + ttl - draft.now
