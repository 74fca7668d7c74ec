"""Every chat template that trl carries. `make peers` installs it."""

import functools
import os
import re

import pytest

from oarlock.formats.errors import InvalidData
from sandbox.harness import REPOSITORY
from tests.trainer.data import chats
from tests.trainer.data.chats import RESULT, TOOL, TWO_TURNS, WITH_A_CALL, assistant, call, encode, learned, user

FOLDER = REPOSITORY / ".venv/peers/trl/chat_templates"
NAMES = sorted(path.stem for path in FOLDER.glob("*.jinja"))
if not NAMES and not os.environ.get("CI"):
    pytest.skip("trl is not installed", allow_module_level=True)

THINKING = {
    "messages": [
        *(user("Port side?"), assistant("Left.", reasoning_content="Red light.")),
        *(user("And starboard?"), assistant("Right.", reasoning_content="Green light.")),
    ]
}
WEIGHTED = {"messages": [user("Port side?"), assistant("Up.", weight=0), user("And starboard?"), assistant("Right.")]}
TWO_CALLS = {"messages": [user("How high?"), call(), RESULT, call(arguments={"port": "Hull"})], "tools": [TOOL]}
# Each with what every turn must learn, and the field that a template must read to show that.
CHATS = {
    "two turns": (TWO_TURNS, [["Left."], ["Right."]], None),
    "a turn of weight 0": (WEIGHTED, [["Right."]], None),
    "a call": (WITH_A_CALL, [["tide", "Cork"], ["Rising."]], "tool_calls"),
    "a call at the end": (TWO_CALLS, [["tide", "Cork"], ["tide", "Hull"]], "tool_calls"),
    "reasoning": (THINKING, [["Red light.", "Left."], ["Green light.", "Right."]], "reasoning_content"),
}
NOT_THE_ASSISTANTS = (
    "Port side?",
    "And starboard?",
    "How high?",
    "3.1 m",
    "Reads a gauge.",
    "Up.",
    "zq7",
    '"type": "text"',
)


@functools.lru_cache(1)
def words(name):
    return chats.words((FOLDER / f"{name}.jinja").read_text())


def test_there_are_templates():
    assert len(NAMES) > 150


def shows(made, row, text):
    """By transformers' own rendering."""
    try:
        return text in made.apply_chat_template(row["messages"], tools=row.get("tools"), tokenize=False)
    except Exception:
        return False


@pytest.mark.parametrize("name", NAMES)
def test_each_turn_learns_its_words_and_its_end_or_the_row_is_refused(name):
    made = words(name)
    marks = tuple(made.get_added_vocab())
    for kind, (row, turns, field) in CHATS.items():
        try:
            samples, tally = encode([row], made)
        except InvalidData:
            assert field and not shows(made, row, turns[-1][0] if field == "reasoning_content" else "Cork")
            continue
        runs = learned(samples)
        assert len(runs) == len(turns), (kind, samples)
        for run, texts in zip(runs, turns, strict=True):
            texts = texts[1:] if "reasoning" in tally.left_out else texts  # A template's own marks say so.
            assert all(text in run for text in texts) and run.rstrip().endswith(marks), (kind, run)
            assert not any(text in run for text in NOT_THE_ASSISTANTS), (kind, run)
        assert runs[-1].rstrip().endswith(tuple(tally.stop_tokens)), (kind, runs, tally.stop_tokens)
        assert all(sample.count("<s>") <= 1 for sample in samples)
        if field is None and shows(made, row, "Right.") and "strftime_now" not in made.chat_template:
            rendered = made.apply_chat_template(row["messages"], tokenize=False)
            assert re.sub("[⟦⟧]", "", samples[0]).startswith(rendered.rstrip())


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith("_training")])
def test_turns_are_found_where_trl_has_marked_them(name):
    """The same template with and without its marks. trl may mark a turn's header and a line break after it too."""
    source = (FOLDER / f"{name}.jinja").read_text()
    unmarked = re.sub(r"(\{%-?\s*)generation", r"\1if true", source.replace("endgeneration", "endif"))
    for row in (TWO_TURNS, WITH_A_CALL):
        try:
            theirs = learned(encode([row], words(name))[0])
        except InvalidData:
            assert row is WITH_A_CALL
            continue
        ours = learned(encode([row], unmarked)[0])
        for our, their in zip(ours, theirs, strict=True):
            assert our.strip() in their or their.strip() in our, (ours, theirs)


