"""What the operator asks of Kueue, Volcano and coscheduling. tests/e2e/test_kueue.py does the same on a real Kueue."""

from dataclasses import replace

import pytest

from oarlock import plan
from oarlock.api.scheduling import GANG_LABEL, QUEUE_LABEL, GangScheduler
from oarlock.observation import Pod
from oarlock.resources.gang import pod_group
from oarlock.resources.pod import pod
from oarlock.schedulers import kueue, named, release_abandoned
from oarlock_agent.protocol import Outcome, WorkerFailure
from sandbox.kubernetes.chart import render
from tests.unit.builders import PLATFORM, job
from tests.unit.simulation import World

HELD = (kueue.FINALIZER,)


class GangWorld(World):
    def __init__(self, job, scheduler, **options):
        super().__init__(job, **options)
        self.scheduler, self.calls = GangScheduler(scheduler), []

    def observe(self):
        return replace(super().observe(), platform=replace(PLATFORM, gang_scheduler=self.scheduler))

    def _call(self, action):
        self.calls.append(action)
        super()._call(action)

    def called(self, kind):
        return [action for action in self.calls if isinstance(action, kind)]

    def manifest(self, index=0):
        return pod(self.job, self.status.group.members[index])


class KueueWorld(GangWorld):
    """Pods wait at a gate until `admits`, and outlast their deletion until they are replaced or let go."""

    def __init__(self, job, admits=True, **options):
        super().__init__(job, "kueue", **options)
        self.admits = admits

    def _call(self, action):
        known = set(self.machines)
        super()._call(action)
        for name in self.machines.keys() - known:
            gang = self.status.group.gang
            alive = [self.machines[other].view for other in known if not self._is_inactive(self.machines[other].view)]
            held = [other.gang for other in alive if other.finalizers]
            assert held == [gang.name] * len(held), "two gangs would count against the quota"
            assert len(held) < gang.fixed_size, "Kueue would delete this pod as surplus"
            self.machines[name].show(gang=gang.name, queued=True, finalizers=HELD)
            self._let_go(self._is_inactive)
        match action:
            case plan.ReleaseGang(_, name):
                self._let_go(lambda view: view.gang == name)
            case plan.PatchPod(taken, {"finalizers": []}):
                self.machines.pop(taken.name, None)

    @staticmethod
    def _is_inactive(view):
        return view.all_ended or (view.node is None and view.delete_at is not None)

    def _let_go(self, chosen):
        for machine in self.machines.values():
            if chosen(machine.view):
                machine.show(finalizers=())

    def delete(self, machine, force=False, disruption=None):
        if not machine.view.finalizers:
            super().delete(machine, force, disruption)
        elif machine.view.delete_at is None:
            machine.show(delete_at=self.now + 60, disruption=disruption)

    def kubelet(self, machine):
        view = machine.view
        if view.queued and view.delete_at is None:
            machine.show(queued=not self.admits)
        elif machine.cut_at is not None or not (view.finalizers and view.delete_at):
            super().kubelet(machine)


def queued(**spec):
    return job(scheduling={"queue": "team-a", "placementTimeoutSeconds": 10}, **spec)


def deleted_workloads(world):
    return {action.name for action in world.called(plan.ReleaseGang)}


@pytest.mark.parametrize("name", GangScheduler)
def test_every_scheduler_has_a_class_and_is_a_value_of_the_chart(name):
    assert named(name).name is name
    assert f"--gang-scheduler={name}" in str(render(f"--set=gangScheduler={name}")["Deployment"])


def test_time_in_a_queue_counts_against_no_timeout():
    world = KueueWorld(queued(activeDeadlineSeconds=60), admits=False, steps=10).run_for(200)
    assert (world.status.message, world.pods_made) == ("waiting in queue team-a: not admitted yet", 2)

    world.admits = True

    assert world.run(lambda status: status.has_ended).status.phase == "Complete"


