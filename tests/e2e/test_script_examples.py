"""The examples of users' own scripts save on notice, and end as an undisturbed run does."""

import pytest
import torch
import yaml
from safetensors.torch import load

from sandbox.jobs import Job
from sandbox.kubernetes.layout import REPOSITORY
from tests.e2e import faults

WEIGHTS = {
    "ddp": lambda volume: torch.load(volume / "state.pt")["model"],
    "huggingface-trainer": lambda volume: load((volume / "final/model.safetensors").read_bytes()),
}


@pytest.mark.slow
@pytest.mark.parametrize("example", ["ddp", pytest.param("huggingface-trainer", marks=pytest.mark.ci)])
def test_an_evicted_example_loses_no_step(cluster, example):
    job, script = yaml.safe_load_all((REPOSITORY / f"examples/{example}.yaml").read_text())
    cluster.apply(script)
    undisturbed = Job(cluster, job)
    undisturbed.wait_for_phase("Complete")
    sabotage = faults.sabotaged(cluster, job["spec"]["mounts"])
    evicted = Job(cluster, job | {"metadata": {"name": "evicted"}, "spec": job["spec"] | sabotage})
    evicted.wait_until(lambda status: status["progress"]["step"] >= faults.SLOW_FROM, "the job is midway")

    cluster.evict(evicted.pod_names()[faults.LAST])

    status = evicted.wait_until(lambda status: status["recentFailures"], "the eviction is recorded")
    assert status["checkpoint"]["latestStep"] == status["recentFailures"][0]["step"]
    status = evicted.wait_for_phase("Complete")
    assert (status["attempt"], status["totalRestarts"], status["progress"]["loss"] > 0) == (2, 0, True)
    torch.testing.assert_close(WEIGHTS[example](evicted.volume), WEIGHTS[example](undisturbed.volume), rtol=0, atol=0)
