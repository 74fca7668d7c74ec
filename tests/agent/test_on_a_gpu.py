"""Real agents with the real NVML, CUDA and NCCL. Nothing else may use the GPU meanwhile."""

import json
import os
import re

import pytest
import torch

from oarlock.decisions.recovery import memory
from oarlock_agent.protocol import Fault, Outcome
from sandbox import harness
from tests.agent.test_hardware import FIRST, answer, ask, ask_both, link

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.parametrize("python", ["this"], indirect=True),
]

WORKS_THEN_WAITS = """
import os, time, torch, torch.distributed as dist
rank = int(os.environ["RANK"])
os.environ["NCCL_HOSTID"] = f"host-{rank}"
dist.init_process_group("nccl")
values = torch.ones(2**28, device="cuda:0")
dist.all_reduce(values[:1])
while not os.path.exists("hang"):
    values.mul_(1).sum().item()
if rank == 0:
    dist.all_reduce(values[:1])
    torch.cuda.synchronize()
time.sleep(3600)
"""


@pytest.fixture
def with_gpu(start):
    inherited = {name: value for name, value in os.environ.items() if name.startswith(("CUDA", "LD_", "PYTHONPATH"))}
    return lambda **more: start(OARLOCK_GPUS=1, NCCL_SOCKET_IFNAME="lo", **inherited, **more)


def test_two_healthy_pods_pass_the_preflight(with_gpu):
    for probe in ask_both(with_gpu(NCCL_HOSTID="a"), with_gpu(NCCL_HOSTID="b"), gpus=1, ignored=[Fault.HELD_MEMORY]):
        (result,) = probe.links
        assert (probe.findings, result.error, result.transport) == ([], None, "Socket")
        assert probe.device == torch.cuda.get_device_name() and probe.teraflops > 1


@pytest.mark.skipif(torch.cuda.device_count() > 1, reason="a pod that sees other GPUs cannot tell its own")
def test_the_preflight_finds_memory_that_another_process_holds(with_gpu):
    agent = with_gpu()
    ask(agent, [link()], gpus=1)
    assert answer(agent).findings == []

    holds = "import time, torch; x = torch.ones(2**31, device='cuda'); print('held', flush=True); time.sleep(3600)"
    with_gpu().run(holds).wait_for_log("held")
    ask(agent, [link()], sequence=FIRST + 1, gpus=1)
    assert [one.fault for one in answer(agent, FIRST + 1).findings] == [Fault.HELD_MEMORY]


def test_a_full_gpu_and_a_kernels_assertion_are_not_blamed_on_the_hardware(with_gpu):
    agent = with_gpu(preload=["torch"])
    full = agent.run("import torch; torch.empty(2**40, device='cuda')").ended()
    assert (full.failure.reason, full.findings) == ("GPUOutOfMemory", [])
    missing = [name for name, pattern in memory._FIGURES.items() if not re.search(pattern, full.failure.message)]
    assert missing in ([], ["own"]), full.failure.message

    wrong = agent.run("import torch; x = torch.ones(3, device='cuda'); x[(9 * x).long()].sum().item()", 2).ended(2)
    assert (wrong.failure.reason, wrong.failure.secondary, wrong.findings) == ("WorkerCrashed", False, [])
    assert "device-side assert" in wrong.failure.message


def test_work_is_a_sign_of_life_and_a_wait_in_a_collective_is_none(with_gpu):
    agent = with_gpu(workers=2, preload=["torch"]).run(WORKS_THEN_WAITS, command=["torchrun", "train.py"])
    agent.wait(lambda report: report.attempt and report.quiet_seconds > 20 and report.idle_seconds < 1)
    (agent.folder / "app/hang").touch()

    assert agent.wait(lambda report: report.idle_seconds > 4).outcome is None


def test_the_trainer_forks_from_the_standby_attempt_after_attempt(with_gpu):
    imports = {"workers": 1, "call": ["oarlock_trainer.warm", "preload", {"gpus_per_node": 1, "lora": True}]}
    agent = with_gpu(OARLOCK_STANDBY=json.dumps(imports))
    agent.wait(lambda report: not report.warming)
    for attempt in (1, 2):
        job = harness.job(top={"gpusPerNode": 1}, steps=4 * attempt)
        agent.run("", attempt, ["torchrun", "-m", "oarlock_trainer"], job_file=job)
        report = agent.ended(attempt)
        assert (report.outcome, report.progress.step, report.events) == (Outcome.FINISHED, 4 * attempt, []), agent.log
    assert "cold" not in agent.log
