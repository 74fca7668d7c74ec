"""Loss scaling, skipped steps, and divergence."""

import math

import pytest
import torch

from oarlock.api.trainer import LossScale
from oarlock.formats.errors import Diverged
from oarlock_trainer.training.outcome import Outcome
from oarlock_trainer.training.stability import Stability
from sandbox.harness import allow_fp16, before_step, job, stop_after, train
from tests.trainer import reference
from tests.trainer.checkpoints.setups import EVALUATED, eval_losses
from tests.trainer.specimens import ROWS, final_weights

slow = pytest.mark.slow
SGD = {"name": "SGD", "learningRate": 0.5, "clipNorm": 0.25}


def overflow_in(step, rank):
    """One element of one gradient, so that under ZeRO only the rank that owns it can see it."""

    def spoil(loop):
        def hook(gradient):
            handle.remove()
            return gradient.flatten().index_fill(0, torch.tensor([0]), math.inf).view_as(gradient)

        handle = loop.engine.model.model.layers[0].self_attn.q_proj.weight.register_hook(hook)

    return before_step(step, spoil, rank)


@pytest.mark.parametrize(
    ("fields", "steps", "scales"),
    [
        ({"growthInterval": 2}, "....", [8, 16, 16, 32]),
        ({"growthInterval": 1, "growthFactor": 3, "max": 50}, "...", [24, 50, 50]),
        ({"growthInterval": 2, "hysteresis": 1}, ".x..", [8, 4, 4, 8]),
        ({"hysteresis": 1, "backoffFactor": 0.25, "min": 1.5}, "xxx", [2, 1.5, 1.5]),
        ({"hysteresis": 3}, "x.xxx", [8, 8, 8, 4, 2]),
        ({"hysteresis": 2, "growthInterval": 1}, "x.xx", [8, 16, 16, 8]),
    ],
)
def test_the_scale_follows_each_field(fields, steps, scales):
    stability, scaling, seen = Stability(loss_scale=8), LossScale(initial=8, **fields), []
    for step in steps:
        stability.record(step == ".", scaling)
        seen.append(stability.loss_scale)
    assert (seen, stability.skipped_steps) == (scales, steps.count("x"))


def test_overflows_are_no_divergence_while_the_scale_can_fall():
    stability, scaling = Stability(loss_scale=2**16), LossScale(hysteresis=1)
    for step in range(1, 26):
        stability.record(False, scaling)
        stability.check(step, is_last=False)
    stability.record(False, scaling)
    with pytest.raises(Diverged, match="10 steps up to step 26"):
        stability.check(26, is_last=False)


@pytest.mark.parametrize(
    ("precision", "zero"),
    [
        ("fp16", {"stage": 2}),
        pytest.param("fp16", {"stage": 3}, marks=[slow, pytest.mark.ci]),
        pytest.param("fp16", {"stage": 0}, marks=slow),
        pytest.param("fp16", {"stage": 1, "offloadOptimizer": True}, marks=slow),
        *(pytest.param(p, {"stage": stage}, marks=slow) for p in ("bf16", "fp32") for stage in range(4)),
    ],
    ids=str,
)
def test_an_overflow_on_one_rank_skips_the_step_on_all(precision, zero, specimens, tmp_path):
    scale = {"initial": 1024, "hysteresis": 1, "growthInterval": 2, "growthFactor": 4} if precision == "fp16" else None
    spec = specimens.job("llama", precision=precision, lossScale=scale, zero=zero, optimizer=SGD, steps=5)
    run = train(spec, tmp_path, 2, setup=[allow_fp16, overflow_in(2, rank=1)])

    options = {"batch_size": 6, "rates": [0.5] * 5, "optimizer": "SGD", "clip": 0.25}
    expected = reference.train(specimens.model("llama"), ROWS, skip=[2], **options)
    bound = {"fp32": 1e-4, "fp16": 0.02, "bf16": 0.1}[precision]
    assert [line["skipped_steps"] for line in run.metrics] == [0, 1, 1, 1, 1]
    assert [line["loss_scale"] for line in run.metrics] == ([1024, 512, 512, 2048, 2048] if scale else [1] * 5)
    # Had they been clipped while still scaled, the norms would be 1024 times larger and the updates that much smaller.
    norms = [line["gradient_norm"] for line in run.metrics if line["step"] != 2]
    assert norms == pytest.approx(expected.gradient_norms[:1] + expected.gradient_norms[2:], rel=bound)
    assert reference.relative_distance(final_weights(run), expected.weights, specimens.weights("llama")) < bound


@slow
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_master_weights_add_up_updates_that_16_bits_cannot_hold(precision, specimens, tmp_path):
    """Weight decay alone moves the embedding of a token that never occurs: by 0.01% a step, below either's spacing."""
    optimizer = {"name": "SGD", "learningRate": 1e-3, "weightDecay": 0.1}
    scale = {"initial": 8} if precision == "fp16" else None
    spec = specimens.job(
        "llama", precision=precision, lossScale=scale, optimizer=optimizer, steps=100, globalBatchSize=1
    )
    run = train(spec, tmp_path, setup=allow_fp16)

    before, after = (w["model.embed_tokens.weight"][128:256] for w in (specimens.weights("llama"), final_weights(run)))
    assert (after.norm() / before.norm()).item() == pytest.approx(0.9999**100, abs=2e-3)


