"""The agent's clock for steps, and its samples of each rank's compute time."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oarlock_agent import rundir
from oarlock_agent.timing import StepClock, Timing


def clock_after(reports, repeat_until_step=0):
    clock = StepClock(repeat_until_step)
    for report in reports:
        clock.note(*report)
    return clock


# Reports are (step, time, stall so far), and the result is (productive, repeated, stall).
CASES = {
    "the first step belongs to the start": (0, [(1, 100, 0)], (0, 0, 0)),
    "new steps": (0, [(1, 100, 0), (2, 102, 0), (2, 102, 0), (5, 108, 0)], (8, 0, 0)),
    "a save": (0, [(1, 100, 0), (1, 103, 3), (2, 104, 3)], (1, 0, 3)),
    "a stall before the first report": (0, [(1, 100, 9), (2, 101, 9)], (1, 0, 0)),
    "a stall that is told late": (0, [(1, 100, 0), (2, 104, 0), (3, 105, 3), (4, 108, 3)], (5, 0, 3)),
    "steps done before": (12, [(10, 100, 0), (11, 101, 0), (12, 102, 0), (13, 103, 0)], (1, 2, 0)),
    "one report over old and new steps": (12, [(10, 100, 0), (20, 110, 0)], (8, 2, 0)),
    "a count that starts again in each epoch": (50, [(49, 100, 0), (50, 101, 0), (1, 102, 0), (2, 103, 0)], (2, 1, 0)),
    "a clock that is set back": (0, [(1, 100, 0), (2, 50, 0), (3, 51, 0)], (1, 0, 0)),
}


@pytest.mark.parametrize(("repeat_until_step", "reports", "expected"), CASES.values(), ids=CASES)
def test_time_between_reports_is_split(repeat_until_step, reports, expected):
    told = clock_after(reports, repeat_until_step).read(200)

    assert (told.productive_seconds, told.repeated_seconds, told.stall_seconds) == pytest.approx(expected)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 50), st.floats(0, 1e4), st.floats(0, 1e4)), min_size=1), st.integers(0, 50))
def test_the_parts_add_up_whatever_a_script_reports(reports, repeat_until_step):
    reports.sort(key=lambda report: report[1])
    told = clock_after(reports, repeat_until_step).read(1e4)

    parts = (told.productive_seconds, told.repeated_seconds, told.stall_seconds)
    assert min(parts) >= 0
    assert sum(parts) == pytest.approx(reports[-1][1] - reports[0][1], abs=1e-6)


def compute_times(values, seconds_apart=1.0):
    timing = Timing(0)
    for step, value in enumerate(values, 1):
        content = {"step": step, "time": step * seconds_apart, "metrics": {"compute_seconds": value}}
        timing.observe({rundir.PROGRESS: {3: content}})
    return timing.compute_times()


def test_compute_time_is_of_the_last_twenty_samples():
    (told,) = compute_times([*map(float, range(100, 130)), *map(float, range(1, 21))])

    assert (told.rank, told.low_seconds, told.median_seconds, told.high_seconds) == (3, 5.75, 10.5, 15.25)


def test_too_little_evidence_gives_no_compute_time():
    assert not compute_times(map(float, range(9)))
    assert not compute_times(map(float, range(50)), seconds_apart=0.1)
    assert not compute_times([2.0] * 50), "a value that was given once"
    assert not compute_times([float("nan"), "1", None, -1.0, float("inf")] * 10)
