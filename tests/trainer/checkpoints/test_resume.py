"""A run that is stopped, killed or resized ends as one that was not."""

import pytest
import torch

from sandbox.harness import CORPUS, GPT2, LLAMA, T5, allow_fp16, job, stop_after, train
from tests.trainer.checkpoints.setups import (
    crash_after_a_late_write,
    note_final_state,
    reasons,
    set_value,
    steps_trained,
)

SLOW, CI = [pytest.mark.slow], [pytest.mark.slow, pytest.mark.ci]
DROPOUT = {"config": LLAMA | {"attention_dropout": 0.2}}
TIED_DROPOUT = {"config": GPT2 | {"resid_pdrop": 0.1}}
LORA = {"rank": 4}
# Under the default of 1e-8, the update of a gradient near zero is mostly rounding, which differs between processors.
STEADY = {"optimizer": {"type": "AdamW", "params": {"eps": 1e-6}}}
GPU = pytest.mark.gpu


def case(name, stage, precision, marks=(), **fields):
    fields = {"model": DROPOUT, "precision": precision, **fields, "zero": {"stage": stage, **fields.get("zero", {})}}
    return pytest.param(fields, id=f"ZeRO {stage} {precision} {name}".strip(), marks=marks)


@pytest.mark.parametrize(
    "fields",
    [
        case("", 0, "fp32", SLOW),
        case("", 0, "bf16"),
        case("", 1, "fp32", SLOW),
        case("", 1, "bf16", SLOW),
        case("tied", 2, "fp32", model=TIED_DROPOUT),
        case("", 2, "bf16", SLOW),
        case("", 3, "fp32", SLOW),
        case("tied", 3, "bf16", CI, model=TIED_DROPOUT),
        case("LoRA tied", 2, "bf16", CI, lora=LORA, model=TIED_DROPOUT),
        case("LoRA", 3, "fp32", SLOW, lora=LORA),
        case("LoRA", 0, "fp32", SLOW, lora=LORA),
        case("fp32 gradients", 1, "bf16", CI, deepspeed={"data_types": {"grad_accum_dtype": "fp32"}}),
        case("sub-groups", 3, "fp32", SLOW, deepspeed={"zero_optimization": {"sub_group_size": 3000}}),
        case("round robin", 2, "fp32", SLOW, deepspeed={"zero_optimization": {"round_robin_gradients": True}}),
        case("offload", 2, "bf16", SLOW, zero={"offloadOptimizer": True}),
        case("offload", 3, "bf16", SLOW, zero={"offloadOptimizer": True, "offloadParameters": True}),
        case("SGD", 2, "fp32", SLOW, optimizer={"name": "SGD"}),
        case("overflows", 2, "fp16", CI, lossScale={"initial": 2**21, "hysteresis": 1, "growthInterval": 2}),
        case("", 0, "fp16", SLOW, lossScale={"initial": 2**10, "growthInterval": 3}),
        case("GPU", 2, "bf16", GPU, top={"gpusPerNode": 2}, deterministic=True),
        case("GPU", 3, "fp32", GPU, top={"gpusPerNode": 2}, deterministic=True),
    ],
)
def test_two_stops_and_a_crash_change_no_bit(tmp_path, fields):
    text = tmp_path / "short.txt"
    text.write_bytes(CORPUS.read_bytes()[:650])
    schedule = {"name": "Cosine", "warmupSteps": 3}
    spec = job({"everySteps": 3}, steps=8, data={"train": str(text)}, schedule=schedule, **fields)
    ranks = 2
    always = [allow_fp16] * (fields["precision"] == "fp16")
    unbroken = train(spec, tmp_path / "unbroken", ranks, setup=always)
    assert unbroken.metrics[1]["epoch"] < 1 < unbroken.metrics[3]["epoch"]

    root = tmp_path / "broken"
    assert steps_trained(train(spec, root, ranks, setup=[*always, stop_after(2)])) == [1, 2]
    assert steps_trained(train(spec, root, ranks, setup=[*always, stop_after(4, rank=ranks - 1)])) == [3, 4]
    assert steps_trained(train(spec, root, ranks, False, setup=[*always, crash_after_a_late_write(6)])) == [5, 6, 7]
    resumed = train(spec, root, ranks, setup=always)

    assert steps_trained(resumed) == [7, 8]
    assert resumed.losses == unbroken.losses
    assert resumed.metrics[-1]["loss_scale"] == unbroken.metrics[-1]["loss_scale"]
    torch.testing.assert_close(resumed.weights(), unbroken.weights(), rtol=0, atol=0)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run = train(
        job(steps=6, zero={"stage": 0}, deepspeed=STEADY),
        folder / "volume",
        setup=note_final_state(folder / "state.pt"),
    )
    return run.losses, torch.load(folder / "state.pt")


