"""What is wrong with a member, and which of several causes explains the others."""

import re
from collections.abc import Iterable

from oarlock.api.status import Cause, Precedence
from oarlock.decisions.draft import Seat
from oarlock.decisions.observation import Ending
from oarlock_agent.protocol import EXIT_TERMINATED, FATAL_REASONS, MAX_MESSAGE_CHARS, State

OUT_OF_MEMORY = ("HostOutOfMemory", "GPUOutOfMemory")
UNCHARGED = ("Disrupted", "NodeLost")

_KILLED = 137
_OWN_STORAGE_LIMIT = re.compile(r"Usage of EmptyDir volume|local ephemeral storage limit|ephemeral local storage usage")
_LOST_BY_ITS_NODE = ("Unknown", "ContainerStatusUnknown", "NodeLost")


def blame(seat: Seat, precedence: Precedence, reason: str, message: str) -> Cause:
    return Cause(
        precedence=precedence,
        attempt=seat.attempt,
        reason=reason,
        pod=seat.name,
        node=seat.node,
        message=message[-MAX_MESSAGE_CHARS:],
        time=seat.now,
    )


def is_cut_off(seat: Seat) -> bool:
    """It takes both signs. A node may only have lost its way to the API server, and silence may be the operator's."""
    pod, contact = seat.pod, seat.contact
    if pod is None or not pod.node_unready:
        return False
    return pod.started_at is None or (contact is not None and contact.error is not None)


def has_died(seat: Seat) -> bool:
    """Whether its workers can no longer save."""
    return seat.gone or is_cut_off(seat) or (seat.pod is not None and seat.pod.ending is not None)


def pod_trouble(seat: Seat) -> Cause | None:
    """Why this pod cannot take part in another attempt."""
    pod, report = seat.pod, seat.report
    if pod is None:
        return blame(seat, Precedence.LOSS, "Disrupted", "the pod was deleted") if seat.gone else None
    if is_cut_off(seat):
        return blame(seat, Precedence.LOSS, "NodeLost", "the node is not ready, and its pod does not answer")
    if pod.disruption is not None or pod.delete_at is not None:
        return blame(seat, Precedence.LOSS, "Disrupted", pod.disruption or "the pod was deleted")
    if pod.ending is not None:
        cause = blame(seat, *_read_ending(pod.ending))
        cause.exit_code = pod.ending.exit_code
        return cause
    if report is not None and report.terminating:
        # The pod's status may yet say that it was evicted for its own limits.
        return blame(seat, Precedence.NOTICE, "Disrupted", "the pod was told to end")
    if report is not None and report.state is State.BROKEN:
        return blame(seat, Precedence.ECHO, "WorkerCrashed", "a process outlived SIGKILL")
    return None


def _read_ending(ending: Ending) -> tuple[Precedence, str, str]:
    # A container that once lost a process to the OOM killer is marked OOMKilled however it ends later.
    if ending.reason == "OOMKilled" and ending.exit_code == _KILLED:
        return Precedence.OUT_OF_MEMORY, "HostOutOfMemory", "the container was killed at its memory limit"
    if ending.reason == "Evicted" and _OWN_STORAGE_LIMIT.search(ending.message):
        return Precedence.OUT_OF_MEMORY, "StorageLimitExceeded", ending.message
    if ending.reason in _LOST_BY_ITS_NODE:
        return Precedence.LOSS, "NodeLost", "the node restarted"
    if ending.exit_code is None:
        return Precedence.LOSS, "Disrupted", f"{ending.reason}: {ending.message}"
    if ending.exit_code == EXIT_TERMINATED:
        return Precedence.NOTICE, "Disrupted", "the pod was told to end"
    detail = f": {ending.message}" if ending.message else ""
    return Precedence.OWN_ERROR, "WorkerCrashed", f"the container ended with exit code {ending.exit_code}{detail}"


def worker_trouble(seat: Seat, fatal_exit_codes: list[int]) -> Cause | None:
    failure = seat.news.failure if seat.news else None
    if failure is None or seat.contact is None:
        return None
    if failure.reason in OUT_OF_MEMORY:
        precedence, reason = Precedence.OUT_OF_MEMORY, failure.reason
    elif failure.reason in FATAL_REASONS:
        precedence, reason = Precedence.FATAL, failure.reason
    elif failure.secondary:
        precedence, reason = Precedence.ECHO, "WorkerCrashed"
    else:
        precedence = Precedence.OWN_ERROR
        reason = "FatalExitCode" if failure.exit_code in fatal_exit_codes else "WorkerCrashed"
    cause = blame(seat, precedence, reason, failure.message)
    cause.rank, cause.exit_code = failure.rank, failure.exit_code
    # By the operator's clock, since the nodes' clocks may differ.
    cause.time = seat.contact.heard_at - (failure.seconds_ago if 0 <= failure.seconds_ago < seat.now else 0)
    return cause


def troubles(seats: Iterable[Seat], fatal_exit_codes: list[int]) -> list[Cause]:
    """A member that has finished has done its part, whatever becomes of its pod."""
    found = ((pod_trouble(seat), worker_trouble(seat, fatal_exit_codes)) for seat in seats if not seat.finished)
    return [cause for pair in found for cause in pair if cause is not None]


def root_cause(causes: Iterable[Cause]) -> Cause:
    return min(causes, key=lambda cause: (cause.precedence, cause.time))


def revise(known: Cause, evidence: list[Cause]) -> Cause:
    """The known cause stays, since its pod may be gone by now, unless another explains more."""
    best = root_cause([known, *evidence])
    again = [cause for cause in evidence if (cause.pod, cause.precedence) == (known.pod, known.precedence)]
    if (best.pod, best.precedence) != (known.pod, known.precedence):
        return best
    if again and again[0].node is not None:
        return again[0].model_copy(update={"time": known.time})
    return known