CALLED = '<tool_call>\n{"name": "tide", "arguments": {"port": "Cork"}}\n</tool_call><|im_end|>'
AFTER_WORDS = WITH_A_CALL | {"messages": [user("How high?"), call("Let me see."), RESULT, assistant("Rising.")]}
RISING = "<think>\n\n</think>\n\nRising.<|im_end|>"
HARMONY = [
    ' to=functions.tide<|channel|>commentary json<|message|>{"port": "Cork"}<|call|>',
    "<|channel|>final<|message|>Rising.<|return|>",
]
IN_PARTS = [{"type": "thinking", "text": "Red light."}, {"type": "text", "text": "Left."}]


@pytest.mark.parametrize(
    ("name", "row", "expected"),
    [
        ("qwen3", WITH_A_CALL, [CALLED, RISING]),
        ("qwen3", AFTER_WORDS, [f"Let me see.\n{CALLED}", RISING]),
        ("gptoss", WITH_A_CALL, HARMONY),
        ("gptoss", AFTER_WORDS, HARMONY),
        ("glm4moe", TWO_TURNS, ["\n<think></think>\nLeft.<|user|>", "\n<think></think>\nRight.<|user|>"]),
        ("qwen3", {"messages": [user("?"), assistant(IN_PARTS)]}, ["<think>\nRed light.\n</think>\n\nLeft.<|im_end|>"]),
    ],
)
def test_these_tokens_are_learned(name, row, expected):
    assert learned(encode([row], words(name))[0]) == expected


@pytest.mark.parametrize("name", ["qwen2_5", "llama3_1", "qwen3_coder", "deepseekv3"])
def test_arguments_as_a_string_and_as_an_object_give_one_sample(name):
    as_string = WITH_A_CALL | {
        "messages": [user("How high?"), call(arguments='{"port":"Cork"}'), RESULT, assistant("Rising.")]
    }
    [first, second], _ = encode([as_string, WITH_A_CALL], words(name))
    assert first == second and "Cork" in learned([first])[0] and '\\"' not in first


@pytest.mark.parametrize("name", ["gptoss", "gemma4_v10", "qwen3"])
def test_reasoning_in_tags_and_in_a_field_give_one_sample(name):
    answers = [assistant("<think>\nRed.\n</think>\n\nLeft."), assistant("Left.", reasoning_content="Red.")]
    [first, second], _ = encode([{"messages": [user("?"), answer]} for answer in answers], words(name))
    assert first == second


def test_a_row_sets_its_templates_options():
    [sample], _ = encode([TWO_TURNS | {"chat_template_kwargs": {"reasoning_effort": "high"}}], words("gptoss"))
    assert "Reasoning: high" in sample and "Current date: 2031-02-03" in sample


@pytest.mark.parametrize(
    ("name", "rows", "part"),
    [
        (
            "gptoss",
            [{"messages": [user("?"), assistant("", tool_calls=call()["tool_calls"] * 2)]}] * 2,
            "parallel tool calls",
        ),
        ("smollm2", [WITH_A_CALL, TWO_TURNS, AFTER_WORDS], "tool calls"),
        (
            "deepseek_r1_distill",
            [THINKING, {"messages": [user("?"), assistant("<think>Red.</think>Left.")]}],
            "reasoning",
        ),
    ],
)
def test_a_template_that_drops_a_part_of_an_answer_is_refused_with_the_count(name, rows, part):
    with pytest.raises(InvalidData, match=f"line 1: the chat template drops the {part} of 2 rows"):
        encode(rows, words(name))