@pytest.mark.parametrize(
    ("ranks", "nodes", "stage", "new_ranks", "new_stage"),
    [
        (2, 1, 2, 1, 2),
        (2, 1, 3, 3, 3),
        pytest.param(2, 1, 0, 1, 0, marks=SLOW),
        pytest.param(2, 1, 0, 3, 0, marks=CI),
        pytest.param(2, 1, 1, 1, 1, marks=SLOW),
        pytest.param(2, 1, 1, 3, 1, marks=SLOW),
        pytest.param(2, 1, 2, 3, 2, marks=SLOW),
        pytest.param(2, 1, 3, 1, 3, marks=SLOW),
        pytest.param(4, 2, 0, 3, 0, marks=SLOW),
        pytest.param(4, 2, 1, 3, 1, marks=SLOW),
        pytest.param(4, 2, 2, 3, 2, marks=CI),
        pytest.param(4, 2, 3, 3, 3, marks=SLOW),
        pytest.param(2, 1, 2, 3, 3, marks=CI),
        pytest.param(3, 1, 3, 2, 0, marks=SLOW),
        pytest.param(1, 1, 0, 2, 1, marks=SLOW),
    ],
)
def test_another_layout_goes_on_alike(tmp_path, unbroken, ranks, nodes, stage, new_ranks, new_stage):
    root = tmp_path / "volume"
    before, after = (job(steps=6, zero={"stage": one}, deepspeed=STEADY) for one in (stage, new_stage))
    train(before, root, ranks, nodes=nodes, setup=stop_after(3))
    resumed = train(after, root, new_ranks, setup=note_final_state(tmp_path / "s.pt"))

    losses, state = unbroken
    assert (steps_trained(resumed), reasons(resumed)) == ([4, 5, 6], ["Resharded"])
    assert resumed.losses == pytest.approx(losses, abs=1e-5, rel=0)
    found = torch.load(tmp_path / "s.pt")
    torch.testing.assert_close(found, state, atol=1e-5, rtol=0)
    for name, expected in state.items():  # Second moments are so small that any would pass the line above.
        assert (found[name] - expected).abs().max() <= 1e-3 * expected.abs().max(), name


@pytest.mark.slow
@pytest.mark.parametrize("stage", [2, 3])
def test_lora_goes_on_at_another_world_size(tmp_path, stage):
    spec = job(steps=6, lora=LORA, zero={"stage": stage})
    unbroken = train(spec, tmp_path / "unbroken", 2)
    train(spec, tmp_path / "resized", 2, setup=stop_after(3))
    torch.testing.assert_close(train(spec, tmp_path / "resized", 3).weights(), unbroken.weights(), atol=1e-5, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("stage", [2, 3])
def test_an_encoder_decoder_resumes_exactly(tmp_path, stage):
    pairs = tmp_path / "pairs.jsonl"
    pairs.write_text("".join(f'{{"prompt": "{n} twice", "completion": "{2 * n}"}}\n' for n in range(30)))
    spec = job(task="Seq2Seq", model={"config": T5}, data={"train": str(pairs)}, zero={"stage": stage})
    unbroken = train(spec, tmp_path / "unbroken", 2)
    train(spec, tmp_path / "broken", 2, setup=stop_after(2))
    torch.testing.assert_close(train(spec, tmp_path / "broken", 2).weights(), unbroken.weights(), atol=0, rtol=0)


@pytest.mark.slow
@pytest.mark.ci
def test_a_resume_does_not_read_pretrained_weights(tmp_path):
    from oarlock_trainer.model.blueprint import Blueprint

    train(job(steps=1), tmp_path / "base")
    spec = job(model={"nameOrPath": str(tmp_path / "base/final")})
    unbroken = train(spec, tmp_path / "unbroken")
    train(spec, tmp_path / "broken", setup=stop_after(2))
    resumed = train(spec, tmp_path / "broken", setup=set_value(Blueprint, "_pretrained", None))
    torch.testing.assert_close(resumed.weights(), unbroken.weights(), atol=0, rtol=0)
