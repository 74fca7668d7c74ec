"""Peak memory: a rank's share of a model under ZeRO-3, and no more for more data."""

import json
import os
import re
import time
from pathlib import Path

import pytest

from sandbox.harness import CORPUS, before_step, job, start
from tests.trainer.specimens import save_model

pytestmark = pytest.mark.slow

MIB = 1 << 20
DEEP = {
    "model_type": "llama",
    "hidden_size": 512,
    "intermediate_size": 2048,
    "num_hidden_layers": 24,
    "num_attention_heads": 4,
}
DEEP_MIB = 4 * 24 * (4 * 512**2 + 3 * 512 * 2048) / MIB


def peak_growth(spec, root, ranks, setup=()):
    """The most MiB that any rank gains by the end of step 2, without mapped files, which the kernel can drop."""
    run = start(spec, root, ranks, setup=[before_step(3, lambda _: os._exit(0)), *setup])
    readings = {process.pid: [] for process in run.processes}
    while all(process.is_alive() for process in run.processes):
        for pid, sizes in readings.items():
            try:
                sizes += map(int, re.findall(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()))
            except OSError:
                break
        time.sleep(0.02)
    run.wait()
    return max(max(sizes) - sizes[0] for sizes in readings.values()) / 1024


def end_once_the_model_is_built():
    import torch.distributed as dist

    from oarlock_trainer.engines import optimization

    def end(*_):
        time.sleep(0.1)  # For one more reading.
        dist.barrier()
        os._exit(0)

    optimization.optimizer = end


@pytest.fixture(scope="module")
def deep_model(tmp_path_factory):
    return {"nameOrPath": str(save_model(tmp_path_factory.mktemp("deep"), DEEP))}


@pytest.mark.parametrize("source", [pytest.param("pretrained", marks=pytest.mark.ci), "new"])
def test_under_zero_3_no_rank_holds_the_whole_model_as_it_loads(source, deep_model, tmp_path, record_property):
    spec = job(model=deep_model if source == "pretrained" else {"config": DEEP}, zero={"stage": 3})
    peak = peak_growth(spec, tmp_path, 3, [end_once_the_model_is_built])
    record_property("MiB", (DEEP_MIB, peak))
    assert DEEP_MIB / 3 < peak < 0.6 * DEEP_MIB


def test_nor_as_it_trains(deep_model, tmp_path, record_property):
    """With LoRA, so that a share of the gradients and of the optimizer's state does not hide it."""
    small = {"data": {"sequenceLength": 4}, "globalBatchSize": 3, "lora": {"rank": 1, "targetModules": ["q_proj"]}}
    peak = peak_growth(job(model=deep_model, zero={"stage": 3}, **small), tmp_path, 3)
    record_property("MiB", (DEEP_MIB, peak))
    assert DEEP_MIB / 3 < peak < 0.8 * DEEP_MIB


@pytest.mark.ci
def test_ten_times_the_data_takes_no_more_memory(tmp_path, record_property):
    def peak(megabytes):
        row = json.dumps({"text": CORPUS.read_text()}) + "\n"
        (path := tmp_path / "rows.jsonl").write_text(row * int(megabytes * 1e6 / len(row)))
        return peak_growth(job(data={"train": str(path), "sequenceLength": 256}), tmp_path / str(megabytes), 1)

    once, tenfold = peak(2), peak(20)
    record_property("MiB", (once, tenfold))
    assert tenfold - once < 12, "the 18 MB more are 17 MiB as text, and 69 MiB as tokens"
