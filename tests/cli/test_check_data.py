"""`oarlock check --data`."""

import json

import pytest
import yaml

from sandbox.harness import LLAMA
from sandbox.jobs import manifest
from tests.trainer.data.chats import TEMPLATE, TWO_TURNS, WITH_A_CALL, assistant, user, words
from tests.trainer.specimens import write_rows


@pytest.fixture
def check(oarlock, tmp_path):
    (tmp_path / "data").mkdir()
    words().save_pretrained(tmp_path / "words")

    def run(rows, *options, **fields):
        write_rows(tmp_path / "data/train.jsonl", rows)
        write_rows(tmp_path / "data/eval.jsonl", [TWO_TURNS])
        trainer = {
            "model": {"config": LLAMA, "tokenizer": "./words", "chatTemplate": "/template/chat.jinja"},
            "data": {"train": "/data/*.jsonl", "eval": "/data/eval.jsonl", "sequenceLength": 80},
            "epochs": 1,
        }
        mounts = [{"claimName": name, "path": f"/{name}"} for name in ("data", "unrelated")]
        mounts.append({"configMapName": "template", "path": "/template"})
        job = manifest("chat", trainer=trainer | fields, mounts=mounts, checkpoint={"volume": {"size": "1Gi"}})
        template = {
            "kind": "ConfigMap",
            "metadata": {"name": "template"},
            "data": {"chat.jinja": TEMPLATE.replace(":", "=")},
        }
        (tmp_path / "job.yaml").write_text(yaml.dump_all([job, template]))
        return oarlock("check", "job.yaml", "--data", "--no-estimate", *options)

    return run


ROWS = [
    {"messages": [user("Port\x1b[2J?"), assistant("Left.")], "source": "log"},
    {"messages": [user("?"), assistant("x" * 99)]},
    {"messages": [user("x" * 99), assistant("Left.")]},
]


def test_it_shows_what_is_learned_cut_and_left_unused(check):
    result = check(ROWS, "--mount", "data=data")
    assert result.code == 0
    for line in (
        "2 samples and 113 tokens from 3 rows (chat)",
        "leaves out 1 file of the other set",
        "columns not used: source",
        "warning: 2 of 3 rows truncated, and 1 dropped",
        "<|turn|>user=Port\\x1b[2J?<|over|><|turn|>assistant=⟦Left.<|over|>⟧\n",
        "trainer.data.eval",
    ):
        assert line in result.out
    train, _ = json.loads(check(ROWS, "--mount", "data=data", "-ojson").out)["items"][0]["data"]
    assert (train["kinds"], train["unusedColumns"], train["droppedRows"]) == (["chat"], ["source"], 1)


@pytest.mark.parametrize(
    ("rows", "fields", "said"),
    [
        ([WITH_A_CALL], {}, "train.jsonl, line 1: the chat template drops the tool calls of 1 row"),
        (ROWS, {"schedule": {"warmupSteps": 10}}, "the job makes 1 step at a learning rate of 0"),
    ],
)
def test_it_fails_where_the_job_would(check, rows, fields, said):
    result = check(rows, "--mount", "data=data", **fields)
    assert result.code == 1 and said in result.out and "is valid" not in result.out


def test_it_asks_for_the_folder_of_a_claim_that_it_needs(check):
    assert "name a folder for it, with --mount data=FOLDER" in check(ROWS).err
