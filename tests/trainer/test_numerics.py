"""Every layout trains as plain PyTorch does."""

from typing import NamedTuple

import pytest
import torch

from sandbox.harness import GPT2, LLAMA, T5, before_step, job, train
from tests.trainer import reference
from tests.trainer.specimens import ROWS, final_weights

STEPS = 5
CLIP = 0.25
RATES = {"SGD": 0.5, "AdamW": 3e-4}


class Case(NamedTuple):
    stage: int
    ranks: int
    accumulation: int
    optimizer: str
    model: str
    extras: str = ""
    """Any of o (optimizer offload), p (parameter offload) and a (activation checkpointing)."""

    def __str__(self):
        return "zero{}-ranks{}-accumulate{}-{}-{}-{}".format(*self).rstrip("-")

    @property
    def batch_size(self):
        """Leaves the last rank's last micro-batch short, or with accumulation empty."""
        return {1: (2, 3, 5), 4: (7, 13, 20)}[self.accumulation][self.ranks - 1]

    def job(self, specimens, **trainer):
        zero = {"stage": self.stage, "offloadOptimizer": "o" in self.extras, "offloadParameters": "p" in self.extras}
        return specimens.job(
            self.model,
            steps=STEPS,
            globalBatchSize=self.batch_size,
            microBatchSize=2,
            optimizer={"name": self.optimizer, "learningRate": RATES[self.optimizer], "clipNorm": CLIP},
            zero=zero,
            activationCheckpointing="a" in self.extras,
            # By default ZeRO-3 would keep tensors as small as these whole.
            deepspeed={"zero_optimization": {"stage3_param_persistence_threshold": 0}},
            **trainer,
        )

    def expected(self, model):
        rates = [RATES[self.optimizer]] * STEPS
        return reference.train(
            model, ROWS, batch_size=self.batch_size, rates=rates, optimizer=self.optimizer, clip=CLIP
        )


QUICK = [
    Case(0, 2, 4, "SGD", "gpt2", "a"),
    Case(0, 3, 1, "AdamW", "t5"),
    Case(1, 2, 1, "AdamW", "llama", "o"),
    Case(1, 3, 4, "SGD", "t5", "a"),
    Case(2, 1, 1, "AdamW", "tied-llama", "a"),
    Case(2, 2, 4, "SGD", "llama"),
    Case(2, 3, 4, "SGD", "gpt2", "o"),
    Case(3, 2, 1, "AdamW", "tied-llama"),
    Case(3, 3, 4, "SGD", "llama", "opa"),
]
# With those above, each stage meets each world size, accumulation, optimizer, offload and activation checkpointing.
SLOW = [
    Case(0, 1, 4, "AdamW", "llama"),
    Case(1, 1, 4, "SGD", "gpt2", "oa"),
    Case(1, 3, 1, "SGD", "tied-llama"),
    Case(2, 2, 4, "AdamW", "t5", "o"),
    Case(3, 1, 1, "SGD", "gpt2", "o"),
    Case(3, 2, 4, "AdamW", "t5", "a"),
    Case(3, 3, 1, "SGD", "gpt2", "p"),
]


def keep_gradients(folder):
    """Has rank 0 write each step's reduced gradients, as they are just before the update."""

    def watch(loop):
        from deepspeed.utils import safe_get_full_grad

        engine, kept = loop.engine._zero._engine, []
        update = engine.step

        def keep_and_update():
            named = engine.module.named_parameters()
            kept.append({name: safe_get_full_grad(p).clone() for name, p in named if p.requires_grad})
            if loop.group.leads:
                torch.save(kept, folder / "gradients.pt")
            update()

        engine.step = keep_and_update

    return before_step(1, watch)


@pytest.mark.parametrize("case", [*QUICK, *(pytest.param(c, marks=pytest.mark.slow) for c in SLOW)], ids=str)
def test_fp32_matches_plain_pytorch(case, specimens, tmp_path, record_property):
    run = train(case.job(specimens), tmp_path, case.ranks, setup=keep_gradients(tmp_path))
    expected = case.expected(specimens.model(case.model))

    assert min(expected.gradient_norms) > 2 * CLIP, "clipping should bite"
    gradients = max(map(reference.distance, torch.load(tmp_path / "gradients.pt"), expected.gradients))
    weights = reference.distance(final_weights(run), expected.weights)
    record_property("distances", (gradients, weights))
    assert not run.events, "every fast path should hold"
    assert gradients < 1e-5
    assert weights < 1e-5
    assert list(run.losses.values()) == pytest.approx(expected.losses, abs=1e-5)
    assert [line["gradient_norm"] for line in run.metrics] == pytest.approx(expected.gradient_norms, rel=1e-5)
    resolved = (tmp_path / "attempts/1/deepspeed.json").read_text()
    assert f'"gradient_accumulation_steps": {case.accumulation}' in resolved


