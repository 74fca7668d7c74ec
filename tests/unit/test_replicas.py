"""A job with a split model trains only on whole replicas of it."""

import pytest

from tests.unit.builders import TRAINER, job
from tests.unit.simulation import World


def split(pipeline=1, tensor=1, **spec):
    return job(trainer=TRAINER | {"parallel": {"pipeline": pipeline, "tensor": tensor}}, **spec)


@pytest.mark.parametrize(
    ("spec", "room", "size"),
    [
        pytest.param({"pipeline": 2, "nodes": 6}, 5, 4, id="an odd node waits"),
        pytest.param({"pipeline": 3, "nodes": 6}, 5, 3, id="two nodes wait"),
        pytest.param({"tensor": 8, "gpusPerNode": 8, "nodes": 6}, 5, 5, id="a replica on each node"),
        pytest.param({"pipeline": 4, "tensor": 4, "gpusPerNode": 8, "nodes": 6}, 3, 2, id="a replica on two nodes"),
        pytest.param({"tensor": 4, "gpusPerNode": 6, "nodes": 4}, 3, 2, id="three replicas on two nodes"),
        pytest.param({"pipeline": 2, "nodes": 4}, 1, 0, id="less than a replica"),
        pytest.param({"pipeline": 2, "nodes": 4, "minNodes": 3}, 3, 0, id="minNodes rounds up"),
    ],
)
def test_an_elastic_job_starts_on_the_replicas_that_fit(spec, room, size):
    status = World(split(**{"minNodes": 1} | spec), room=room).run_for(60).status
    assert (status.nodes, status.attempt) == (size, int(size > 0))


def test_it_grows_only_when_a_whole_replica_is_ready():
    world = World(split(pipeline=2, nodes=4, minNodes=2), room=2).run_to_step(5)

    world.room = 3
    assert (world.run_for(150).status.nodes, world.status.attempt) == (2, 1)

    world.room = 4
    assert (world.run_for(150).status.nodes, world.status.attempt) == (4, 2)


def test_one_lost_node_takes_its_replica_out_and_the_job_still_ends():
    world = World(split(pipeline=2, nodes=4, minNodes=2), steps=100, room=4).run_to_step(5)

    world.room = 3
    world.delete(world.member(1), disruption="evicted")

    status = world.run(lambda status: status.has_ended).status
    assert (status.phase, status.nodes, status.attempt, status.total_restarts) == ("Complete", 2, 2, 0)
    assert world.trained == list(range(1, 101))
