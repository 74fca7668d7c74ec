"""What to keep, when to save and how much room it takes: the pure decisions."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity

from oarlock.api.checkpoint import Checkpoint, Volume
from oarlock.formats import retention
from oarlock.formats.store import Entry
from oarlock_trainer.checkpoints import cadence
from oarlock_trainer.checkpoints.quantity import as_quantity
from tests.trainer.checkpoints.builders import entry

LOSSES = st.lists(st.none() | st.integers(1, 6).map(float), min_size=1, max_size=12)


@pytest.mark.parametrize(
    ("losses", "keep_last", "keep_best", "stay"),
    [
        ([None, None, None], 2, 1, [3, 2]),
        ([1.0, 3.0, 2.0, 4.0], 1, 0, [4]),
        ([1.0, 3.0, 2.0, 4.0], 1, 2, [4, 3, 1]),
        ([3.0, 2.0, 1.0], 2, 1, [3, 2]),
        ([2.0, 2.0, 2.0], 1, 1, [3, 1]),
    ],
)
def test_keeps_the_newest_and_the_best(losses, keep_last, keep_best, stay):
    entries = [entry(step, eval_loss=loss) for step, loss in enumerate(losses, 1)]
    kept, gone = retention.split(entries, entries[-1], [], keep_last, keep_best)
    assert [one.step for one in kept] == stay
    assert sorted(one.step for one in kept + gone) == [one.step for one in entries]


def test_prunes_only_its_own_runs_past():
    own, damaged, replayed, old = entry(6, 2), entry(8, eval_loss=0.1), entry(6), entry(4)
    untouchable = [entry(1, 3), entry(2, fingerprint={"seed": 9}), Entry(entry(3).folder, 1, 3, None, "no manifest")]
    stay, go = retention.split([own, damaged, replayed, old, *untouchable], own, [damaged.folder], 2, 1)
    assert (stay, go) == ([own, old], [damaged, replayed])


@settings(derandomize=True, deadline=None)
@given(LOSSES, st.integers(1, 3), st.integers(1, 3))
def test_saving_only_what_would_be_kept_still_ends_with_the_best_of_all(losses, keep_last, keep_best):
    held = []
    for step, loss in enumerate(losses, 1):
        kept_losses = [one.eval_loss for one in retention.best_first(held)]
        if loss is None or retention.would_be_kept(loss, kept_losses, keep_best):
            own = entry(step, eval_loss=loss)
            held, _ = retention.split([*held, own], own, [], keep_last, keep_best)
        assert len(held) <= keep_last + keep_best
    best = sorted((loss, step) for step, loss in enumerate(losses, 1) if loss is not None)[:keep_best]
    assert [(one.eval_loss, one.step) for one in retention.best_first(held)[:keep_best]] == best


@pytest.mark.parametrize(
    ("stall", "write", "failures", "running", "interval"),
    [
        pytest.param(2, 5, 0, 0, 240, id="the guess alone"),
        pytest.param(2, 5, 7, 14400, 120, id="a failure an hour"),
        pytest.param(2, 5, 0, 43200, 480, id="a quiet job"),
        pytest.param(0.001, 0, 0, 0, 10, id="a floor"),
        pytest.param(600, 0, 0, 0, 1800, id="a ceiling"),
        pytest.param(2, 500, 0, 0, 1000, id="a slow volume"),
    ],
)
def test_young_daly(stall, write, failures, running, interval):
    assert cadence.young_daly_seconds(stall, write, failures, running) == pytest.approx(interval)


@pytest.mark.parametrize(
    ("intervals", "next_at"),
    [
        ({"every_seconds": 60}, 160),
        ({"every_steps": 5}, math.inf),
        ({"every_steps": 5, "every_seconds": 9}, 109),
        ({}, 340),
    ],
)
def test_failed_saves_back_off_until_one_succeeds(intervals, next_at):
    clock = cadence.Cadence(Checkpoint(volume=Volume(size="1Gi"), **intervals), 0, 0, started_at=100)
    waits = []
    for _ in range(2000):
        clock.failed(now=0)
        waits.append(clock.next_at)
    assert (waits[:3], waits[-1]) == ([2, 4, 8], 300)
    clock.saved(began_at=100, stall_seconds=2, write_seconds=1)
    assert clock.next_at == pytest.approx(next_at)
    clock.failed(now=0)
    assert clock.next_at == 2


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 2**48))
def test_advised_sizes_are_enough_and_not_much_more(size):
    assert size <= parse_quantity(as_quantity(size)) <= size * 1.12 + 2**20