@pytest.mark.parametrize(
    "case",
    [
        Case(2, 2, 4, "SGD", "llama"),
        pytest.param(Case(0, 2, 4, "SGD", "gpt2"), marks=pytest.mark.slow),
        pytest.param(Case(1, 3, 1, "SGD", "tied-llama", "o"), marks=pytest.mark.slow),
        pytest.param(Case(3, 2, 4, "SGD", "llama", "a"), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_bf16_stays_within_a_few_percent_of_fp32(case, specimens, tmp_path, record_property):
    run = train(case.job(specimens, precision="bf16"), tmp_path, case.ranks, setup=keep_gradients(tmp_path))
    expected = case.expected(specimens.model(case.model))

    gradients = reference.relative_distance(torch.load(tmp_path / "gradients.pt")[0], expected.gradients[0])
    updates = reference.relative_distance(final_weights(run), expected.weights, specimens.weights(case.model))
    record_property("distances", (gradients, updates))
    assert {tensor.dtype for tensor in run.weights().values()} == {torch.bfloat16}
    assert gradients < 0.02
    assert updates < 0.1
    assert list(run.losses.values()) == pytest.approx(expected.losses, abs=2e-2)


@pytest.mark.parametrize(
    "case",
    [
        Case(3, 2, 4, "SGD", "tied-llama", "a"),
        pytest.param(Case(0, 1, 1, "SGD", "t5", "a"), marks=pytest.mark.slow),
        pytest.param(Case(2, 3, 4, "SGD", "gpt2"), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_lora_matches_peft_and_exports_both_forms(case, specimens, tmp_path):
    import peft

    run = train(case.job(specimens, lora={"rank": 4, "alpha": 64}), tmp_path, case.ranks)
    torch.manual_seed(0)
    config = peft.LoraConfig(r=4, lora_alpha=64, target_modules="all-linear", fan_in_fan_out=case.model == "gpt2")
    model = peft.get_peft_model(specimens.model(case.model), config)
    expected = case.expected(model)
    merged = dict(model.merge_and_unload().named_parameters())

    assert list(run.losses.values()) == pytest.approx(expected.losses, abs=1e-5)
    assert reference.distance(merged, specimens.weights(case.model)) > 1e-2
    assert reference.distance(final_weights(run), merged) < 1e-5
    adapted = peft.PeftModel.from_pretrained(specimens.model(case.model), tmp_path / "final/adapter")
    assert reference.distance(dict(adapted.merge_and_unload().named_parameters()), merged) < 1e-5


@pytest.mark.parametrize(
    "config", [GPT2, *(pytest.param(c, marks=pytest.mark.slow) for c in (LLAMA, T5))], ids=lambda c: c["model_type"]
)
def test_a_new_model_and_its_shuffled_data_are_the_same_in_every_layout(config, specimens, tmp_path):
    def weights(stage, ranks, seed=5):
        new = job(
            task="Seq2Seq" if config is T5 else "CausalLM",
            model={"config": config},
            data={"train": specimens.data, "sequenceLength": 64},
            optimizer={"name": "SGD", "learningRate": 0.1},
            zero={"stage": stage},
            seed=seed,
        )
        return train(new, tmp_path / f"{stage}-{seed}", ranks).weights()

    whole = weights(0, 1)
    assert reference.distance(weights(3, 2), whole) < 1e-5
    assert reference.distance(weights(0, 1, seed=6), whole) > 1e-2


def test_ranks_without_a_sample_change_nothing(specimens, tmp_path):
    run = train(specimens.job("t5", globalBatchSize=1, optimizer={"name": "SGD", "learningRate": 0.1}), tmp_path, 3)
    expected = reference.train(specimens.model("t5"), ROWS, batch_size=1, rates=[0.1] * 4, optimizer="SGD")
    assert reference.distance(final_weights(run), expected.weights) < 1e-5


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("stage", range(4))
def test_a_gpu_trains_alike(stage, precision, specimens, tmp_path):
    """Run these with OARLOCK_TEST_GPUS=1 and `-m gpu`: one process forks the ranks of one kind of device."""
    case = Case(stage, 2, 4, "SGD", "llama")
    scale = {"lossScale": {"initial": 128}} if precision == "fp16" else {}
    run = train(
        case.job(specimens, precision=precision, top={"gpusPerNode": case.ranks}, **scale), tmp_path, case.ranks
    )
    assert list(run.losses.values()) == pytest.approx(case.expected(specimens.model("llama")).losses, abs=2e-2)
