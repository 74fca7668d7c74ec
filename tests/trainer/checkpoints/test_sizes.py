"""The bytes per parameter that docs/checkpoints.md gives, against real checkpoints and the trainer's estimate."""

import pytest

from oarlock.formats.folder import history
from oarlock_trainer.checkpoints.space import Space
from sandbox.harness import LLAMA, job, train
from tests.trainer.checkpoints.setups import before_call

MODEL = {"config": LLAMA | {"hidden_size": 128, "intermediate_size": 384}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "precision", "optimizer", "bytes_per_parameter"),
    [
        (0, "fp32", {}, 12),
        (0, "bf16", {}, 14),
        (1, "bf16", {}, 14),
        (2, "fp32", {}, 16),
        pytest.param(2, "bf16", {}, 14, marks=pytest.mark.ci),
        (3, "fp32", {}, 12),
        (3, "bf16", {}, 12),
        (1, "fp32", {"type": "SGD"}, 8),
        (1, "fp32", {"type": "SGD", "params": {"momentum": 0.9}}, 12),
    ],
)
def test_a_checkpoint_is_as_large_as_foretold(tmp_path, stage, precision, optimizer, bytes_per_parameter):
    config = {"optimizer": optimizer} if optimizer else None
    spec = job(steps=1, model=MODEL, zero={"stage": stage}, precision=precision, deepspeed=config)
    estimate = tmp_path / "estimate"
    note = before_call(Space, "check", lambda space, **_: estimate.write_text(str(space.checkpoint_bytes)))
    run = train(spec, tmp_path / "volume", 2, setup=note)

    expected = bytes_per_parameter * sum(tensor.numel() for tensor in run.weights().values())
    assert int(estimate.read_text()) == expected
    assert history(run.root)[0].manifest.size_bytes == pytest.approx(expected, rel=0.02)
