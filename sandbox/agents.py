"""A real agent as a plain process, with the test in the operator's place."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil
from pydantic import TypeAdapter

import oarlock_agent
from oarlock_agent.protocol import Action, Order, Report, State, sequence_of

_START = "import sys; sys.path.insert(0, sys.argv[1]); import oarlock_agent.__main__"
_DIRECTLY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition: Callable[[], Any], description: str, seconds: float = 180) -> Any:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {description}"
        time.sleep(0.02)
    return result


class Agent:
    def __init__(
        self, python: str | Path, folder: Path, preload: list[str] | None = None, workers: int = 1, **variables: object
    ) -> None:
        self.python, self.folder, self.port, self.workers = str(python), folder, free_port(), workers
        for name in ("state", "volume", "app"):
            (folder / name).mkdir(parents=True)
        self.volume = folder / "volume"
        env = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "HOME": folder,
            "GLOO_SOCKET_IFNAME": "lo",
            "OARLOCK_JOB_UID": "job",
            "OARLOCK_POD_UID": "uid",
            "OARLOCK_POD_NAME": "pod",
            "OARLOCK_POD_IP": "127.0.0.1",
            "OARLOCK_AGENT_PORT": self.port,
            "OARLOCK_ORDER_FILE": folder / "order",
            "OARLOCK_STATE_DIR": folder / "state",
            "OARLOCK_GRACE_SECONDS": 120,
            "OARLOCK_CHECKPOINT_DIR": self.volume,
            **({"OARLOCK_STANDBY": json.dumps({"modules": preload, "workers": workers})} if preload else {}),
            **variables,
        }
        with (folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [python, "-ISBc", _START, Path(oarlock_agent.__file__).parents[1]],
                env={name: str(value) for name, value in env.items()},
                cwd=folder / "app",
                stdout=log,
                stderr=log,
            )
        self.wait(lambda report: True)

    @property
    def log(self) -> str:
        with (self.folder / "log").open(errors="replace") as file:
            file.seek(max(0, (self.folder / "log").stat().st_size - 2**16))
            return file.read()

    def write_order(self, text: str | bytes) -> None:
        (self.folder / "draft").write_bytes(text if isinstance(text, bytes) else text.encode())
        (self.folder / "draft").replace(self.folder / "order")

    def order(self, action: Action, attempt: int = 1, job_uid: str = "job", **fields: Any) -> None:
        self.write_order(Order(job_uid, sequence_of(attempt, action), attempt, action, **fields).to_json())

    def run(self, script: str, attempt: int = 1, command: list[str] | None = None, **fields: Any) -> Self:
        """Saves the script as train.py. The command is by default this agent's Python on it."""
        (self.folder / "app/train.py").write_text(script)
        env = {"RANK": 0, "OARLOCK_ATTEMPT": attempt, "PET_NPROC_PER_NODE": self.workers}
        env |= {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": free_port(), "PET_RDZV_ID": attempt}
        env = {name: str(value) for name, value in env.items()}
        self.order(Action.RUN, attempt, command=command or [self.python, "train.py"], env=env, **fields)
        return self

    def report(self) -> Report | None:
        with suppress(OSError), _DIRECTLY.open(f"http://127.0.0.1:{self.port}/report", timeout=60) as response:
            return TypeAdapter(Report).validate_json(response.read())
        assert self.process.poll() is None, f"the agent has ended:\n{self.log}"
        return None

    def wait(self, condition: Callable[[Report], object]) -> Any:
        try:
            return wait_for(lambda: (report := self.report()) and condition(report) and report, "a report")
        except AssertionError as error:
            raise AssertionError(f"{error}; the last was {self.report()}\n{self.log}") from None

    def ended(self, attempt: int = 1) -> Any:
        return self.wait(lambda report: report.attempt == attempt and report.state is State.IDLE)

    def wait_for_log(self, text: str) -> None:
        self.wait(lambda _: text in self.log)

    def descendants(self) -> Any:
        return psutil.Process(self.process.pid).children(recursive=True)

    def close(self) -> None:
        with suppress(psutil.Error):
            for process in self.descendants():
                with suppress(psutil.Error):
                    process.kill()
        self.process.kill()
        self.process.wait()