def test_a_preempted_gang_saves_and_waits_under_its_old_name():
    world = KueueWorld(queued(activeDeadlineSeconds=60)).run_to_step(5)
    gang, world.admits = world.status.group.gang, False

    for machine in list(world.machines.values()):
        world.delete(machine, disruption="WorkloadEvicted: Preempted")

    assert world.run_for(200).saved_step == world.trained[-1]
    world.admits = True
    status = world.run(lambda status: status.attempt == 2).status
    assert (status.group.gang, status.total_restarts, deleted_workloads(world)) == (gang, 0, set())


@pytest.mark.parametrize("node_dies", [False, True])
def test_a_replacement_waits_until_kueue_would_accept_it(node_dies):
    world = KueueWorld(queued()).run_to_step(5)
    victim = world.member(1)

    if node_dies:
        victim.cut_at = world.now
    else:
        world.delete(victim)

    world.run(lambda status: status.attempt == 2)
    assert (world.pods_made, bool(world.called(plan.PatchPod)), deleted_workloads(world)) == (
        3,
        node_dies,
        set(),
    )


@pytest.mark.parametrize(
    "edit", [{"nodes": 3}, {"nodes": 1}, {"scheduling": {"queue": "team-b"}}, {"image": "other:1"}], ids=str
)
def test_a_change_to_the_gang_saves_releases_its_quota_and_queues_again(edit):
    world = KueueWorld(queued()).run_to_step(5)
    old = world.status.group.gang

    world.edit(**edit)

    new = world.run(lambda status: status.attempt == 2).run_for(5).status.group.gang
    assert (deleted_workloads(world), new.fixed_size) == ({old.name}, world.job.spec.nodes)
    assert [machine.view.gang for machine in world.machines.values()] == [new.name] * new.fixed_size
    assert world.trained == list(range(1, len(world.trained) + 1))


@pytest.mark.parametrize("admits", [True, False])
def test_suspension_releases_the_quota_or_the_place_in_the_queue(admits):
    world = KueueWorld(queued(), admits).run_for(10)

    world.edit(suspend=True)

    assert deleted_workloads(world.run(lambda status: status.phase == "Suspended")) == {world.status.group.gang.name}


def test_a_failed_job_tells_kueue_once_to_expect_no_replacement_and_keeps_its_pods():
    world = KueueWorld(queued(recovery={"maxRestarts": 0})).run_to_step(5)

    world.member(0).stop(Outcome.FAILED, WorkerFailure("WorkerCrashed", "boom", exit_code=1))

    assert world.run_for(60).status.phase == "Failed"
    assert (len(world.called(plan.PatchPod)), len(world.machines), deleted_workloads(world)) == (1, 2, set())


def test_a_gang_whose_replacements_are_refused_releases_its_quota():
    world = KueueWorld(queued()).run_to_step(5)
    for machine in world.machines.values():
        world.delete(machine)
    world.run(lambda status: status.recent_failures)
    for machine in world.machines.values():
        machine.show(all_ended=True)

    world.operate(replace(world.observe(), refusal="the namespace is being terminated"))

    assert deleted_workloads(world) == {world.status.group.gang.name}


def test_a_gang_that_is_admitted_but_placed_only_in_part_gives_its_quota_back():
    world = KueueWorld(queued(), room=1).run_for(5)
    first = world.status.group.gang.name

    assert deleted_workloads(world.run_for(12)) == {first}


@pytest.mark.parametrize(
    ("pods", "abandoned"),
    [
        pytest.param([("a", 1, HELD), ("a", 1, HELD)], ["a"], id="all are being deleted"),
        pytest.param([("a", 1, HELD), ("a", None, HELD)], [], id="one is not"),
        pytest.param([("a", 1, ())], [], id="Kueue has let go"),
        pytest.param([(None, 1, HELD)], [], id="a pod that Kueue admitted alone"),
        pytest.param([("a", 1, HELD), ("b", None, HELD)], ["a"], id="an earlier job's"),
    ],
)
def test_which_workloads_are_swept_up(pods, abandoned):
    views = [Pod("pod", "uid", "job", gang=gang, delete_at=at, finalizers=marks) for gang, at, marks in pods]

    assert [action.name for action in release_abandoned(views)] == abandoned


