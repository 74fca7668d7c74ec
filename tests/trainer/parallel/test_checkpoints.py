"""A split model resumes exactly, and under any other layout."""

import json
import os
import signal

import pytest

from sandbox.harness import before_step, stop_after
from tests.trainer import reference
from tests.trainer.parallel.layouts import CI, SLOW, Layout, names
from tests.trainer.specimens import final_weights


def killed_after_its_save(step, rank):
    """The save is written behind the loop, while the next step changes the state."""

    def land_and_die(loop):
        loop.checkpoints.close()
        if loop.group.rank == rank:
            os.kill(os.getpid(), signal.SIGKILL)

    return before_step(step + 2, land_and_die)


@pytest.mark.parametrize(
    ("layout", "precision", "offload"),
    [
        pytest.param(Layout(pipeline=2), "fp32", False),
        pytest.param(Layout(pipeline=2, tensor=2), "bf16", False, marks=CI),
        pytest.param(Layout(pipeline=2, data=2, stage=0), "fp32", False, marks=SLOW),
        pytest.param(Layout(pipeline=2, data=2), "bf16", True, marks=SLOW),
        pytest.param(Layout(tensor=2, stage=0), "fp32", False, marks=SLOW),
        pytest.param(Layout(tensor=2, data=2, stage=3), "bf16", False, marks=SLOW),
    ],
    ids=names,
)
def test_a_killed_job_ends_with_the_same_bits(layout, precision, offload, models, tmp_path):
    job = models.job("tied-llama", "AdamW", {"everySteps": 2}, precision=precision, zero={"offloadOptimizer": offload})
    job["trainer"]["model"]["config"] = {"attention_dropout": 0.2}
    unbroken = layout.train(job, tmp_path / "unbroken")

    killed = layout.train(job, tmp_path / "killed", check=False, setup=killed_after_its_save(2, layout.ranks - 1))
    assert killed.exit_codes[-1] == -signal.SIGKILL
    resumed = layout.train(job, tmp_path / "killed", attempt=2)

    assert [line["step"] for line in resumed.metrics] == [1, 2, 3, 3, 4]
    assert resumed.losses == unbroken.losses
    assert reference.distance(resumed.weights(), unbroken.weights()) == 0


@pytest.mark.parametrize(
    ("model", "optimizer", "layouts"),
    [
        pytest.param("tied-llama", "AdamW", [Layout(pipeline=2), Layout(tensor=2, stage=2), Layout(stage=0)]),
        pytest.param(
            "tied-gpt2",
            "AdamW",
            [Layout(stage=2), Layout(pipeline=2, tensor=2), Layout(tensor=2, stage=3), Layout(pipeline=3, stage=0)],
            marks=CI,
        ),
        pytest.param(
            "llama",
            "AdamW",
            [
                Layout(data=3, stage=3),
                Layout(pipeline=2, data=2),
                Layout(pipeline=2, stage=0),
                Layout(tensor=4, stage=0),
                Layout(tensor=2, data=2, stage=3),
                Layout(pipeline=2, tensor=2),
                Layout(pipeline=4),
            ],
            marks=SLOW,
        ),
    ],
    ids=lambda value: "-then-".join(map(str, value)) if isinstance(value, list) else value,
)
def test_a_run_can_change_its_layout_at_every_step(model, optimizer, layouts, models, tmp_path):
    job, expected = models.job(model, optimizer, steps=len(layouts)), models.expected(model, optimizer, len(layouts))

    for step, layout in enumerate(layouts, 1):
        run = layout.train(job, tmp_path, attempt=step, setup=stop_after(step) if step < len(layouts) else ())
        assert [event["reason"] for event in run.events] == ["Resharded"] * (step > 1)

    assert [line["loss"] for line in run.metrics] == pytest.approx(expected.losses, abs=1e-5)
    assert reference.distance(final_weights(run), expected.weights) < 1e-5
    (manifest,) = tmp_path.glob(f"step-{step:06}*/manifest.json")
    sizes = json.loads(manifest.read_text())["layout"]
    assert (sizes["pipeline"], sizes["tensor"], sizes["data"], sizes["zeroStage"]) == layout


@pytest.mark.slow
def test_bf16_changes_its_layout_too(models, tmp_path):
    job = models.job("tied-llama", precision="bf16", steps=3)
    for step, layout in enumerate([Layout(pipeline=2), Layout(tensor=2, stage=3), Layout(pipeline=2)], 1):
        run = layout.train(job, tmp_path, attempt=step, setup=stop_after(step) if step < 3 else ())

    assert [line["step"] for line in run.metrics] == [1, 2, 3]
    assert models.relative_error(run, "tied-llama", models.expected("tied-llama", steps=3)) < 0.03


@pytest.mark.slow
@pytest.mark.ci
def test_another_job_takes_the_weights_in_another_layout(models, tmp_path):
    source = Layout(pipeline=2).train(models.job("tied-qwen3", "AdamW", steps=2), tmp_path / "source")
    start_from = {"startFrom": {"claimName": "source", "restore": "Weights"}}
    job = models.job("tied-qwen3", "SGD", start_from, steps=2, top={"startFromDir": str(source.root)})

    forked = Layout(tensor=2, stage=2).train(job, tmp_path / "forked")

    from_export = models.job("tied-qwen3", steps=2, model={"nameOrPath": str(source.root / "final")})
    assert reference.distance(forked.weights(), Layout().train(from_export, tmp_path / "plain").weights()) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("layout", [Layout(pipeline=2), Layout(tensor=2)], ids=names)
def test_another_models_checkpoint_is_refused_before_training(layout, models, tmp_path):
    source = Layout().train(models.job("llama", steps=1), tmp_path / "source")
    job = models.job(
        "biased-llama", "SGD", {"startFrom": {"claimName": "source"}}, top={"startFromDir": str(source.root)}
    )

    run = layout.train(job, tmp_path / "forked", check=False)

    assert run.failure.startswith("CheckpointUnusable")
    assert "q_proj.bias is absent there" in run.failure
    assert not run.metrics
