import random
from dataclasses import replace

import pytest

from oarlock.api.status import TrainingJobStatus
from oarlock_agent.protocol import StepTime
from tests.unit.builders import PLATFORM, job
from tests.unit.timed_world import TimedWorld


def world(steps=100, room=100, **spec):
    return TimedWorld(job(**spec), steps=steps, room=room)


def test_an_undisturbed_run_loses_only_its_start():
    calm = world().finish()

    assert calm.parts.keys() == {"waiting", "startup", "productive"}
    assert calm.parts["productive"] == 99
    assert calm.status.goodput_percent == round(100 * 99 / (99 + calm.parts["startup"]))


def test_a_crash_costs_a_recovery_and_the_steps_since_the_checkpoint():
    run = world().run_to_step(23)
    last_step_at = run.now
    run.crash()
    run.run(lambda _: run.trained.count(21) == 2)
    gap = run.now - last_step_at
    run.finish()

    assert (run.parts["recovery"], run.parts["repeated"], run.parts["productive"]) == (gap, 2, 99)
    assert run.status.group.ledger.last_recovery_seconds == gap


def test_a_hang_is_recovery_from_its_last_step_on():
    run = world(recovery={"hangTimeoutSeconds": 300}).run_to_step(20)
    run.member(0).frozen = True
    run.finish()

    assert 300 < run.parts["recovery"] < 320
    assert run.parts["productive"] < 100


def test_waiting_for_room_and_suspension_are_no_loss():
    run = world(room=1).run_for(200)
    run.room = 2
    run.run_to_step(50).edit(suspend=True)
    run.run_for(500).edit(suspend=False)
    run.finish()

    assert run.parts["waiting"] == pytest.approx(200, abs=5)
    assert run.parts["suspended"] == pytest.approx(500, abs=5)
    assert "recovery" not in run.parts
    assert run.status.goodput_percent > 85


def test_waiting_for_a_replacement_while_the_others_idle_is_a_loss():
    run = world().run_to_step(20)
    run.room = 1
    run.delete(run.member(1))
    run.run_for(200).room = 2

    assert run.finish().parts["recovery"] == pytest.approx(200, abs=10)


def test_the_time_that_the_operator_is_away_is_booked_when_it_returns():
    run = world(steps=400).run_to_step(20)
    run.operator_runs = False
    run.run_for(300)
    run.job.status = TrainingJobStatus.model_validate(run.status.as_json())
    run.operator_runs, run.contacts = True, {}

    assert run.finish().parts == world(steps=400).finish().parts


def test_a_script_that_reports_nothing_has_no_goodput_and_causes_no_writes():
    run = world()
    run.train = lambda: None
    writes = run.run_for(30).writes
    run.run_for(600)

    assert (run.status.goodput_percent, run.writes) == (None, writes)
    assert run.parts["unreported"] > 600


def test_progress_alone_is_written_at_most_every_ten_seconds():
    run = world(steps=1000, gpusPerNode=8).run_to_step(20)
    writes = run.writes

    assert run.run_for(600).writes - writes == 600 / PLATFORM.progress_write_seconds


def test_gpu_seconds_count_only_while_pods_hold_gpus():
    run = world(gpusPerNode=8, suspend=True).run_for(100)
    run.edit(suspend=False)
    run.finish()
    held = sum(run.parts.values()) - run.parts["suspended"] - run.parts["waiting"]

    assert run.run_for(100).status.gpu_seconds == 16 * held
    assert world().finish().status.gpu_seconds is None


@pytest.mark.parametrize("seconds", [1e9, 1e300, -5.0, float("nan"), float("inf")])
def test_a_false_report_neither_adds_time_nor_loses_it(seconds):
    run = world().run_to_step(20)
    for told in (StepTime(productive_seconds=seconds), StepTime(50, seconds_ago=seconds)):
        run.now += PLATFORM.progress_write_seconds
        run.contacts = {name: replace(c, report=replace(c.report, step_time=told)) for name, c in run.contacts.items()}
        run.operate(run.observe())

    assert sum(run.finish().parts.values()) == pytest.approx(run.now - run.born)


@pytest.mark.parametrize("seed", range(10))
def test_the_parts_add_up_to_wall_time_through_any_faults(seed):
    chance, run = random.Random(seed), world(steps=60, recovery={"maxRestarts": 20})
    faults = [
        run.crash,
        lambda: run.delete(run.member(0)),
        lambda: setattr(run.member(1), "cut_at", run.now),
        lambda: run.edit(args=[str(run.now)]),
    ]
    while not run.status.has_ended:
        run.operator_runs = chance.random() < 0.8
        if run.status.group.stage == "Running" and len(run.live_attempts()) == 1 and chance.random() < 0.05:
            chance.choice(faults)()
        run.tick()
        assert sum(run.parts.values()) == pytest.approx(run.now - run.born) or run.status.group.ledger is None

    assert 40 < run.parts["productive"] < 60, "no step is productive twice"