@pytest.mark.parametrize(
    ("scheduler", "made", "told"),
    [
        ("kueue", queued(minNodes=1), "minNodes cannot be used in a Kueue queue"),
        ("none", queued(), "queue team-a needs Kueue or Volcano, but the chart's gangScheduler is none"),
        ("coscheduling", job(labels={QUEUE_LABEL: "b"}), "queue b needs Kueue or Volcano"),
    ],
)
def test_what_the_scheduler_cannot_give_is_refused_before_any_pod_is_made(scheduler, made, told):
    world = GangWorld(made, scheduler).run_for(2)

    assert (world.status.phase, told in world.status.message, world.pods_made) == ("Failed", True, 0)


def test_the_same_mistake_in_a_later_edit_only_warns():
    world = KueueWorld(queued()).run_to_step(5)

    world.edit(minNodes=1)

    assert (world.run_for(20).status.phase, world.status.attempt) == ("Running", 1)
    assert [event.reason for event in world.events if event.warning] == ["SettingIgnored"]


@pytest.mark.parametrize(("made", "warnings", "pods_made"), [(job(), set(), 3), (queued(), {"NotQueued"}, 5)])
def test_pods_that_kueue_leaves_alone(made, warnings, pods_made):
    world = GangWorld(made, "kueue").run_to_step(5)

    world.edit(nodes=3)

    world.run(lambda status: status.attempt == 2)
    assert ({event.reason for event in world.events if event.warning}, world.pods_made) == (warnings, pods_made)


def test_a_change_of_the_chart_disturbs_no_running_job():
    world = GangWorld(job(), "none").run_to_step(5)

    world.scheduler = GangScheduler.VOLCANO

    assert (world.run_for(20).status.attempt, world.called(plan.SyncPodGroup)) == (1, [])


def test_the_field_names_the_queue_before_the_label_does():
    world = KueueWorld(queued(labels={QUEUE_LABEL: "other"}), admits=False).run_for(2)

    metadata, name = world.manifest(1)["metadata"], world.status.group.gang.name

    assert {key: value for key, value in metadata["labels"].items() if "kueue" in key or key == GANG_LABEL} == {
        GANG_LABEL: name,
        QUEUE_LABEL: "team-a",
        "kueue.x-k8s.io/pod-group-name": name,
        "kueue.x-k8s.io/pod-group-pod-index": "1",
    }
    assert metadata["annotations"]["kueue.x-k8s.io/pod-group-total-count"] == "2"


@pytest.mark.parametrize("scheduler", ["volcano", "coscheduling"])
def test_a_pod_group_asks_for_the_jobs_minimum_and_lasts_as_long_as_it_needs_room(scheduler):
    world = GangWorld(job(nodes=3, minNodes=2, activeDeadlineSeconds=100), scheduler, steps=10, room=0).run_for(200)
    name = world.status.group.gang.name
    assert world.status.message == f"waiting for {scheduler}: no node has room"
    assert set(world.called(plan.SyncPodGroup)) == {plan.SyncPodGroup(name, 2)}

    world.room = 2

    assert world.run(lambda status: status.has_ended).status.phase == "Complete"
    assert world.called(plan.SyncPodGroup)[-1].name is None


def test_under_volcano_kueues_label_names_the_queue_and_stays_off_the_pods():
    template = {"spec": {"schedulerName": "renamed"}}
    world = GangWorld(job(labels={QUEUE_LABEL: "team-a"}, podTemplate=template), "volcano").run_for(1)

    assert pod_group(world.job, 2, "high")["spec"] == {"minMember": 2, "queue": "team-a", "priorityClassName": "high"}
    assert QUEUE_LABEL not in world.manifest()["metadata"]["labels"]
    assert world.manifest()["spec"]["schedulerName"] == "renamed"
