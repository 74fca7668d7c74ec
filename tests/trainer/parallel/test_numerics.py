"""A split model trains as the whole one does in plain PyTorch."""

import math

import pytest
import torch

from oarlock_agent import rundir
from sandbox.harness import allow_fp16, before_step
from tests.trainer import reference
from tests.trainer.parallel.layouts import CI, CLIP, CONFIGS, QUICK, SLOW, STEPS, Layout, names
from tests.trainer.specimens import final_weights


def fields(extras):
    """Any of a (activation checkpointing), o (optimizer offload) and p (parameter offload)."""
    zero = {"offloadOptimizer": "o" in extras, "offloadParameters": "p" in extras}
    return {"zero": zero, "activationCheckpointing": "a" in extras}


@pytest.mark.parametrize(
    ("layout", "model", "optimizer", "extras"),
    [
        pytest.param(Layout(pipeline=2), "tied-llama", "AdamW", "", marks=QUICK),
        pytest.param(Layout(pipeline=2, stage=0), "gpt2", "SGD", "a", marks=QUICK),
        pytest.param(Layout(tensor=2, stage=2), "llama", "AdamW", "a", marks=QUICK),
        pytest.param(Layout(tensor=2, stage=0), "tied-gpt2", "SGD", "", marks=CI),
        pytest.param(Layout(pipeline=2, data=2), "mistral", "SGD", "", marks=SLOW),
        pytest.param(Layout(pipeline=2, data=2, stage=0), "tied-qwen3", "SGD", "", marks=CI),
        pytest.param(Layout(tensor=2, data=2, stage=1), "qwen2", "SGD", "", marks=SLOW),
        pytest.param(Layout(tensor=2, data=2, stage=3), "tied-qwen3", "SGD", "a", marks=CI),
        pytest.param(Layout(pipeline=2, tensor=2), "tied-gpt2", "SGD", "a", marks=QUICK),
        pytest.param(Layout(pipeline=2, tensor=2, stage=0), "llama", "AdamW", "", marks=SLOW),
        pytest.param(Layout(pipeline=2, data=2), "tied-gpt2", "SGD", "o", marks=CI),
        pytest.param(Layout(pipeline=4), "tied-llama", "SGD", "a", marks=SLOW),
        pytest.param(Layout(pipeline=3, stage=0), "qwen2", "SGD", "", marks=SLOW),
        pytest.param(Layout(tensor=4, stage=2), "biased-llama", "SGD", "", marks=SLOW),
        pytest.param(Layout(tensor=2, data=2, stage=0), "mistral", "AdamW", "a", marks=SLOW),
        pytest.param(Layout(tensor=2, data=2, stage=2), "tied-qwen3", "SGD", "o", marks=SLOW),
        pytest.param(Layout(tensor=2, data=2, stage=3), "gpt2", "SGD", "op", marks=SLOW),
        pytest.param(Layout(tensor=2, stage=3), "tied-llama", "AdamW", "", marks=SLOW),
        pytest.param(Layout(pipeline=2, tensor=2), "tied-qwen3", "SGD", "o", marks=SLOW),
        pytest.param(Layout(pipeline=2, tensor=2, data=2), "tied-llama", "AdamW", "a", marks=SLOW),
    ],
    ids=names,
)
def test_fp32_matches_plain_pytorch(layout, model, optimizer, extras, models, tmp_path, record_property):
    run = layout.train(models.job(model, optimizer, **fields(extras)), tmp_path)
    expected, last = models.expected(model, optimizer), run.metrics[-1]

    assert min(expected.gradient_norms) > 2 * CLIP, "clipping should bite"
    weights = reference.distance(final_weights(run), expected.weights)
    losses = max(abs(ours - theirs) for ours, theirs in zip(run.losses.values(), expected.losses, strict=True))
    record_property("distances", (losses, weights))
    assert "PlainPath" not in [event["reason"] for event in run.events]
    assert losses < 1e-5
    assert weights < 1e-5
    assert [line["gradient_norm"] for line in run.metrics] == pytest.approx(expected.gradient_norms, rel=1e-5)
    assert (last["eval_loss"], last["eval_accuracy"]) == pytest.approx(
        (expected.eval_loss, expected.eval_accuracy), abs=1e-5
    )
    assert last["weight_norm"] == pytest.approx(
        torch.nn.utils.get_total_norm(expected.weights.values()).item(), rel=1e-5
    )
    # Only the last stage computes the loss, and every rank tells its agent.
    assert [told["metrics"]["loss"] for told in run.told(rundir.PROGRESS).values()] == [last["loss"]] * layout.ranks
    assert f"step {STEPS}/{STEPS}  loss {last['loss']:.4f}" in run.output


