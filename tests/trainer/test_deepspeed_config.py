"""DeepSpeed's options, written as users have them, reach the engine and leave the numbers alone."""

import json

import pytest

from sandbox.harness import before_step, job, train
from tests.trainer import reference
from tests.trainer.specimens import ROWS, final_weights

slow = pytest.mark.slow
BUFFERS = {"device": "cpu", "pin_memory": True, "buffer_count": 4}


def zero(stage, top=None, **options):
    return {"zero_optimization": {"stage": stage, **options}, **(top or {})}


PREDIVIDE, IN_FP32 = {"gradient_predivide_factor": 4.0}, {"communication_data_type": "fp32"}
OPTIONS = {
    "small buckets": zero(2, IN_FP32, reduce_bucket_size=500, allgather_bucket_size=500, overlap_comm=True),
    "predivided": zero(2, PREDIVIDE, reduce_scatter=False, contiguous_gradients=True),
    "scattered in memory": zero(2, contiguous_gradients=False, reduce_bucket_size=3000, overlap_comm=False),
    "predivided in stage 0": zero(0, PREDIVIDE | {"wall_clock_breakdown": True}),
    "round robin in stage 1": zero(1, PREDIVIDE, reduce_scatter=False, round_robin_gradients=True, overlap_comm=True),
    "predivided in stage 3": zero(3, PREDIVIDE, reduce_scatter=False, contiguous_gradients=False),
    "offloaded": zero(
        3,
        offload_optimizer=BUFFERS,
        offload_param={**BUFFERS, "buffer_size": 1e5, "max_in_cpu": 1e6},
        overlap_comm=True,
        sub_group_size=5000,
        reduce_bucket_size="auto",
        stage3_prefetch_bucket_size="auto",
        stage3_param_persistence_threshold="auto",
        stage3_gather_16bit_weights_on_model_save=True,
    ),
}


def keep_config_in_use(path):
    return before_step(1, lambda loop: path.write_text(json.dumps(loop.engine._zero._engine.config)), rank=0)


def contains(config, written):
    if isinstance(written, dict):
        return all(contains(config[key], value) for key, value in written.items())
    return config != "auto" and written in (config, "auto")


@pytest.mark.parametrize("name", [pytest.param(n, marks=[] if n == "small buckets" else slow) for n in OPTIONS])
def test_an_option_does_not_change_the_result(name, specimens, tmp_path):
    optimizer = {"name": "SGD", "learningRate": 0.1, "clipNorm": 0}  # Clipping would hide a wrong factor.
    spec = specimens.job("llama", deepspeed=OPTIONS[name], optimizer=optimizer, steps=3)
    run = train(spec, tmp_path, 2, setup=keep_config_in_use(tmp_path / "used.json"))

    expected = reference.train(specimens.model("llama"), ROWS, batch_size=6, rates=[0.1] * 3, optimizer="SGD", clip=0)
    assert reference.distance(final_weights(run), expected.weights) < 1e-5
    for path in ("used.json", "attempts/1/deepspeed.json"):
        assert contains(json.loads((tmp_path / path).read_text()), OPTIONS[name])


def test_a_whole_config_drives_the_run(specimens, tmp_path):
    adam = {"lr": 1e-3, "betas": [0.8, 0.99], "eps": 1e-6, "weight_decay": 0.05}
    warm_up = {"warmup_min_lr": 0, "warmup_max_lr": "auto", "warmup_num_steps": 2, "warmup_type": "linear"}
    written = zero(1, reduce_bucket_size="auto") | {
        "train_batch_size": 8,
        "train_micro_batch_size_per_gpu": 2,
        "gradient_accumulation_steps": "auto",
        "gradient_clipping": 0.5,
        "optimizer": {"type": "Adam", "params": {**adam, "torch_adam": True, "adam_w_mode": False}},
        "scheduler": {"type": "WarmupDecayLR", "params": {**warm_up, "total_num_steps": "auto"}},
        "wall_clock_breakdown": True,
        "steps_per_print": 1,
    }
    left_out = dict.fromkeys(["globalBatchSize", "microBatchSize", "optimizer", "schedule"])
    run = train(specimens.job("llama", deepspeed=written, steps=6, **left_out), tmp_path, 2, attempt=3)

    rates = [1e-3 * share for share in (0, 0, 0.5, 1, 0.75, 0.5)]
    options = {"optimizer": "Adam", "clip": 0.5, "decay": 0.05, "betas": (0.8, 0.99), "eps": 1e-6}
    expected = reference.train(specimens.model("llama"), ROWS, batch_size=8, rates=rates, **options)
    assert [line["learning_rate"] for line in run.metrics] == pytest.approx(rates)
    assert reference.distance(final_weights(run), expected.weights) < 1e-5
    assert contains(json.loads((tmp_path / "attempts/3/deepspeed.json").read_text()), written)
    assert "time (ms) | fwd" in run.output


@slow
def test_bf16_gradients_can_be_reduced_in_fp32(specimens, tmp_path):
    def note_reductions(loop):
        import deepspeed

        all_reduce = deepspeed.comm.all_reduce

        def noted(tensor, *arguments, **options):
            if tensor.numel() > 100:
                print("reduced as", tensor.dtype)
            return all_reduce(tensor, *arguments, **options)

        deepspeed.comm.all_reduce = noted

    written = zero(2, IN_FP32 | {"bf16": {"enabled": True}}, reduce_scatter=False)
    run = train(specimens.job("llama", deepspeed=written), tmp_path, 2, setup=before_step(1, note_reductions))

    expected = reference.train(specimens.model("llama"), ROWS, batch_size=6, rates=[0.003] * 4)
    assert list(run.losses.values()) == pytest.approx(expected.losses, abs=2e-2)
    assert "reduced as torch.float32" in run.output and "reduced as torch.bfloat16" not in run.output


@pytest.mark.parametrize(
    ("written", "named"),
    [
        (zero(3, overlap_com=True), "overlap_com"),
        (zero(2, PREDIVIDE, reduce_scatter=True), "gradient_predivide_factor"),
        ({"optimizer": {"type": "AdamW", "params": {"momentum": 0.9}}}, "momentum"),
        ({"scheduler": {"type": "WarmupDecayLR", "params": {"warmup_num_steps": 2}}}, "total_num_steps"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_deepspeed_refuses_fails_the_job_by_name(written, named, tmp_path):
    failure = train(job(deepspeed=written, schedule=None), tmp_path, check=False).failure
    assert failure.startswith("InvalidConfig: trainer.deepspeed") and named in failure
