import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from sandbox.harness import Run, job, stop_after, train


@dataclass
class Reference:
    """One job of six steps: run to its end, and stopped with checkpoints at steps 2 and 4."""

    spec: dict
    unbroken: Run
    stopped: Path

    def check(self, run):
        assert run.losses == self.unbroken.losses
        torch.testing.assert_close(run.weights(), self.unbroken.weights(), rtol=0, atol=0)


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    spec = job({"everySteps": 2}, steps=6)
    stopped = train(spec, tmp_path_factory.mktemp("stopped"), 2, setup=stop_after(4))
    return Reference(spec, train(spec, tmp_path_factory.mktemp("unbroken"), 2), stopped.root)


@pytest.fixture
def stopped(reference, tmp_path):
    """A volume of the test's own, on which the reference job has stopped."""
    return shutil.copytree(reference.stopped, tmp_path / "volume")


@pytest.fixture
def finished(reference, tmp_path):
    return shutil.copytree(reference.unbroken.root, tmp_path / "volume")
