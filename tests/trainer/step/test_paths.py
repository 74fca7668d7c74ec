"""Each model takes the fast paths that hold for it, says why it takes no others, and trains as plain PyTorch does."""

import pytest
import torch

from oarlock_trainer.deepspeed_adapter import launcher
from oarlock_trainer.step import attention, cross_entropy
from oarlock_trainer.step.model_proofs import ModelProofs
from sandbox.harness import before_step, stop_after, train
from tests.trainer import reference
from tests.trainer.specimens import final_weights
from tests.trainer.step.architectures import (
    assert_trains_as_plain_pytorch,
    job,
    objections,
    paths,
    pretend_to_have_flash_attention,
)

SLOW = pytest.mark.slow


def small_chunks():
    cross_entropy._LOGITS_AT_ONCE_ON_CPUS = 258 * 7
    launcher._NORM_ELEMENTS = 1000


@pytest.mark.parametrize(
    ("name", "stage", "transform", "why_padded"),
    [
        ("scaled", 1, [8, None], None),
        ("capped", 3, [1, 0.25], None),
        ("biased", 3, [1, None], None),
        ("convolutional", 3, [1, None], "one row would leak into the next"),
        pytest.param("experts", 2, [1, None], None, marks=SLOW),
        pytest.param("recurrent", 0, [1, None], "the model's attention is eager", marks=SLOW),
    ],
)
def test_architectures(name, stage, transform, why_padded, specimens, tmp_path):
    spec = job(name, tmp_path, specimens, zero={"stage": stage})
    run = train(spec, tmp_path / "volume", 2, setup=small_chunks)

    assert paths(run)["logit_transform"] == transform
    assert paths(run)["attention"] == (None if why_padded else attention.ROW_BY_ROW)
    assert [why_padded in said for said in objections(run)] == [True] * bool(why_padded)
    assert_trains_as_plain_pytorch(run, tmp_path / name)


def ignores_positions(model):
    model.transformer.wpe.register_forward_pre_hook(lambda _, given: torch.arange(given[0].shape[1])[None] % 64)


def shifts_a_logit(model):
    def shift(_, __, output):
        output.logits = output.logits + (torch.arange(258) == 97)

    model.register_forward_hook(shift, prepend=True)


def refuses_packed_rows(model):
    def refuse(_, __, options):
        if "cu_seq_lens_q" in options:
            raise TypeError("forward() got an unexpected keyword argument")

    model.transformer.h[1].attn.register_forward_pre_hook(refuse, with_kwargs=True)


def altered(change):
    def setup():
        from oarlock_trainer.model.blueprint import Blueprint

        def adapted(blueprint, model, original=Blueprint.adapted):
            change(model)
            return original(blueprint, model)

        Blueprint.adapted = adapted

    return setup


