"""However a sandbox ends, nothing of it stays on the machine. Each case starts a sandbox of its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from sandbox.kubernetes import cgroups, control, lifecycle
from sandbox.kubernetes.layout import NODES, REPOSITORY, State
from sandbox.kubernetes.system import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def state(capable_machine, tmp_path):
    # Longer than a socket's path may be, and with a space, as checkouts can have.
    state = State(tmp_path / ("a long name" * 10))
    yield state
    lifecycle.down(state)


class Footprint:
    """What a sandbox holds at this moment."""

    def __init__(self, state):
        self.state = state
        marks = {"sandbox.kubernetes.keeper", str(state.root)}
        (self.keeper,) = [p for p in psutil.process_iter(["cmdline"]) if marks <= set(p.info["cmdline"] or [])]
        self.processes = [self.keeper, *self.keeper.children(recursive=True)]
        self.cgroups = [Path(hierarchy.group) for hierarchy in cgroups.recorded(state)]
        assert self.cgroups
        assert all((group / node).is_dir() for group in self.cgroups for node in NODES)

    def living(self):
        return [
            process
            for process in psutil.process_iter(["status"])
            if process in self.processes and process.info["status"] != psutil.STATUS_ZOMBIE
        ]

    def assert_gone(self):
        """Namespaces last only while a process or a mount holds them, so these checks cover them too."""
        wait_until(lambda: not self.living(), "the sandbox's processes to end", timeout=60)
        assert [group for group in self.cgroups if group.exists()] == []
        mounts = Path("/proc/self/mountinfo").read_text()
        assert str(self.state.root.parent) not in mounts
        assert not any(f"/netns/{node} " in mounts for node in NODES)


def command(state, verb):
    environment = os.environ | {"SANDBOX_DIR": str(state.root)}
    return subprocess.Popen([sys.executable, "-m", "sandbox", verb], cwd=REPOSITORY, env=environment)


@pytest.mark.parametrize("victim", [pytest.param("supervisor", marks=pytest.mark.ci), "keeper", "both"])
def test_kill_9_leaves_nothing(state, victim):
    assert command(state, "up").wait() == 0
    footprint = Footprint(state)
    assert sum(process.name() == "kubelet" for process in footprint.living()) == 3
    assert any(process.name() == "pause" for process in footprint.living())
    supervisor = psutil.Process(control.supervisor_pid(state))

    if victim == "both":
        footprint.keeper.suspend()
        supervisor.kill()
        footprint.keeper.kill()
        assert command(state, "down").wait() == 0
    else:
        {"supervisor": supervisor, "keeper": footprint.keeper}[victim].kill()

    footprint.assert_gone()
    assert victim == "keeper" or not state.run.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill-9"])
def test_an_interrupted_start_leaves_nothing(state, number):
    up = command(state, "up")
    wait_until(lambda: all((state.logs / f"{node}-kubelet.log").exists() for node in NODES), "kubelets", timeout=600)
    footprint = Footprint(state)
    up.send_signal(number)
    assert up.wait() != 0
    footprint.assert_gone()
    assert not state.run.exists()