def test_adams_first_update_in_16_bits_is_a_whole_one(specimens, tmp_path):
    fields = {"precision": "fp16", "lossScale": {"initial": 1024}, "zero": {"stage": 0}, "steps": 1}
    run = train(specimens.job("llama", **fields), tmp_path, setup=allow_fp16)

    expected = reference.train(specimens.model("llama"), ROWS, batch_size=6, rates=[0.003])
    # Counted as its second, it would be 26% shorter.
    assert reference.relative_distance(final_weights(run), expected.weights, specimens.weights("llama")) < 0.1


def test_the_scale_finds_its_level_and_survives_a_restart(specimens, tmp_path):
    scale = {"initial": 2**24, "hysteresis": 1, "backoffFactor": 1 / 64}
    spec = specimens.job("llama", precision="fp16", lossScale=scale, steps=4)
    train(spec, tmp_path, setup=[allow_fp16, stop_after(1)])
    run = train(spec, tmp_path, attempt=2, setup=allow_fp16)

    assert [math.log2(line["loss_scale"]) for line in run.metrics] == [18, 12, 12, 12]
    assert [line["skipped_steps"] for line in run.metrics] == [1, 2, 2, 2]


def test_a_streak_of_bad_steps_fails_the_job_and_keeps_the_last_good_checkpoint(tmp_path):
    def spoil(loop):
        loop.engine.model.lm_head.register_forward_hook(lambda _, __, logits: logits * math.nan)

    spec = job({"everySteps": 1, "keepLast": 1}, precision="bf16", steps=50)
    run = train(spec, tmp_path, 2, check=False, setup=before_step(3, spoil, rank=1))

    assert run.failure.startswith("Diverged: Gradients were not finite in the 10 steps up to step 12")
    assert [folder.name[:11] for folder in tmp_path.glob("step-*")] == ["step-000002"]
    assert not (tmp_path / "final").exists()


def test_a_restored_scale_keeps_to_new_bounds(tmp_path):
    def bounded(**scale):
        return job(precision="fp16", lossScale=scale, steps=3)

    train(bounded(initial=64), tmp_path, setup=[allow_fp16, stop_after(1)])
    train(bounded(initial=4, max=8), tmp_path, setup=[allow_fp16, stop_after(2)])
    run = train(bounded(initial=32, min=16), tmp_path, setup=allow_fp16)
    assert [line["loss_scale"] for line in run.metrics] == [64, 8, 16]


def test_a_run_that_ends_in_a_short_streak_says_so(tmp_path):
    run = train(job(), tmp_path, setup=[overflow_in(step, rank=0) for step in (3, 4)])
    [event] = run.events
    assert event["reason"] == "EndedOnSkippedSteps" and "from step 3 to the end" in event["message"]


@pytest.mark.parametrize(
    ("steps", "losses", "scales", "told"),
    [
        ("..........", [5, 1], False, []),
        ("x.........", [5, 1], False, []),
        ("x.x.......", [5, 1], False, ["StepsSkipped"]),
        ("xxx.xxx...", [5, 1], False, "not finite in 6 of 10 steps"),
        ("xxxxxx....", [5, 1], True, ["StepsSkipped"]),
        ("..........", [5, 90, 4], False, ["LossExploded"]),
        ("..........", [5, 2e6], False, "from 5 at the start to 2e.06 at step 10"),
        ("..........", [5, math.nan], False, "far worse than guessing"),
        ("..........", [1, 4], False, ["LossRose"]),
        ("..........", [0.01, 0.5], False, []),
        ("..........", [40, 30], False, []),
    ],
)
def test_a_run_that_went_wrong_is_told_of_or_fails(steps, losses, scales, told):
    stability, outcome = Stability(), Outcome(vocabulary_size=258, first_loss=losses[0])
    for step in steps:
        stability.record(step == ".", None)

    def reasons():
        found = [warning for loss in losses for warning in outcome.observe(1, {"loss": loss})]
        return [reason for reason, _ in found + outcome.conclude(len(steps), stability, scales)]

    if isinstance(told, str):
        with pytest.raises(Diverged, match=told):
            reasons()
    else:
        assert reasons() == told


def test_a_loss_that_ends_far_above_guessing_exports_no_model(tmp_path):
    spec = job(optimizer={"name": "SGD", "learningRate": 100}, logging={"everySteps": 10})
    run = train(spec, tmp_path, 2, check=False)
    assert run.failure.startswith("Diverged: The loss has gone from 5.") and not (tmp_path / "final").exists()
    assert [event["reason"] for event in run.events] == ["LossExploded"]


def test_an_exploded_checkpoint_is_not_exported_by_ending_the_job_there(tmp_path):
    optimizer = {"name": "SGD", "learningRate": 100}
    train(job(optimizer=optimizer), tmp_path, setup=stop_after(3))
    assert "far worse than guessing" in train(job(optimizer=optimizer, steps=3), tmp_path, check=False).failure


def test_a_last_evaluation_that_is_not_finite_exports_no_model_until_it_is_given_up(tmp_path):
    for _ in range(2):
        run = train(job(steps=1, **EVALUATED), tmp_path, check=False, setup=eval_losses(math.nan))
        assert "evaluation loss at the last step, 1, is nan" in run.failure and not (tmp_path / "final").exists()
    assert train(job(steps=1), tmp_path).weights()


def test_weights_that_overflowed_are_never_saved(tmp_path):
    optimizer = {"name": "SGD", "learningRate": 1e38, "weightDecay": 1e3}
    run = train(job({"everySteps": 1}, optimizer=optimizer), tmp_path, check=False)

    assert run.failure.startswith("Diverged: The weights overflowed by step 1")
    assert not [*tmp_path.glob("step-*"), *tmp_path.glob("final*")]
