"""The fine-tuning examples, cut short and on a CPU, with real models from the Hugging Face hub."""

import csv
import json
import shutil
import subprocess
import sys

import psutil
import pytest
import yaml

from sandbox.harness import CORPUS, REPOSITORY, job, train
from tests.cli.process import Command
from tests.trainer.data import chats
from tests.trainer.specimens import write_rows

pytestmark = pytest.mark.slow

STEPS = 8
THINGS = ["boat", "river", "coach", "blade", "race", "seat", "bridge", "crew", "wind", "start", "flag", "dock"]

GENERATE = """
import json, sys, transformers
folder, auto, prompt = json.loads(sys.argv[1])
words = transformers.AutoTokenizer.from_pretrained(folder)
chat = words.chat_template and [{"role": "user", "content": prompt}]
text = words.apply_chat_template(chat, add_generation_prompt=True, tokenize=False) if chat else prompt
inputs = words(text, return_tensors="pt")
for path in [folder, folder + "/adapter"] if chat else [folder]:
    model = getattr(transformers, auto).from_pretrained(path, dtype="float32")
    ids = model.generate(**inputs, max_new_tokens=10, do_sample=False)[0]
    new = ids if model.config.is_encoder_decoder else ids[inputs.input_ids.shape[1] :]
    print(json.dumps(words.decode(new, skip_special_tokens=True)))
assert not any(name.startswith("oarlock") for name in sys.modules)
"""


@pytest.fixture
def finetune(tmp_path, record_property):
    """Runs an example and checks that its evaluation loss falls. Returns what its export says to `prompt`."""

    def run(example, train_file, eval_file, prompt, length=64, **changes):
        spec = yaml.safe_load((REPOSITORY / f"examples/finetune-{example}.yaml").read_text())["spec"]
        trainer = spec["trainer"] | {
            "steps": STEPS,
            "globalBatchSize": 4,
            "evaluation": {"everySteps": 1, "samples": 2},
        }
        trainer |= {"schedule": {"name": "Constant"}, "logging": {}, **changes}
        trainer["data"] |= {"train": str(train_file), "eval": str(eval_file), "sequenceLength": length}
        del trainer["epochs"]
        checkpoint = {"volume": spec["checkpoint"]["volume"], "everySteps": 1000}
        given = {
            "name": example,
            "namespace": "default",
            "gpusPerNode": 0,
            "trainer": trainer,
            "checkpoint": checkpoint,
        }

        losses = [line["eval_loss"] for line in train(given, tmp_path / "volume").metrics]
        record_property("evaluation loss", losses)
        assert losses[-1] < 0.8 * losses[0]

        auto = "AutoModelForSeq2SeqLM" if trainer.get("task") == "Seq2Seq" else "AutoModelForCausalLM"
        command = [sys.executable, "-I", "-c", GENERATE, json.dumps([str(tmp_path / "volume/final"), auto, prompt])]
        said = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        record_property("said", said)
        return [json.loads(line) for line in said.splitlines()]

    yield run
    shutil.rmtree(tmp_path)  # Gigabytes.


def test_distilgpt2_learns_a_text(finetune, tmp_path):
    lines = CORPUS.read_text().splitlines(keepends=True)
    (tmp_path / "train.txt").write_text("".join(lines[:32]))
    (tmp_path / "eval.txt").write_text("".join(lines[32:]))

    [said] = finetune("text", tmp_path / "train.txt", tmp_path / "eval.txt", "A novice rigs", length=32)
    assert set(said.split("\n")[0].split()) <= set(CORPUS.read_text().split()) and said.strip()


def test_smollm2_learns_a_way_to_answer_with_lora(finetune, tmp_path):
    def chat(thing):
        turns = {"user": f"Where is the {thing}?", "assistant": f"Ahoy! No {thing}."}
        return {"messages": [{"role": role, "content": text} for role, text in turns.items()]}

    files = [write_rows(tmp_path / f"{n}.jsonl", map(chat, some)) for n, some in enumerate([THINGS[2:], THINGS[:2]])]
    merged, adapter = finetune("chat-lora", *files, "Where is the boat?")
    assert merged == adapter == "Ahoy! No boat."


ASK = """
import json, sys, transformers
folder, tools, chats = json.loads(sys.argv[1])
words = transformers.AutoTokenizer.from_pretrained(folder)
model = transformers.AutoModelForCausalLM.from_pretrained(folder)
for messages in chats:
    inputs = words.apply_chat_template(messages, tools=tools, add_generation_prompt=True, return_tensors="pt")
    print(json.dumps(words.decode(model.generate(**inputs, max_new_tokens=50)[0, inputs["input_ids"].shape[1] :])))
"""


