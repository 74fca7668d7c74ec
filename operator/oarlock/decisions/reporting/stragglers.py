"""Finds ranks that hold the others up. It goes by their own compute time: collectives make step times equal."""

import statistics
from dataclasses import dataclass

from oarlock.decisions.draft import Draft, MemberView
from oarlock_agent.protocol import ComputeTime

_SLOWER = 1.2
_SHARE_OF_A_STEP = 0.05
"""A rank that loses less than this is not what limits the job."""
_EVENTS_PER_PASS = 4


@dataclass(frozen=True)
class Pace:
    """A pod's slowest rank, against the job's usual one."""

    member: MemberView
    rank: int
    seconds: float
    usual_seconds: float
    straggles: bool


def compare(participants: list[MemberView], workers_per_node: int) -> list[Pace]:
    """Nothing, until two ranks have been timed for long enough."""
    pods = [(member, times) for member in participants if (times := _compute_times(member)[:workers_per_node])]
    everyone = [one for _, times in pods for one in times]
    if len(everyone) < 2:
        return []
    # Of two, the faster sets the standard.
    usual = statistics.median_low(one.median_seconds for one in everyone)
    usual_high = statistics.median_low(one.high_seconds for one in everyone)
    paces = []
    for member, times in pods:
        slowest = max(times, key=lambda one: one.low_seconds)
        step_time = member.attempt_report and member.attempt_report.step_time
        step_seconds = step_time and step_time.seconds_per_step
        # Its good steps against the others' bad ones, so that neither jitter nor a few slow steps are enough.
        slow = slowest.low_seconds > _SLOWER * usual_high
        matters = slowest.median_seconds - usual >= _SHARE_OF_A_STEP * (step_seconds or 0)
        paces.append(Pace(member, slowest.rank, slowest.median_seconds, usual, slow and matters))
    return paces


def _compute_times(member: MemberView) -> list[ComputeTime]:
    told = member.attempt_report.compute_times if member.attempt_report and member.answers else []
    return [one for one in told if 0 < one.low_seconds <= one.median_seconds <= one.high_seconds < 2**32]


def announce(draft: Draft) -> None:
    slow = [pace for pace in compare(draft.participants(), draft.spec.workers_per_node) if pace.straggles]
    for pace in sorted(slow, key=lambda pace: -pace.seconds)[:_EVENTS_PER_PASS]:
        who = f"rank {pace.rank} in pod {pace.member.name} on {pace.member.node}"
        usual = f"the usual rank takes {pace.usual_seconds:.3g} s"
        message = f"{who} computes for {pace.seconds:.3g} s a step, where {usual}"
        draft.announce("Straggler", message, warning=True, key=pace.member.name)
