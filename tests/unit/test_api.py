"""Checks of a spec that the API server cannot make."""

import random

import pytest

from oarlock.api.launchers import launcher_problem
from oarlock.api.problems import find_problem
from oarlock.api.quantity import format_bytes, parse_bytes
from tests.unit.builders import job

REFUSED = [
    ("torchrun --standalone train.py", "torchrun train.py"),
    ("torchrun --nnodes 1 --nproc_per_node 8 train.py --lr 3", "torchrun --nproc_per_node 8 train.py --lr 3"),
    ("torchrun --rdzv_endpoint=localhost:0 -m pkg.train", "torchrun -m pkg.train"),
    ("python3 -m torch.distributed.run --master-port 1234 train.py", "torchrun train.py"),
    ("/opt/venv/bin/torchrun --node-rank=0 train.py", "torchrun train.py"),
    ("env A=1 accelerate launch --multi_gpu train.py --nnodes 2", "torchrun train.py --nnodes 2"),
    ("accelerate launch --machine_rank 0 train.py", "torchrun train.py"),
    ("deepspeed --num_gpus 8 train.py", "torchrun train.py"),
]
ALLOWED = [
    "torchrun train.py --standalone",
    "torchrun --nproc-per-node 4 train.py",
    "torchrun --nnodes $(PET_NNODES) train.py",
    "accelerate launch --machine_rank $(PET_NODE_RANK) train.py",
    "deepspeed --node_rank=$RANK train.py",
    "python3 train.py --deepspeed config.json",
    "echo torchrun --standalone",
]


def in_a_shell(line):
    return ["bash", "-euc", f"cd /app\npip list | grep torch && exec {line}"]


@pytest.mark.parametrize("written", [str.split, in_a_shell])
@pytest.mark.parametrize(("line", "instead"), REFUSED)
def test_a_command_that_undoes_the_set_up_is_refused_with_the_line_to_write(written, line, instead):
    assert launcher_problem(written(line), nodes=2).partition("Write: ")[2].partition(" (or")[0] == instead


@pytest.mark.parametrize("written", [str.split, in_a_shell])
@pytest.mark.parametrize("line", ALLOWED)
def test_other_commands_pass(written, line):
    assert launcher_problem(written(line), nodes=2) is None


def test_one_node_needs_no_rank_flag():
    assert launcher_problem(["accelerate", "launch", "train.py"], nodes=1) is None


def test_any_command_gets_a_verdict():
    words = ["torchrun", "sh", "-c", "python", "-m", "accelerate", "launch", "deepspeed", "--nnodes", "'", '"', "", "="]
    generator = random.Random(0)
    commands = [generator.choices(words, k=generator.randint(1, 5)) for _ in range(3000)]
    verdicts = [launcher_problem(form, 2) for words in commands for form in (words, ["sh", "-c", " ".join(words)])]
    assert {verdict and "Write: torchrun" in verdict for verdict in verdicts} == {None, True}


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"recovery": {"progressPattern": "(?P<step>["}}, "progressPattern is not a regular expression"),
        ({"podTemplate": {"spec": {"restartPolicy": "Always"}}}, "restartPolicy must be Never"),
        ({"podTemplate": {"spec": {"containers": [{"image": "x"}]}}}, "each with a name"),
        ({"podTemplate": {"spec": {"containers": [{"name": "trainer", "args": []}]}}}, "spec.args"),
        ({"podTemplate": {"metadata": {"annotations": {"a": "x" * 200_000}}}}, "may have 196608"),
    ],
)
def test_a_problem_names_its_field(spec, named):
    assert named in find_problem(job(**spec).spec)


@pytest.mark.parametrize(
    ("text", "size"), [("1Gi", 2**30), ("1.5Ki", 1536), ("2G", 2 * 10**9), ("1e3", 1000), ("1500m", 2), ("1E", 10**18)]
)
def test_quantities_read_as_kubernetes_reads_them(text, size):
    assert parse_bytes(text) == size
    assert parse_bytes(format_bytes(size)) == size
