"""When the job's claim grows, and when it holds the job up."""

from dataclasses import replace

import pytest

from oarlock import plan
from oarlock.decisions.decide import decide
from oarlock_agent.protocol import CheckpointReport, VolumeUse
from tests.unit.builders import job
from tests.unit.simulation import World

MI = 2**20


def training(**volume):
    return World(job(checkpoint={"volume": {"size": "1Gi", **volume}})).run_to_step(6)


@pytest.mark.parametrize(
    ("max_size", "used", "capacity", "needed", "grows_to"),
    [
        ("9Gi", 800, 1024, None, None),
        ("9Gi", 830, 1024, None, 1536),
        ("1200Mi", 830, 1024, None, 1200),
        (None, 1000, 1024, None, None),
        ("9Gi", 90_000, 100_000, None, None),  # a share of a larger file system
        ("9Gi", 0, 1024, 3000, 3301),
        ("9Gi", 0, 1024, 1000, None),
    ],
)
def test_growth(max_size, used, capacity, needed, grows_to):
    world = training(**({"maxSize": max_size} if max_size else {}))
    machine = world.member(0)
    machine.tell(
        volume=VolumeUse(used * MI, capacity * MI), checkpoint=CheckpointReport(needed_bytes=needed and needed * MI)
    )
    world.poll(machine.view.name)

    sizes = [one.size_bytes / MI for one in decide(world.observe()).actions if isinstance(one, plan.ResizeClaim)]

    assert sizes == ([pytest.approx(grows_to, abs=1)] if grows_to else [])


def test_a_claim_deleted_with_its_checkpoints_is_never_quietly_made_anew():
    world = training()
    world.edit(suspend=True)
    world.run(lambda status: status.phase == "Suspended")
    world.claim = None
    world.edit(suspend=False)

    assert "was deleted with the job's checkpoints" in world.run_for(60).status.message
    assert (world.claim, world.machines) == (None, {})


def test_retention_follows_the_spec_even_as_the_time_to_live_ends():
    world = World(job(checkpoint={"volume": {"size": "1Gi"}}), steps=2).run(lambda status: status.has_ended)
    world.claim = replace(world.claim, owner_uid=world.job.metadata.uid)
    world.edit(ttlSecondsAfterFinished=0)

    assert decide(world.observe()).actions == [plan.SetClaimOwner("claim", owned=False)]
