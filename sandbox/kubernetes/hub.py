"""Runs programs of this checkout in the sandbox's own network, where the pods and the API server can be reached."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import control
from .layout import REPOSITORY, State


def command(state: State, *words: object) -> list[str]:
    return ["nsenter", f"--target={control.supervisor_pid(state)}", "--net", *map(str, words)]


@contextmanager
def running(state: State, log: Path, *words: object, **variables: object) -> Iterator[subprocess.Popen[bytes]]:
    roots = os.pathsep.join(str(REPOSITORY / folder) for folder in ("", "operator", "trainer_image"))
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env |= {"PYTHONPATH": roots} | {name: str(value) for name, value in variables.items()}
    with log.open("ab") as output:
        process = subprocess.Popen(command(state, *words), env=env, stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
