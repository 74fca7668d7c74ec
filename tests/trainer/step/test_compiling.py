"""A compiled job trains as plain PyTorch does, and compiles once in its life."""

import time

import pytest
import torch

from oarlock_agent import client
from oarlock_trainer.runtime import activity
from sandbox.harness import CORPUS, before_step, stop_after, train
from tests.trainer import reference
from tests.trainer.specimens import final_weights
from tests.trainer.step.architectures import (
    assert_trains_as_plain_pytorch,
    job,
    objections,
    paths,
    pretend_to_have_flash_attention,
)

SLOW, CI = [pytest.mark.slow], [pytest.mark.slow, pytest.mark.ci]
TRACED = {"backend": "aot_eager"}


def graphs_before(step, check):
    return before_step(step, lambda _: check(torch._dynamo.utils.counters["stats"]["unique_graphs"]))


def no_graph_after_step_1(most):
    counts = []

    def check(count):
        counts.append(count)
        assert all(0 < later == counts[-1] <= most for later in counts[1:]), counts

    return graphs_before(None, check)


@pytest.mark.parametrize(
    ("name", "ranks", "fields", "most"),
    [
        pytest.param("llama", 1, {"activationCheckpointing": True}, 2, marks=SLOW),
        pytest.param("llama", 2, {"zero": {"stage": 3}, "activationCheckpointing": True}, 3, marks=CI),
        pytest.param("capped", 2, {"zero": {"stage": 3}}, 3, marks=SLOW),
        pytest.param("gpt2", 2, {"parallel": {"pipeline": 2}}, 2, marks=SLOW),
        pytest.param("llama", 2, {"parallel": {"tensor": 2}}, 30, marks=SLOW),
        pytest.param("t5", 1, {"zero": {"stage": 0}}, None, marks=SLOW),
    ],
    ids=str,
)
def test_a_compiled_model_trains_alike(name, ranks, fields, most, specimens, tmp_path):
    spec = job(name, tmp_path, specimens, compile=TRACED, **fields)
    run = train(spec, tmp_path / "volume", ranks, setup=[] if most is None else no_graph_after_step_1(most))

    assert (objections(run), paths(run)["compiles"]) == ([], True)
    assert_trains_as_plain_pytorch(run, tmp_path / name)


@pytest.mark.slow
@pytest.mark.parametrize("recomputes", [False, True])
def test_compiled_adapters_train_alike_under_zero_3(recomputes, specimens, tmp_path):
    fields = {"lora": {"rank": 4}, "zero": {"stage": 3}, "activationCheckpointing": recomputes}
    plain, compiled = (
        train(job("llama", tmp_path, specimens, **fields, compile=how), tmp_path / str(bool(how)), 2)
        for how in (None, TRACED)
    )
    assert objections(compiled) == []
    assert reference.distance(final_weights(compiled), final_weights(plain)) < 1e-5


@pytest.mark.slow
@pytest.mark.ci
def test_with_the_gpus_kernel_all_blocks_and_all_ragged_rows_share_one_graph(specimens, tmp_path):
    spec = job("llama", tmp_path, specimens, {"num_hidden_layers": 4}, compile=TRACED, precision="bf16", steps=8)
    # The second graph is the loss's.
    run = train(spec, tmp_path / "volume", 2, setup=[pretend_to_have_flash_attention(), no_graph_after_step_1(most=2)])
    assert (objections(run), paths(run)["attention"]) == ([], "oarlock_varlen")


def with_backend(compile_graph):
    def setup():
        torch._dynamo.register_backend(compile_graph, "test")

    return setup


def wrong(graph, _):
    return lambda *inputs: [2 * x if torch.is_tensor(x) and x.is_floating_point() else x for x in graph(*inputs)]


def missing(*_):
    raise RuntimeError("no C++ compiler")


@pytest.mark.parametrize(
    ("backend", "said"), [(wrong, "compiled results differ"), pytest.param(missing, "no C++ compiler", marks=SLOW)]
)
def test_a_compiler_that_is_wrong_or_fails_is_not_used(backend, said, specimens, tmp_path):
    spec = job("llama", tmp_path, specimens, compile={"backend": "test"})
    run = train(spec, tmp_path / "volume", setup=with_backend(backend))

    (objection,) = objections(run)
    assert objection.startswith("Nothing is compiled") and said in objection
    assert_trains_as_plain_pytorch(run, tmp_path / "llama")


@pytest.mark.slow
def test_a_resume_does_not_take_up_code_that_one_rank_found_wrong(specimens, tmp_path):
    def wrong_on_rank_1(graph, inputs):
        return wrong(graph, inputs) if torch.distributed.get_rank() else graph

    spec, setup = job("llama", tmp_path, specimens, compile={"backend": "test"}), with_backend(wrong_on_rank_1)
    assert paths(train(spec, tmp_path / "volume", 2, setup=[setup, stop_after(1)]))["compiles"] is False
    assert_trains_as_plain_pytorch(train(spec, tmp_path / "volume", 2, setup=setup), tmp_path / "llama")


@pytest.mark.slow
def test_a_compile_in_another_process_keeps_the_heartbeat_going(specimens, tmp_path):
    beats = []

    def slow(graph, _):
        import subprocess
        import sys

        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as compiler:
            before, deadline = len(beats), time.monotonic() + 60
            while len(beats) < before + 3 and time.monotonic() < deadline:
                time.sleep(0.5)
            compiler.kill()
        assert beats[before:][:3] == ["Compiling"] * 3
        return graph

    def listen():
        with_backend(slow)()
        client.heartbeat, activity.BEAT_SECONDS = lambda text="": beats.append(text), 0.05
        activity._byte_counts = lambda: (0, 0, 0)

    spec = job("llama", tmp_path, specimens, compile={"backend": "test"}, steps=1)
    assert objections(train(spec, tmp_path / "volume", setup=listen)) == []


@pytest.mark.slow
@pytest.mark.ci
def test_a_new_pod_compiles_nothing_and_goes_on_bit_for_bit(specimens, tmp_path):
    data = {"train": str(CORPUS), "sequenceLength": 16}
    spec = job("llama", tmp_path, specimens, {"attention_dropout": 0.1}, data, compile={}, globalBatchSize=2)
    spec["checkpoint"] |= {"everySteps": 1, "keepLast": 3}

    def in_a_new_pod(name):
        def setup():
            import tempfile

            (tmp_path / name).mkdir()
            tempfile.tempdir = str(tmp_path / name)

        return setup

    def forbid_compiling():
        from torch._inductor import cpp_builder

        cpp_builder.run_compile_cmd = None

    def only_hits(_):
        counters = torch._dynamo.utils.counters["inductor"]
        assert (counters["fxgraph_cache_miss"], counters["fxgraph_cache_hit"] > 0) == (0, True)

    unbroken = train(spec, tmp_path / "volume", setup=in_a_new_pod("first"))
    losses, weights = unbroken.losses, unbroken.weights()
    for folder in ("final", "step-000002-w1", "step-000003-w1"):
        (tmp_path / "volume" / folder).rename(tmp_path / folder)
    setups = [in_a_new_pod("second"), forbid_compiling, before_step(3, only_hits)]
    resumed = train(spec, tmp_path / "volume", attempt=2, setup=setups)

    assert objections(unbroken) == objections(resumed) == []
    assert [line["loss"] for line in resumed.metrics if line["attempt"] == 2] == [losses[2], losses[3]]
    torch.testing.assert_close(resumed.weights(), weights, rtol=0, atol=0)