@pytest.mark.parametrize(
    ("layout", "model", "extras"),
    [
        pytest.param(Layout(pipeline=2, tensor=2), "tied-llama", "", marks=CI),
        pytest.param(Layout(pipeline=2, data=2, stage=0), "tied-gpt2", "a", marks=SLOW),
        pytest.param(Layout(pipeline=2), "tied-qwen3", "o", marks=SLOW),
        pytest.param(Layout(tensor=2, stage=0), "tied-qwen3", "", marks=SLOW),
        pytest.param(Layout(tensor=2, data=2, stage=3), "llama", "a", marks=SLOW),
    ],
    ids=names,
)
def test_bf16_stays_within_a_few_percent_of_fp32(layout, model, extras, models, tmp_path, record_property):
    run = layout.train(models.job(model, precision="bf16", **fields(extras)), tmp_path)
    expected = models.expected(model)

    error = models.relative_error(run, model, expected)
    record_property("distances", error)
    assert {tensor.dtype for tensor in run.weights().values()} == {torch.bfloat16}
    assert error < 0.03
    assert [line["gradient_norm"] for line in run.metrics] == pytest.approx(expected.gradient_norms, rel=0.02)
    assert [*run.losses.values(), run.metrics[-1]["eval_loss"]] == pytest.approx(
        [*expected.losses, expected.eval_loss], abs=2e-2
    )


def overflow(step, rank):
    """In one weight's gradient, which no other rank gets to see."""

    def spoil(loop):
        weight = next(p for name, p in loop.engine.model.named_parameters() if "down_proj" in name)
        factors = iter([math.inf])
        weight.register_hook(lambda gradient: gradient * next(factors, 1))

    return before_step(step, spoil, rank)


@pytest.mark.parametrize(
    ("layout", "precision", "rank"),
    [
        pytest.param(Layout(pipeline=2, stage=0), "fp32", 1, marks=SLOW),
        pytest.param(Layout(pipeline=2, tensor=2), "fp16", 1, marks=CI),
        pytest.param(Layout(pipeline=2), "fp32", 0, marks=SLOW),
        pytest.param(Layout(pipeline=2), "bf16", 1, marks=SLOW),
        pytest.param(Layout(tensor=2, stage=0), "fp32", 1, marks=SLOW),
        pytest.param(Layout(tensor=2, stage=2), "bf16", 1, marks=SLOW),
        pytest.param(Layout(tensor=2, stage=3), "fp16", 0, marks=SLOW),
    ],
    ids=names,
)
def test_an_overflow_on_one_rank_skips_the_step_on_all(layout, precision, rank, models, tmp_path):
    half = precision == "fp16"
    job = models.job("tied-llama", precision=precision, lossScale={"initial": 256, "hysteresis": 1} if half else None)
    run = layout.train(job, tmp_path, setup=[overflow(2, rank), *[allow_fp16] * half])
    expected = models.expected("tied-llama", skip=(2,))

    assert [line["skipped_steps"] for line in run.metrics] == [0, 1, 1, 1]
    assert run.metrics[-1]["loss_scale"] == (128 if half else 1)
    assert run.metrics[-1]["gradient_norm"] == pytest.approx(expected.gradient_norms[-1], rel=0.02)
    assert models.relative_error(run, "tied-llama", expected) < {"fp32": 1e-4, "fp16": 0.02, "bf16": 0.03}[precision]


@pytest.mark.parametrize("model", [pytest.param("tied-gpt2", marks=CI), pytest.param("llama", marks=SLOW)])
def test_a_new_model_starts_from_the_same_weights_as_unsplit(model, models, tmp_path):
    job = models.job(model, model={"config": CONFIGS[model]}, steps=2, seed=5)
    whole, split = Layout().train(job, tmp_path / "whole"), Layout(pipeline=2, tensor=2).train(job, tmp_path / "split")
    assert reference.distance(split.weights(), whole.weights()) < 1e-5


@pytest.mark.slow
def test_a_pipeline_with_fewer_micro_batches_than_stages_trains_alike(models, tmp_path):
    run = Layout(pipeline=3).train(models.job("tied-llama", microBatchSize=16), tmp_path)
    assert reference.distance(final_weights(run), models.expected("tied-llama").weights) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("layout", [Layout(pipeline=2), Layout(tensor=2, stage=2)], ids=names)
def test_a_compiled_model_trains_alike(layout, models, tmp_path):
    def was_compiled(loop):
        assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > 0

    job = models.job("llama", compile={"backend": "eager"}, steps=2, microBatchSize=16)
    run = layout.train(job, tmp_path, setup=before_step(2, was_compiled))
    assert reference.distance(final_weights(run), models.expected("llama", steps=2).weights) < 1e-5


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize(
    "layout", [Layout(pipeline=2), Layout(tensor=2, stage=3), Layout(pipeline=2, tensor=2)], ids=names
)
def test_gpus_train_alike(layout, precision, models, tmp_path):
    scale = {"initial": 128} if precision == "fp16" else None
    job = models.job("tied-llama", precision=precision, lossScale=scale, top={"gpusPerNode": layout.ranks})
    losses = list(layout.train(job, tmp_path).losses.values())
    assert losses == pytest.approx(models.expected("tied-llama").losses, abs=2e-2)