@pytest.mark.parametrize(
    ("change", "stage", "said"),
    [
        (ignores_positions, 2, "Rows are padded: packed rows' logits differ"),
        (shifts_a_logit, 0, "from full logits: the model does more to its logits than to scale and cap them"),
        (refuses_packed_rows, 3, "Rows are padded: TypeError: forward() got an unexpected"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_path_that_differs_or_raises_is_not_taken(change, stage, said, specimens, tmp_path):
    run = train(job("gpt2", tmp_path, specimens, zero={"stage": stage}), tmp_path / "volume", 2, setup=altered(change))

    (objection,) = objections(run)
    assert said in objection
    change(model := reference.load(tmp_path / "gpt2"))
    assert_trains_as_plain_pytorch(run, model)


def test_positions_that_hardly_show_in_the_logits_are_still_checked(specimens, tmp_path):
    def faintly_ignores_positions(model):
        ignores_positions(model)
        model.transformer.wte.register_forward_hook(lambda _, __, embeddings: 32 * embeddings)

    spec = job("gpt2", tmp_path, specimens, precision="bf16", steps=1)
    run = train(spec, tmp_path / "volume", setup=altered(faintly_ignores_positions))
    assert "packed rows' embeddings differ" in objections(run)[0]


def test_an_adapter_on_the_output_layer_needs_the_full_logits(specimens, tmp_path):
    spec = job("llama", tmp_path, specimens, lora={"targetModules": ["lm_head"]})
    run = train(spec, tmp_path / "volume")

    assert "the output layer has an adapter" in objections(run)[0]
    before = reference.load(tmp_path / "llama").lm_head.weight
    assert (final_weights(run)["lm_head.weight"] - before).abs().max() > 1e-3


def test_a_fault_on_one_rank_takes_the_path_from_all(specimens, tmp_path):
    def break_the_kernel():
        import os

        if os.environ["RANK"] == "1":
            cross_entropy.CrossEntropy._columns = lambda _, labels, __: (labels * 0, torch.ones(len(labels)))

    spec = job("llama", tmp_path, specimens, parallel={"tensor": 2})
    run = train(spec, tmp_path / "volume", 2, setup=break_the_kernel)

    assert paths(run)["logit_transform"] is None
    assert_trains_as_plain_pytorch(run, tmp_path / "llama")


def test_a_full_gpu_is_no_reason_to_leave_a_path(specimens, tmp_path):
    def fill():
        def packing(_):
            raise torch.OutOfMemoryError("CUDA out of memory.")

        ModelProofs.packing = packing

    run = train(job("llama", tmp_path, specimens), tmp_path / "volume", setup=fill, check=False)
    assert (run.exit_codes, objections(run)) == ([1], [])
    assert "OutOfMemoryError" in run.output


def test_the_proofs_leave_the_random_state_alone(specimens, tmp_path):
    def watch():
        from oarlock_trainer.step import paths

        def choose(*arguments, original=paths.Chooser.choose):
            before = torch.get_rng_state()
            chosen = original(*arguments)
            assert torch.equal(before, torch.get_rng_state())
            return chosen

        paths.Chooser.choose = choose

    def draws(model):
        model.register_forward_pre_hook(lambda *_: torch.rand(1) is None or None)

    train(job("llama", tmp_path, specimens, steps=1), tmp_path / "volume", setup=[watch, altered(draws)])


def test_a_resume_keeps_its_choice_until_the_machine_changes(specimens, tmp_path):
    def proofs_fail():
        ModelProofs.packing = lambda _: 1 / 0

    def another_machine():
        from oarlock_trainer.runtime import devices

        devices.kind = lambda _: "a new kind"

    spec, volume = job("llama", tmp_path, specimens, steps=5), tmp_path / "volume"
    attempts = [[proofs_fail], [], [another_machine], [another_machine, proofs_fail]]
    choices = [
        paths(train(spec, volume, setup=[*setups, stop_after(step)]))["attention"]
        for step, setups in enumerate(attempts, 1)
    ]
    assert choices == [None, None, attention.ROW_BY_ROW, attention.ROW_BY_ROW]


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (None, None),
        ("wrong gradient", "Rows are padded: the variable-length kernel's results differ"),
        pytest.param("raises", "Rows are padded: RuntimeError: FlashAttention only supports Ampere", marks=SLOW),
    ],
)
def test_the_variable_length_kernel_is_used_where_it_holds(fault, said, specimens, tmp_path):
    def no_loop(loop):
        from oarlock_trainer.step import attention

        attention._row_by_row_uncompiled = None

    spec = job("capped", tmp_path, specimens, config={"final_logit_softcapping": 30.0}, precision="bf16")
    setups = [pretend_to_have_flash_attention(fault), before_step(1, no_loop)]
    run = train(spec, tmp_path / "volume", setup=setups)

    assert paths(run)["attention"] == (None if fault else attention.VARIABLE_LENGTH)
    assert [said in objection for objection in objections(run)] == [True] * bool(fault)
    assert_trains_as_plain_pytorch(run, tmp_path / "capped", tolerance=1e-2)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["llama", "capped"])
def test_a_gpu_takes_every_fast_path(name, specimens, tmp_path):
    run = train(job(name, tmp_path, specimens, top={"gpusPerNode": 1}), tmp_path / "volume")
    assert (objections(run), paths(run)["attention"]) == ([], attention.VARIABLE_LENGTH)
    assert_trains_as_plain_pytorch(run, tmp_path / name, tolerance=2e-2)
