"""A pretrained model on a volume is fine-tuned by a TrainingJob alone."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest
import yaml
from huggingface_hub import snapshot_download

from sandbox.jobs import Job
from sandbox.kubernetes.layout import REPOSITORY

FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
THINGS = ["boat", "river", "coach", "blade", "race", "seat", "bridge", "crew", "wind", "start"]


def table(things):
    """As a spreadsheet saves it."""
    return "\ufeffPrompt;Completion\r\n" + "".join(f"find: {thing};the {thing} is here\r\n" for thing in things)


@pytest.mark.slow
@pytest.mark.ci
def test_the_t5_example_learns(cluster):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    example = yaml.safe_load((REPOSITORY / "examples/finetune-seq2seq.yaml").read_text())
    trainer = example["spec"]["trainer"]
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "512Mi"}}}
    cluster.apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": claim})
    data = cluster.claim_path("data")
    (data / "train.csv").write_text(table(THINGS[2:]), encoding="utf-8")
    (data / "eval.csv").write_text(table(THINGS[:2]), encoding="utf-8")
    with tempfile.TemporaryDirectory() as download:
        snapshot_download(trainer["model"]["nameOrPath"], local_dir=download, allow_patterns=FILES)
        (data / "t5").mkdir()
        for name in FILES:
            shutil.copyfile(Path(download, name), data / "t5" / name)
    example["spec"]["gpusPerNode"] = 0
    trainer |= {"model": {"nameOrPath": "/data/t5"}, "epochs": 4, "globalBatchSize": 4, "evaluation": {"everySteps": 1}}
    trainer["schedule"] = {"name": "Constant"}

    job = Job(cluster, example)
    status = job.wait_for_phase("Complete", timeout=800)

    assert (status["attempt"], status["progress"]["step"]) == (1, 8)
    losses = [json.loads(line)["eval_loss"] for line in (job.volume / "metrics.jsonl").read_text().splitlines()]
    assert losses[-1] < losses[0] / 2
    words = AutoTokenizer.from_pretrained(job.volume / "final")
    model = AutoModelForSeq2SeqLM.from_pretrained(job.volume / "final")
    [answer] = model.generate(**words("find: boat", return_tensors="pt"), max_new_tokens=10)
    assert words.decode(answer, skip_special_tokens=True) == "the boat is here"
