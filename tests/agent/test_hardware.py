"""Real agents with real torch, and the stand-in for NVML: the preflight, the GPU monitor and the flight recorder."""

import os
import signal

import pytest

from oarlock.decisions.attempts.collectives import find_stuck
from oarlock_agent import nvml as real_nvml
from oarlock_agent.protocol import Action, Fault, Order, Outcome, sequence_of
from sandbox.agents import free_port
from tests import nvml

FIRST = sequence_of(0, Action.PROBE)
SLEEPS = "import time; time.sleep(3600)"
ONE_NEVER_JOINS = """
import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
for number in range(1, 100):
    if (dist.get_rank(), number) == (1, 4):
        time.sleep(3600)
    if number == 4:
        work = dist.all_reduce(torch.ones(3), async_op=True)
        print("joined", flush=True)
        work.wait()
    dist.all_reduce(torch.ones(3))
"""
TELLS_OF_TORCH = """
import sys
sys.addaudithook(lambda event, about: event == "import" and about[0] == "torch.nn" and print("importing torch"))
"""
MISCOUNTS = """
import torch
torch.mm = lambda left, right: (left @ right).index_put((torch.tensor(5), torch.tensor(7)), torch.tensor(300.0))
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return nvml.build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def gpus(tmp_path):
    return tmp_path / "gpus"


@pytest.fixture
def with_gpu(start, library, gpus):
    return lambda **more: start(OARLOCK_GPUS=1, LD_LIBRARY_PATH=library.parent, NVML_STAND_IN=gpus, **more)


def ask(agent, links, name="pod", sequence=FIRST, gpus=0, ignored=()):
    request = {"pod": name, "gpus": gpus, "full": False, "ignored": list(ignored), "links": links}
    agent.write_order(Order("job", sequence, 0, Action.PROBE, probe=request).to_json())


def link(partner="", agent_port=0, side=0, master_port=0):
    addresses = dict.fromkeys(("address", "master_address"), "127.0.0.1")
    return {"partner": partner, "agent_port": agent_port, "side": side, "master_port": master_port, **addresses}


def answer(agent, sequence=FIRST):
    return agent.wait(lambda report: report.probe and report.probe.done and report.probe.sequence == sequence).probe


def ask_both(a, b, sequence=FIRST, **options):
    port = free_port()
    ask(a, [link("b", b.port, 0, port)], "a", sequence, **options)
    ask(b, [link("a", a.port, 1, port)], "b", sequence, **options)
    return answer(a, sequence), answer(b, sequence)


def test_two_pods_test_their_link_round_after_round_and_then_train(start):
    a, b = start(OARLOCK_PREFLIGHT="Quick"), start(OARLOCK_PREFLIGHT="Quick", preload=["numpy"])
    for sequence in (FIRST, FIRST + 1):
        for probe, partner in zip(ask_both(a, b, sequence), "ba", strict=True):
            (result,) = probe.links
            assert (probe.findings, result.partner, result.error, result.transport) == ([], partner, None, "gloo")
            assert result.seconds > 0 and probe.teraflops > 0

    for agent, standbys in ((a, 0), (b, 1)):
        assert agent.run("print('trained')").ended().outcome is Outcome.FINISHED
        assert len(agent.descendants()) == standbys


def with_standby(start, folder, **modules):
    """Its standby calls `libraries.load`, after the import of torch."""
    for name, text in {"libraries": f"def load(): {SLEEPS}", **modules}.items():
        (folder / f"{name}.py").write_text(text)
    imports = '{"workers": 1, "call": ["libraries", "load", {}]}'
    return start(OARLOCK_PREFLIGHT="Quick", OARLOCK_STANDBY=imports, PYTHONPATH=folder)


def test_it_shares_the_standbys_import_of_torch_and_waits_for_no_other(start, tmp_path):
    agent = with_standby(start, tmp_path, sitecustomize=TELLS_OF_TORCH)
    ask(agent, [link()])

    assert answer(agent).teraflops > 0
    assert (agent.log.count("importing torch"), agent.report().warming) == (1, True)


@pytest.mark.parametrize(
    ("torch", "why"),
    [
        ("raise OSError('no libcudart')", "torch cannot be imported: no libcudart"),
        ("import os; os.abort()", "its process has died; see the pod's log"),
    ],
)
def test_a_torch_that_breaks_the_standby_skips_it(start, tmp_path, torch, why):
    agent = with_standby(start, tmp_path, torch=torch)
    ask(agent, [link()])

    assert answer(agent).skipped == why


def test_one_that_is_called_off_before_torch_is_imported_never_runs(start, tmp_path):
    gate = "import os, time\nwhile not os.path.exists('open'): time.sleep(0.01)"
    loaded = f"def load(): print('loading'); {SLEEPS}"
    agent = with_standby(start, tmp_path, torch=gate, libraries=loaded)
    ask(agent, [link()])
    agent.wait(lambda report: report.probe)
    agent.run("print('trained')").ended()

    (agent.folder / "app/open").touch()

    agent.wait_for_log("loading")
    agent.wait(lambda _: len(agent.descendants()) == 1)
    assert not (agent.folder / "state/probe.json").exists()


def test_a_partner_that_cannot_be_reached_is_a_dead_link(agent):
    ask(agent, [link("b", free_port())])

    assert answer(agent).links[0].error.startswith("it cannot be reached")


def test_a_wrong_product_is_found_and_its_partner_does_not_wait(start, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(MISCOUNTS)
    good, bad = ask_both(start(), start(PYTHONPATH=tmp_path))

    assert [one.fault for one in bad.findings] == [Fault.WRONG_PRODUCT]
    assert (good.findings, good.links[0].error) == ([], "it has given up")


def test_an_image_without_torch_skips_it_and_still_asks_nvml(with_gpu, gpus):
    nvml.show(gpus, count=0)
    agent = with_gpu(PATH=os.defpath)
    ask(agent, [link()], gpus=1)
    probe = answer(agent)

    assert (probe.skipped, [one.fault for one in probe.findings]) == ("the image has no torch", [Fault.MISSING_GPU])


LOOKS = {
    "healthy": ({"count": 2, "corrected": 9, "uncorrected": 1, "remapped": 1, "used_gib": 1}, None),
    "a cgroup reload": ({"no_access": 1}, (Fault.MISSING_GPU, "NVML: Unknown Error")),
    "one of two": ({"count": 1}, (Fault.MISSING_GPU, "the pod has 1 of its 2 GPUs")),
    "two slices of one": ({"count": 1, "mig": 1, "used_gib": 30}, None),
    "off the bus": ({"count": 2, "lost": 1}, (Fault.BROKEN_GPU, "GPU 0: GPU is lost")),
    "no spare rows": ({"count": 2, "remap_failed": 1}, (Fault.BROKEN_GPU, "could not be remapped")),
    "held": ({"count": 2, "used_gib": 30}, (Fault.HELD_MEMORY, "GPU 0 (GPU-0): another process holds 30.0 GiB")),
    "held, among GPUs of other pods": ({"count": 8, "used_gib": 30}, None),
}


@pytest.fixture
def in_this_process(library, gpus, monkeypatch):
    load = real_nvml.ctypes.CDLL
    monkeypatch.setenv("NVML_STAND_IN", str(gpus))
    monkeypatch.setattr(real_nvml.ctypes, "CDLL", lambda name: load(library.with_name(name)))


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize(("settings", "expected"), LOOKS.values(), ids=LOOKS)
def test_what_a_look_finds(gpus, settings, expected):
    nvml.show(gpus, **settings)
    found = real_nvml.look(2, is_idle=True)

    assert [one.fault for one in found] == ([expected[0]] if expected else [])
    assert all(one.message.endswith(expected[1]) for one in found)


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize(
    ("settings", "faults"),
    [
        *(({"xid": xid}, []) for xid in (13, 31, 43, 45, 63, 92, 109)),
        *(({"xid": xid}, [Fault.BROKEN_GPU]) for xid in (48, 64, 74, 79, 95, 119)),
        ({"xid": 94, "uncorrected": 1}, [Fault.CONTAINED_ERROR]),
        ({"uncorrected": 1}, [Fault.BROKEN_GPU]),
        ({"throttle": 0x4}, []),  # a power cap
        ({"throttle": 0x48}, [Fault.THROTTLED_GPU]),
    ],
)
def test_what_is_the_hardwares_fault(gpus, settings, faults):
    watched = real_nvml.Gpus()
    watched.listen()
    assert list(watched.damage()) == []

    nvml.show(gpus, **settings)
    assert [one.fault for one in (*watched.xids(), *watched.damage(), *watched.throttling())] == faults


def test_an_xid_is_reported_while_the_workers_run(with_gpu, gpus):
    agent = with_gpu().run(SLEEPS)
    agent.wait_for_log(nvml.LISTENING)
    nvml.show(gpus, xid=79)

    (finding,) = agent.wait(lambda report: report.findings).findings
    assert finding.message == "GPU 0 (GPU-0): Xid 79, the GPU has fallen off the bus"


def test_lost_gpus_are_known_by_the_time_that_a_failed_attempt_has_ended(with_gpu, gpus):
    agent = with_gpu()
    agent.wait_for_log(nvml.LISTENING)
    nvml.show(gpus, no_access=1)

    assert [one.fault for one in agent.run("raise RuntimeError('CUDA error')").ended().findings] == [Fault.MISSING_GPU]


@pytest.mark.parametrize(
    ("last_error", "is_an_echo"),
    [("Call to ibv_modify_qp failed with error No such device", False), ("Connection reset by peer", True)],
)
def test_a_system_error_of_nccl_is_the_pods_own_unless_it_is_about_a_peer(agent, last_error, is_an_echo):
    failure = agent.run(f"raise RuntimeError('NCCL error\\nncclSystemError: x\\nLast error:\\n{last_error}')").ended()

    assert failure.failure.secondary == is_an_echo


def test_only_the_main_thread_takes_signals(agent):
    script = "import glob; [print(line) for f in sorted(glob.glob('/proc/self/task/*/status')) for line in open(f)]"
    agent.run(script).ended()
    masks = [int(line.split()[-1], 16) for line in agent.log.splitlines() if "SigBlk" in line]

    assert sorted(bool(mask >> (signal.SIGTERM - 1) & 1) for mask in masks) == [False, True]


@pytest.mark.parametrize("python", ["this"], indirect=True)
@pytest.mark.parametrize("preload", [None, ["torch"]])
def test_the_flight_recorder_names_the_rank_that_never_joined(start, preload):
    agent = start(workers=2, preload=preload).run(ONE_NEVER_JOINS, command=["torchrun", "train.py"])
    agent.wait_for_log("joined")
    agent.order(Action.DUMP)
    stuck = find_stuck(agent.wait(lambda report: report.stacks).stacks)

    assert stuck.in_words() == "rank 0 waited in all_reduce number 4 of process group 0, which rank 1 never joined"


@pytest.mark.slow
def test_output_and_work_on_a_gpu_are_signs_of_life_but_a_gpu_that_spins_is_none(with_gpu, gpus, tmp_path):
    def wait_until_idle():
        return agent.wait(lambda report: report.attempt and report.idle_seconds > 1.2)

    def wait_for_a_sign_after(idle):
        agent.wait(lambda report: report.quiet_seconds - report.idle_seconds > idle.quiet_seconds)

    nvml.show(gpus, gpu_percent=100)
    os.mkfifo(words := tmp_path / "words")
    agent = with_gpu().run(f"print(open({str(words)!r}).read(), flush=True); {SLEEPS}")
    agent.wait_for_log(nvml.LISTENING)
    idle = wait_until_idle()
    words.write_text("still here")
    wait_for_a_sign_after(idle)

    idle = wait_until_idle()
    nvml.show(gpus, gpu_percent=100, memory_percent=30)
    wait_for_a_sign_after(idle)
