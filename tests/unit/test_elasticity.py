"""How many pods train, and when that changes."""

import random
from dataclasses import replace

import pytest

from oarlock.decisions.pods.elasticity import (
    COOL_DOWN_SECONDS,
    STARTING_PATIENCE_SECONDS,
    UNPLACED_PATIENCE_SECONDS,
    UNREPORTED_SAVE_SECONDS,
)
from oarlock_agent.protocol import Outcome, WorkerFailure
from tests.unit import simulation
from tests.unit.builders import TRAINER, job
from tests.unit.simulation import World

A_RESTART_SECONDS = 6


class SlowImages(World):
    """`pull_seconds` says how long the pod of each index takes to start."""

    def __init__(self, job, pull_seconds, waiting=""):
        super().__init__(job)
        self.pull_seconds, self.waiting = pull_seconds, waiting

    def kubelet(self, machine):
        view = machine.view
        if view.node and self.now < view.placed_at + self.pull_seconds[int(view.name.split("-")[1])]:
            machine.show(seen_by_kubelet=True, waiting=self.waiting)
        else:
            super().kubelet(machine)


def attempt(number):
    return lambda status: status.attempt >= number


def seconds_until(world, condition):
    start = world.now
    return world.run(condition).now - start


def crash(world):
    world.member(0).stop(Outcome.FAILED, WorkerFailure("WorkerCrashed", "boom", exit_code=1))


def lost_no_step(world):
    return world.trained == list(range(1, len(world.trained) + 1))


@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 1), (1, 5), (5, 4)])
def test_a_resize_saves_first_and_keeps_the_pods_that_stay(before, after):
    world = World(job(nodes=before)).run_to_step(5)
    pods = set(world.machines)

    world.edit(nodes=after)

    assert seconds_until(world, attempt(2)) <= A_RESTART_SECONDS
    world.run_for(10)
    assert (world.status.nodes, len(world.machines), len(pods & set(world.machines))) == (
        after,
        after,
        min(before, after),
    )
    assert (lost_no_step(world), world.status.total_restarts, world.status.recent_failures) == (True, 0, [])


def test_a_job_scaled_beyond_the_room_trains_on_at_its_old_size():
    world = World(job(), steps=120, room=3).run_to_step(5)

    world.edit(nodes=4)

    assert world.run_for(100).status.message == "training on 2 of 4 nodes; waiting for 1 of 4 pods: no node has room"
    assert world.run(lambda status: status.has_ended).status.attempt == 1


@pytest.mark.parametrize(("room", "size", "waits"), [(4, 4, False), (3, 3, True), (2, 2, True)])
def test_an_elastic_job_starts_on_what_fits(room, size, waits):
    world = World(job(nodes=4, minNodes=2), room=room)

    seconds = seconds_until(world, attempt(1))

    assert (world.status.nodes, seconds > UNPLACED_PATIENCE_SECONDS) == (size, waits)


def test_an_elastic_job_does_not_start_below_its_minimum():
    assert World(job(nodes=4, minNodes=2), room=1).run_for(150).status.attempt == 0


@pytest.mark.parametrize(
    ("pull_seconds", "waiting", "size", "start"),
    [
        pytest.param([300, 300, 330], "", 3, 330, id="all pulls are long, and one a little longer"),
        pytest.param([0, 0, 900], "", 2, STARTING_PATIENCE_SECONDS, id="one pull is far longer"),
        pytest.param([0, 0, 900], "ImagePullBackOff", 2, UNPLACED_PATIENCE_SECONDS, id="one pull fails"),
    ],
)
def test_an_elastic_job_waits_only_for_a_pod_that_is_about_to_start(pull_seconds, waiting, size, start):
    world = SlowImages(job(nodes=3, minNodes=2), pull_seconds, waiting)

    assert start <= seconds_until(world, attempt(1)) <= start + A_RESTART_SECONDS
    assert world.status.nodes == size


class UnderQuota(World):
    def _call(self, action):
        if len(self.machines) < 2 or not hasattr(action, "member"):
            super()._call(action)

    def observe(self):
        return replace(super().observe(), refusal="exceeded quota" if len(self.machines) == 2 else None)


@pytest.mark.parametrize(
    "make",
    [lambda job: World(job, room=2), UnderQuota, lambda job: SlowImages(job, [0, 0, 10**6])],
    ids=["no room", "no quota", "a pod that never starts"],
)
def test_a_pod_that_was_passed_over_delays_no_restart(make):
    world = make(job(nodes=3, minNodes=2)).run_to_step(20)

    crash(world)

    assert seconds_until(world, attempt(2)) <= A_RESTART_SECONDS


@pytest.mark.parametrize("index", range(3))
def test_a_job_shrinks_around_a_lost_node_and_grows_back(index):
    world = World(job(nodes=3, minNodes=2), room=3).run_to_step(5)
    survivors = set(world.machines) - {world.member(index).view.name}

    world.room, world.member(index).cut_at = 2, world.now
    assert world.run(attempt(2)).status.nodes == 2
    world.run_for(70).room = 3

    assert COOL_DOWN_SECONDS <= seconds_until(world, attempt(3)) <= COOL_DOWN_SECONDS + A_RESTART_SECONDS
    assert (world.status.nodes, world.status.total_restarts, survivors < set(world.machines)) == (3, 0, True)


@pytest.mark.parametrize(
    ("spec", "save_at", "grows_at"),
    [
        pytest.param({}, 200, 200, id="a script that saves"),
        pytest.param({}, 5000, UNREPORTED_SAVE_SECONDS, id="a script that tells of no save"),
        pytest.param({"trainer": TRAINER}, 620, 620, id="the trainer"),
    ],
)
def test_growth_waits_for_a_checkpoint(monkeypatch, spec, save_at, grows_at):
    monkeypatch.setattr(simulation, "SAVE_EVERY_STEPS", save_at)
    world = World(job(nodes=3, minNodes=2, **spec), room=2).run(attempt(1))

    world.room = 3

    assert grows_at <= seconds_until(world, attempt(2)) <= grows_at + A_RESTART_SECONDS


def test_capacity_that_flaps_does_not_displace_training():
    world = World(job(nodes=3, minNodes=2), room=2).run_to_step(100)

    for _ in range(3):
        world.room = 3
        world.run_for(COOL_DOWN_SECONDS - 10).room = 2
        world.delete(world.member(2), disruption="Preempted")
        world.run_for(40)

    assert (world.status.attempt, world.status.recent_failures) == (1, [])


def test_pending_extras_do_not_hold_up_completion_and_are_removed():
    world = World(job(nodes=4, minNodes=2), steps=10, room=2).run(lambda status: status.has_ended).run_for(2)

    assert (world.status.phase, len(world.machines)) == ("Complete", 2)


@pytest.mark.parametrize("seed", range(4))
def test_any_course_of_scaling_and_preemption_loses_no_step(seed):
    dice = random.Random(seed)
    world = World(job(nodes=3, minNodes=2), steps=10**6, room=3)
    for _ in range(8):
        world.edit(nodes=dice.randint(2, 5))
        world.room = dice.randint(1, 5)
        placed = [machine for machine in world.machines.values() if machine.view.node]
        for machine in dice.sample(placed, max(0, len(placed) - world.room)):
            world.delete(machine, disruption="Preempted")
        world.run_for(dice.choice([1, 3, 20, 70]))
        assert not world.status.attempt or 2 <= world.status.nodes <= 5

    world.room = 5
    world.run(lambda status: status.phase == "Running" and status.nodes == world.job.spec.nodes)
    assert (lost_no_step(world), world.status.total_restarts) == (True, 0)
