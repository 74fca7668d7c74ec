"""From real ranks' reports, through the agent's sampling, to the operator's verdict on stragglers."""

import time

import pytest
import torch

from oarlock_agent import rundir
from oarlock_agent.timing import Timing
from sandbox.harness import before_step, job, start
from tests.unit.test_stragglers import named

pytestmark = pytest.mark.slow


def slow_forward(loop):
    def dawdle(module, *_):
        if isinstance(module, torch.nn.Embedding):
            time.sleep(0.3)

    torch.nn.modules.module.register_module_forward_hook(dawdle)


@pytest.mark.parametrize(("stage", "slow_rank"), [(2, 1), pytest.param(3, 0, marks=pytest.mark.ci), (3, None)])
def test_only_a_slowed_rank_is_named(tmp_path, stage, slow_rank):
    setup = [] if slow_rank is None else [before_step(1, slow_forward, slow_rank)]
    run = start(job(steps=100_000, globalBatchSize=4, zero={"stage": stage}), tmp_path, ranks=2, nodes=2, setup=setup)
    agents = [Timing(0), Timing(0)]
    try:
        while not all(agent.compute_times() for agent in agents):
            assert run.exit_codes == [None, None], run.output
            for rank, content in run.told(rundir.PROGRESS).items():
                agents[rank].observe({rundir.PROGRESS: {rank: content}})
            time.sleep(0.1)
    finally:
        run.kill()

    times, paces = (
        [agent.compute_times() for agent in agents],
        [agent.steps.read(0).seconds_per_step for agent in agents],
    )
    assert paces[0] == pytest.approx(paces[1], rel=0.25), "step times cannot tell the ranks apart"
    assert named(times, paces[0]) == ([] if slow_rank is None else [(slow_rank, slow_rank)]), times
