"""What the trainer makes of its machine: cores, deterministic kernels, and its share of the peak."""

import os

import pytest
import torch

from oarlock_trainer.runtime import cores, devices
from sandbox.harness import LLAMA, before_step, job, stop_after, train
from tests.trainer.specimens import ROWS


@pytest.mark.parametrize(
    ("files", "ranks", "share"),
    [
        ({}, 8, 8),
        ({"cpu.max": "max 100000\n"}, 4, 16),
        ({"cpu.max": "2450000 100000\n"}, 8, 3),
        ({"cpu.max": "50000 100000\n"}, 2, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8, 8),
        ({"cpu/cpu.cfs_quota_us": "1600000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8, 2),
    ],
)
def test_ranks_share_the_cores_that_their_pod_may_use(files, ranks, share, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cores.per_rank(tmp_path) == share


@pytest.mark.parametrize(("variable", "threads"), [("1", 3), pytest.param("2", 1, marks=pytest.mark.slow)])
def test_an_offloaded_update_takes_the_ranks_cores_unless_the_user_chose(variable, threads, tmp_path):
    def watch():
        from torch.optim.optimizer import register_optimizer_step_pre_hook

        cores.per_rank = lambda: 3
        register_optimizer_step_pre_hook(lambda *_: print("update on", torch.get_num_threads()))

    setups = [watch, before_step(2, lambda _: print("step on", torch.get_num_threads()))]
    spec = job(steps=2, zero={"offloadOptimizer": True})
    output = train(spec, tmp_path, 2, setup=setups, env={"OMP_NUM_THREADS": variable}).output
    assert {line for line in output.splitlines() if " on " in line[:10]} == {f"update on {threads}", "step on 1"}


def test_deterministic_names_the_operation_that_has_no_such_kernel(tmp_path):
    def needs_put(loop):
        def put(*_):
            torch.zeros(2).put_(torch.tensor([0, 0]), torch.ones(2))

        loop.engine.model.register_forward_pre_hook(put)

    train(job(steps=1), tmp_path / "free", setup=before_step(1, needs_put))
    run = train(job(steps=1, deterministic=True), tmp_path / "bound", setup=before_step(1, needs_put), check=False)
    assert run.failure.startswith("InvalidConfig: trainer.deterministic: this model needs put_, which has no")


@pytest.mark.parametrize("gpus", [pytest.param(0, marks=pytest.mark.slow), pytest.param(1, marks=pytest.mark.gpu)])
def test_a_deterministic_job_resumes_bit_for_bit(gpus, specimens, tmp_path):
    spec = specimens.job("tied-llama", deterministic=True, top={"gpusPerNode": gpus})
    unbroken = train(spec, tmp_path / "unbroken")
    train(spec, tmp_path / "resumed", setup=stop_after(2))
    resumed = train(spec, tmp_path / "resumed")

    assert (resumed.losses, resumed.events) == (unbroken.losses, [])
    torch.testing.assert_close(resumed.weights(), unbroken.weights(), rtol=0, atol=0)


@pytest.mark.parametrize("fields", [{}, pytest.param({"parallel": {"tensor": 2}}, marks=pytest.mark.slow)], ids=str)
def test_utilization_counts_the_tokens_that_were_computed(fields, specimens, tmp_path):
    def with_a_peak():
        devices.peak_flops = lambda *_: 1e9

    spec = specimens.job("llama", steps=2, logging={"everySteps": 2}, **fields)
    (line,) = train(spec, tmp_path, 2, setup=with_a_peak).metrics

    hidden, layers = LLAMA["hidden_size"], LLAMA["num_hidden_layers"]
    body = layers * (4 * hidden**2 + 3 * hidden * LLAMA["intermediate_size"] + 2 * hidden) + hidden
    sizes = [(len(row["prompt"] + row["completion"]) + 1, len(row["completion"]) + 1) for row in ROWS[:12]]
    work = sum(6 * body * n + 6 * hidden * 258 * learned + 12 * layers * hidden * n**2 for n, learned in sizes)
    assert line["model_flops_utilization"] == pytest.approx(work / (2 * line["seconds_per_step"]) / (2 * 1e9))