@pytest.mark.timeout(1800)
def test_smollm2_is_killed_once_and_its_export_calls_a_tool_and_stops(tmp_path):
    tools = [
        {"type": "function", "function": {"name": "find", "parameters": {"properties": {"thing": {"type": "string"}}}}}
    ]

    def turns(thing, place):
        call = chats.call(arguments=json.dumps({"thing": thing}), name="find")
        result = {"role": "tool", "content": place}
        return [chats.user(f"Where is the {thing}?"), call, result, chats.assistant(f"The {thing} is {place}.")]

    rows = [
        {"messages": turns(thing, ("north", "south", "west")[n % 3]), "tools": tools} for n, thing in enumerate(THINGS)
    ]
    (tmp_path / "data").mkdir()
    write_rows(tmp_path / "data/eval.jsonl", rows[:1])
    write_rows(tmp_path / "data/train.jsonl", rows[1:])
    manifest = yaml.safe_load((REPOSITORY / "examples/finetune-tools.yaml").read_text())
    manifest["spec"]["checkpoint"] |= {"everySteps": 12, "keepLast": 1}
    manifest["spec"]["trainer"] |= {"epochs": 6, "globalBatchSize": 2, "logging": {"everySteps": 1}}
    (tmp_path / "job.yaml").write_text(yaml.dump(manifest))

    options = ("--gpus-per-node", 0, "--mount", "data=data", "--dir", "volume")
    with Command("run", "job.yaml", *options, cwd=tmp_path) as run:
        run.wait_until(lambda: list(tmp_path.glob("volume/step-000012-*")))
        processes = psutil.Process(run.process.pid).children(recursive=True)
        max(processes, key=lambda process: process.memory_info().rss).kill()
        run.wait_for_text("from step 12 to 33")
        run.ends_with(0)
    assert "from 11 rows (chat)" in run.out

    asked = turns(THINGS[0], "north")  # the row that was held out
    given = json.dumps(
        [
            str(tmp_path / "volume/final"),
            tools,
            [asked[:1], [asked[0], chats.call(arguments={"thing": THINGS[0]}, name="find"), asked[2]]],
        ]
    )
    said = subprocess.run(
        [sys.executable, "-I", "-c", ASK, given], stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    assert list(map(json.loads, said.splitlines())) == [
        '<call>{"name": "find", "arguments": {"thing": "boat"}}</call><|im_end|>',
        "The boat is north.<|im_end|>",
    ]
    shutil.rmtree(tmp_path)  # Gigabytes.


def test_smollm2_has_the_same_losses_on_the_fast_paths_as_on_the_plain_one(tmp_path):
    def take_the_plain_path():
        from oarlock_trainer.step.paths import Chooser

        Chooser._prove = lambda *_: None

    lines = CORPUS.read_text().splitlines()
    turns = [{"user": " ".join(lines[n : n + 1 + n % 4]), "assistant": lines[n + 5]} for n in range(8)]
    chats = [{"messages": [{"role": role, "content": text} for role, text in one.items()]} for one in turns]
    spec = job(
        model={"nameOrPath": "HuggingFaceTB/SmolLM2-135M-Instruct"},
        data={"train": write_rows(tmp_path / "chats.jsonl", chats), "sequenceLength": 256},
        lora={},
        steps=3,
        optimizer={"learningRate": 5e-4},
    )
    fast, plain = train(spec, tmp_path / "fast"), train(spec, tmp_path / "plain", setup=take_the_plain_path)

    assert "in chunks, and rows are packed" in fast.output
    assert "from full logits" in plain.output
    assert fast.losses == pytest.approx(plain.losses, abs=1e-4)
    shutil.rmtree(tmp_path)  # Gigabytes.


def test_t5_learns_completions_under_zero_3(finetune, tmp_path):
    for name, things in {"train.csv": THINGS[2:], "eval.csv": THINGS[:2]}.items():
        with (tmp_path / name).open("w", newline="") as file:
            csv.writer(file).writerows(
                [("prompt", "completion"), *((f"find: {t}", f"the {t} is here") for t in things)]
            )

    said = finetune("seq2seq", tmp_path / "train.csv", tmp_path / "eval.csv", "find: boat", zero={"stage": 3})
    assert said == ["the boat is here"]
