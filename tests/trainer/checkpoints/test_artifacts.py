"""Checkpoints as Weights & Biases artifacts, with the real library in offline mode."""

import json
from pathlib import Path

import pytest

from oarlock.formats.manifest import Manifest
from oarlock_agent import client
from sandbox.harness import before_step, job, train
from tests.trainer.checkpoints.builders import steps
from tests.trainer.checkpoints.setups import EVALUATED, before_call, eval_losses, reasons, wait_until
from tests.trainer.wandb_files import wandb_records


@pytest.mark.slow
@pytest.mark.ci
def test_each_checkpoint_is_logged_whole_with_its_metadata_and_the_best_has_its_alias(tmp_path):
    root = tmp_path / "volume"
    logging = {"trackers": ["wandb"], "artifacts": True}
    spec = job({"everySteps": 1, "keepLast": 1, "keepBest": 1}, logging=logging, **EVALUATED)
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": tmp_path}
    run = train(spec, root, 2, setup=eval_losses(3.0, 4.0, 1.0, 2.0), env=offline)
    assert (run.events, steps(root)) == ([], [4, 3])

    artifacts = wandb_records(root, "artifact")
    metadata = [json.loads(artifact.metadata) for artifact in artifacts]
    assert [(one["step"], one["evalLoss"]) for one in metadata] == [(1, 3.0), (2, 4.0), (3, 1.0), (4, 2.0)]
    assert ["best" in artifact.aliases for artifact in artifacts] == [True, False, True, False]

    pruned = tmp_path / "downloaded"
    pruned.mkdir()
    for file in artifacts[0].manifest.contents:
        assert Path(file.local_path).is_relative_to(root), "it must outlive the pod"
        (pruned / file.path).write_bytes(Path(file.local_path).read_bytes())
    manifest = Manifest.read(pruned)
    assert (manifest.step, manifest.content_problem(pruned)) == (1, None)


def logging_with(on_commit):
    return before_step(1, lambda loop: setattr(loop.checkpoints, "on_commit", on_commit))


def test_a_slow_upload_is_no_hang_and_a_failed_one_no_failed_save(tmp_path):
    beat = tmp_path / "beat"

    def upload(*_):
        beat.unlink(missing_ok=True)
        wait_until(beat.exists)
        raise ConnectionError("the server is away")

    listen = before_call(client, "heartbeat", lambda activity="": activity == "Saving step 4" and beat.touch())
    run = train(job(), tmp_path / "volume", setup=[logging_with(upload), listen])
    assert (reasons(run), steps(run.root)) == (["CheckpointNotLogged"], [4])
    assert "the server is away" in run.events[0]["message"]
