"""Finds ranks that hold the others up. It goes by their own compute time: collectives make step times equal."""

import statistics
from dataclasses import dataclass

from oarlock.decisions.draft import Draft, Seat
from oarlock_agent.protocol import ComputeTime

_SLOWER = 1.2
_SHARE_OF_A_STEP = 0.05
"""A rank that loses less than this is not what limits the job."""
_EVENTS_PER_PASS = 4


@dataclass(frozen=True)
class Pace:
    """A pod's slowest rank, against the job's usual one."""

    seat: Seat
    rank: int
    seconds: float
    usual_seconds: float
    straggles: bool


def compare(ranks: list[Seat], workers_per_node: int) -> list[Pace]:
    """Nothing, until two ranks have been timed for long enough."""
    pods = [(seat, times) for seat in ranks if (times := _compute_times(seat)[:workers_per_node])]
    everyone = [one for _, times in pods for one in times]
    if len(everyone) < 2:
        return []
    # Of two, the faster sets the standard.
    usual = statistics.median_low(one.median_seconds for one in everyone)
    usual_high = statistics.median_low(one.high_seconds for one in everyone)
    paces = []
    for seat, times in pods:
        slowest = max(times, key=lambda one: one.low_seconds)
        step_seconds = seat.news and seat.news.step_time and seat.news.step_time.seconds_per_step
        # Its good steps against the others' bad ones, so that neither jitter nor a few slow steps are enough.
        slow = slowest.low_seconds > _SLOWER * usual_high
        matters = slowest.median_seconds - usual >= _SHARE_OF_A_STEP * (step_seconds or 0)
        paces.append(Pace(seat, slowest.rank, slowest.median_seconds, usual, slow and matters))
    return paces


def _compute_times(seat: Seat) -> list[ComputeTime]:
    told = seat.news.compute_times if seat.news and seat.answers else []
    return [one for one in told if 0 < one.low_seconds <= one.median_seconds <= one.high_seconds < 2**32]


def announce(draft: Draft) -> None:
    slow = [pace for pace in compare(draft.ranks(), draft.spec.workers_per_node) if pace.straggles]
    for pace in sorted(slow, key=lambda pace: -pace.seconds)[:_EVENTS_PER_PASS]:
        message = (
            f"rank {pace.rank} in pod {pace.seat.name} on {pace.seat.node} computes for {pace.seconds:.3g} s a step, "
            f"where the usual rank takes {pace.usual_seconds:.3g} s"
        )
        draft.announce("Straggler", message, warning=True, key=pace.seat.name)
