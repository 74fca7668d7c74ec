"""From actions to calls."""

import asyncio
from importlib import resources

import pytest

from oarlock import plan
from oarlock.api.scheduling import GangScheduler
from oarlock.controller.acting import Actor
from oarlock.controller.cache import Cache
from oarlock.controller.kube import ApiError, path
from oarlock.controller.memory import Memory
from oarlock.observation import Pod
from tests.unit.builders import job
from tests.unit.controller.api_server import ApiServer
from tests.unit.simulation import World

KEY = ("team", "job")


class Rig:
    def __init__(self, run):
        self.job = World(job(nodes=3, checkpoint={"volume": {"size": "1Gi"}})).run_for(1).job
        self.server, self.cache, self.memory = ApiServer(), Cache(lambda _: None), Memory(self.job.metadata.uid)
        self.creations = [plan.CreateClaim(), *map(plan.CreatePod, self.job.status.group.members)]
        self._run = run

    def act(self, *actions):
        actor = Actor(self.server, self.cache, self.job, self.memory, None)
        self._run(actor.carry_out(list(actions)))
        return actor

    @property
    def pods(self):
        return list(self.cache.pods.group(KEY).values())


@pytest.fixture
def rig(run):
    return Rig(run)


def test_what_pods_need_is_made_before_them_and_a_repeat_changes_nothing(rig):
    rig.act(*rig.creations)
    made = dict(rig.server.objects)
    assert [url.split("/")[-2] for url in made] == ["persistentvolumeclaims", "services", "configmaps", *["pods"] * 3]

    rig.act(*rig.creations)

    assert (rig.server.objects, rig.memory.refusal, len(rig.pods)) == (made, None, 3)


def test_the_agent_is_a_flat_folder_that_its_config_map_holds_whole(rig):
    rig.act(*rig.creations)

    files = {file.name for file in resources.files("oarlock_agent").iterdir()} - {"__pycache__"}
    assert set(rig.server.stored("configmaps")[0]["data"]) == files


def test_a_refused_pod_is_asked_for_once_a_pass_and_remembered_until_one_is_made(rig):
    rig.server.refuse("POST .*/pods", 403)
    rig.act(*rig.creations)
    assert (rig.server.count("POST .*/pods"), rig.memory.refusal) == (1, "refused with 403")

    rig.server.refusals.clear()
    rig.act(*rig.creations)
    assert (len(rig.pods), rig.memory.refusal) == (3, None)


@pytest.mark.parametrize(("plural", "name"), [("services", "job"), ("persistentvolumeclaims", "job-checkpoints")])
def test_a_strangers_object_of_the_same_name_is_not_adopted(rig, plural, name):
    rig.server.store(path(plural, "team", name), {"metadata": {"name": name}})
    rig.act(*rig.creations)
    assert (f"{name} exists" in rig.memory.refusal, rig.pods) == (True, [])


def test_one_failed_call_is_raised_after_the_others_are_made(rig):
    rig.act(*rig.creations)
    rig.server.refuse(f"DELETE .*/{rig.pods[0].name}", 503)

    with pytest.raises(ApiError, match="503"):
        rig.act(*map(plan.DeletePod, rig.pods))

    assert len(rig.server.stored("pods")) == 1


def test_a_change_spares_a_pod_that_is_gone_or_is_another_by_now(rig):
    rig.act(*rig.creations)
    before = dict(rig.server.objects)

    rig.act(*(plan.NudgeKubelet(Pod(name, "an-old-uid", None)) for name in (rig.pods[0].name, "gone")))

    assert (rig.server.count("PATCH"), rig.server.objects) == (2, before)


@pytest.mark.parametrize("has_workload", [True, False])
def test_a_gangs_pods_are_let_go_one_by_one_only_if_its_object_cannot_be_deleted(rig, has_workload):
    rig.act(*rig.creations)
    if has_workload:
        rig.server.store("/apis/kueue.x-k8s.io/v1beta2/namespaces/team/workloads/gang", {"metadata": {}})

    rig.act(plan.ReleaseGang(GangScheduler.KUEUE, "gang", (plan.PatchPod(rig.pods[0], {"finalizers": []}),)))

    assert (rig.server.stored("workloads"), rig.server.count("PATCH")) == ([], not has_workload)


@pytest.mark.parametrize("code", [400, 403, 422])
def test_a_refused_expansion_is_tried_again_but_not_at_every_pass(run, rig, code):
    rig.act(plan.CreateClaim())
    grow = plan.ResizeClaim(rig.server.stored("persistentvolumeclaims")[0]["metadata"]["uid"], 2**31)
    rig.server.refuse("PATCH", code)
    assert [event.reason for event in rig.act(grow).events] == ["VolumeCannotGrow"]
    rig.server.refusals.clear()
    assert rig.act(grow).events == []

    run(asyncio.sleep(31))

    assert [event.reason for event in rig.act(grow).events] == ["VolumeGrowing"]
    assert rig.cache.claims.get(KEY, "job-checkpoints").requested_bytes == 2**31
