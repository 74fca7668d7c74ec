"""What is logged and evaluated is what a plain computation gives."""

import math
from statistics import fmean

import pytest
import torch

from sandbox.harness import GPT2, job, train
from tests.trainer import reference
from tests.trainer.specimens import ROWS

RANGES = {"digits": [48, 58], "letters": [97, 123], "absent": [200, 210]}


def evaluated(model, rows):
    with torch.no_grad():
        logits, targets = map(torch.cat, zip(*(reference.predictions(model, row) for row in rows), strict=True))
    loss, right = torch.nn.functional.cross_entropy(logits, targets).item(), (logits.argmax(-1) == targets).double()
    return {
        "eval_loss": loss,
        "eval_perplexity": math.exp(loss),
        "eval_accuracy": right.mean().item(),
        "eval_accuracy/digits": right[(targets >= 48) & (targets < 58)].mean().item(),
        "eval_accuracy/letters": right[(targets >= 97) & (targets < 123)].mean().item(),
        "eval_samples": len(rows),
        "eval_tokens": len(targets),
    }


@pytest.mark.parametrize(
    ("model", "ranks", "stage", "samples"),
    [("llama", 3, 3, None), ("t5", 1, 0, 10), pytest.param("gpt2", 2, 2, 1, marks=pytest.mark.slow)],
)
def test_logs_average_the_window_and_evaluation_counts_each_sample_once(
    model, ranks, stage, samples, specimens, tmp_path
):
    spec = specimens.job(
        model,
        data={"eval": specimens.data},
        steps=5,
        zero={"stage": stage},
        optimizer={"name": "SGD", "learningRate": 0.5},
        logging={"everySteps": 2, "weightNorm": True},
        evaluation={"everySteps": 4, "tokenRanges": RANGES, **({"samples": samples} if samples else {})},
    )
    lines = train(spec, tmp_path, ranks).metrics

    assert [(line["step"], "eval_loss" in line) for line in lines] == [(2, False), (4, True), (5, True)]
    for first, line in zip((0, 2, 4), lines, strict=True):
        step, trained = line["step"], specimens.model(model)
        expected = reference.train(trained, ROWS, batch_size=6, rates=[0.5] * step, optimizer="SGD")
        rows = (ROWS * 2)[6 * first : 6 * step]
        tokens = sum(len(row["prompt"] + row["completion"]) + 1 + (model == "t5") for row in rows)
        wanted = {
            "loss": fmean(expected.losses[first:]),
            "gradient_norm": fmean(expected.gradient_norms[first:]),
            "weight_norm": torch.cat([weight.flatten() for weight in expected.weights.values()]).double().norm().item(),
            "learning_rate": 0.5,
            "epoch": 6 * step / len(ROWS),
            "tokens_per_second": tokens / (step - first) / line["seconds_per_step"],
            "loss_scale": 1,
            "skipped_steps": 0,
        }
        if step > 2:
            wanted |= {k: v for k, v in evaluated(trained, ROWS[:samples]).items() if not math.isnan(v)}
            assert line["eval_seconds"] > 0 and "eval_accuracy/absent" not in line
        assert {name: line[name] for name in wanted} == pytest.approx(wanted, rel=1e-4)
        assert 1e8 < line["peak_memory_bytes"] < 1e10
    assert samples or lines[-1]["eval_accuracy"] > 0


def test_evaluation_has_no_dropout_and_leaves_the_training_alone(specimens, tmp_path):
    def run(name, **fields):
        data = {"train": specimens.data, "sequenceLength": 64, **({"eval": specimens.data} if fields else {})}
        spec = job(model={"config": GPT2 | {"resid_pdrop": 0.5}}, data=data, steps=None, epochs=0.7, **fields)
        return train(spec, tmp_path / name)

    evaluating = run("evaluating", evaluation={"everySteps": 1})
    assert list(evaluating.losses) == [1, 2, 3]
    assert evaluating.losses == run("plain").losses
    expected = evaluated(reference.load(evaluating.root / "final"), ROWS)["eval_loss"]
    assert evaluating.metrics[-1]["eval_loss"] == pytest.approx(expected, abs=1e-5)
