"""The agent above a real torchrun, started cold and from the standby."""

import json
import sys

import pytest

from oarlock_agent.protocol import Action, Outcome

TORCHRUN = ["torchrun", "train.py"]
ONE_RANK_FAILS = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 1:
    os._exit(42)
dist.barrier()
"""
CHATTERS = """
import os, time
rank = os.environ["RANK"]
open(f"ready-{rank}", "w").close()
while not (os.path.exists("ready-0") and os.path.exists("ready-1")):
    time.sleep(0.001)
for step in range(1, 301):
    print("step", step, "of rank", rank)
"""
BUSY_WHEN_A_SIBLING_DIES = """
import os, sys, time
if os.environ["RANK"] == "1":
    sys.stdout.write("".join(f"line {number}\\n" for number in range(100_000)))
    print("unfinished", end="")
    open("printed", "w").close()
    time.sleep(3600)
while not os.path.exists("printed"):
    time.sleep(0.001)
os._exit(3)
"""
DESCRIBES_ITSELF = """
import sys
warm = "torch" in sys.modules
import atexit, gc, json, os, torch
torch.manual_seed(0)
sys.stdout.reconfigure(errors="backslashreplace")
numbers = torch.randn(300, 300)
seen = {
    "sum": (numbers @ numbers).sum().item().hex(),
    "threads": torch.get_num_threads(),
    "collects": gc.isenabled(),
    "streams": [[it.seekable(), it.write_through, it.encoding, it.errors] for it in (sys.stdout, sys.stderr)],
    "argv": sys.argv,
    "name": __name__,
    "path": sys.path[0] == os.getcwd(),
    "rank": os.environ["LOCAL_RANK"],
}
atexit.register(lambda: open(f"seen-{seen['rank']}", "w").write(json.dumps([warm, seen])))
"""


def describe(agent, attempt=1, command=(*TORCHRUN, "--flag", "a b")):
    """Whether the last rank started warm, and what it saw."""
    assert agent.run(DESCRIBES_ITSELF, attempt, list(command)).ended(attempt).outcome is Outcome.FINISHED, agent.log
    return json.loads((agent.folder / f"app/seen-{agent.workers - 1}").read_text())


@pytest.mark.parametrize("preload", [None, ["torch"]], ids=["cold", "warm"])
def test_the_first_failing_rank_is_named_with_its_own_exit_code(start, preload):
    failure = start(preload=preload, workers=2).run(ONE_RANK_FAILS, command=TORCHRUN).ended().failure
    assert (failure.rank, failure.exit_code, failure.secondary) == (1, 42, False)


@pytest.mark.parametrize("preload", [None, ["torch"]], ids=["cold", "warm"])
def test_the_lines_of_a_pods_ranks_stay_whole_and_name_their_rank(start, preload):
    agent = start(preload=preload, workers=2)
    agent.run(CHATTERS, command=TORCHRUN).ended()

    for rank, label in enumerate(["", "[rank1]: "]):
        lines = [line for line in agent.log.splitlines() if line.endswith(f"of rank {rank}")]
        assert lines == [f"{label}step {step} of rank {rank}" for step in range(1, 301)]


def test_a_pattern_reads_a_labelled_line_as_the_script_wrote_it(start):
    agent = start(preload=["torch"], workers=2)
    script = "import os, time\nif os.environ['RANK'] == '1': print('120 it, loss 0.5')\ntime.sleep(3600)"
    for attempt, pattern in enumerate([r"(?P<step>\d+).*loss", r"^(?P<step>\d+)", r"rank1\]: (?P<step>\d+)"], start=1):
        agent.run(script, attempt, TORCHRUN, progress_pattern=pattern)
        report = agent.wait(lambda report, attempt=attempt: report.attempt == attempt and report.progress)
        assert report.progress.step == 120


def test_a_rank_that_is_killed_loses_none_of_its_output(start):
    agent = start(preload=["torch"], workers=2)
    assert agent.run(BUSY_WHEN_A_SIBLING_DIES, command=TORCHRUN).ended().failure.rank == 0

    log = (agent.folder / "log").read_text()
    assert log.count("[rank1]: line ") == 100_000 and "[rank1]: unfinished" in log


def test_output_that_the_command_redirects_is_left_as_it_is(start):
    agent = start(preload=["torch"], workers=2)
    script = "import os; os.write(1, b'data\\n'); os.write(2, b'a warning\\n')"
    agent.run(script, command=["sh", "-c", "torchrun train.py > result"]).ended()

    assert (agent.folder / "app/result").read_text() == "data\ndata\n"
    assert "[rank1]: a warning" in agent.log


def test_a_warm_start_is_like_a_cold_one(start):
    (cold, expected), (warm, seen) = (describe(start(preload=preload, workers=2)) for preload in (None, ["torch"]))
    assert (cold, warm, seen) == (False, True, expected)


def test_the_standby_outlives_attempts_and_passes_signals_on(start):
    agent = start(preload=["torch"], workers=2)
    script = "import os, time, torch; os.write(1, b'drew %r\\n' % torch.rand(2).tolist()); time.sleep(3600)"
    for attempt, action in enumerate([Action.KILL, Action.SAVE], start=1):
        agent.run(script, attempt, TORCHRUN).wait(lambda _, attempt=attempt: agent.log.count("drew ") == 2 * attempt)
        if action is Action.KILL:
            agent.order(Action.DUMP, attempt)
            assert all("train.py" in stack.top for stack in agent.wait(lambda report: report.stacks).stacks)
        agent.order(action, attempt)
        assert agent.ended(attempt).outcome is Outcome.STOPPED
        assert len(agent.descendants()) == 1

    draws = {line.partition("drew ")[2] for line in agent.log.splitlines() if "drew " in line}
    assert len(draws) == 4
    assert "a cold start" not in agent.log and "start cold" not in agent.log
    assert describe(agent, 3, ["torchrun", "-m", "train"])[0]


@pytest.mark.slow
@pytest.mark.ci
def test_in_doubt_a_start_is_cold(start):
    agent = start(preload=["torch"])

    assert describe(agent, 1, ["sh", "-c", "cd . && torchrun train.py"])[0]
    assert not describe(agent, 2, ["sh", "-c", "MKL_NUM_THREADS=1 torchrun train.py"])[0]
    assert "a cold start: MKL_NUM_THREADS has changed" in agent.log
    (agent.folder / "app/torch.py").write_text("print('my own torch')")
    agent.run("import torch", 3, TORCHRUN).ended(3)
    assert "my own torch" in agent.log
    (agent.folder / "app/torch.py").unlink()
    (standby,) = agent.descendants()
    standby.kill()
    assert not describe(agent, 4)[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "said"),
    [
        pytest.param("import threading; threading.Timer(3600, int).start()", "started a thread", marks=pytest.mark.ci),
        ("import torch; torch.cuda._initialized = True", "started CUDA"),
        ("raise OSError('no driver')", "OSError: no driver"),
        (None, "library is no installed library"),
    ],
)
def test_a_standby_that_is_unsafe_to_fork_gives_way(start, tmp_path, module, said):
    installed = tmp_path / "lib/python{}.{}/site-packages".format(*sys.version_info)
    installed.mkdir(parents=True)
    ((installed if module else tmp_path) / "library.py").write_text(module or "")
    agent = start(preload=["library"], PYTHONUSERBASE=tmp_path, PYTHONPATH=f"{installed}:{tmp_path}")

    assert not describe(agent)[0]
    assert said in agent.log
