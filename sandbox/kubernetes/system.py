"""Running programs, waiting and locking, with errors that are fit to show to the user."""

import fcntl
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Command = Sequence[str | Path]

# Under this prefix a program's mounts and children end with it, however it ends.
CONTAINED = ("setpriv", "--pdeathsig=KILL", "unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")


class SandboxError(Exception):
    """A failure whose message says it all, so no traceback is shown."""


def run(*command: str | Path, **options: Any) -> str:
    """Run a program to its end and return its output."""
    words = [str(word) for word in command]
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    try:
        result = subprocess.run(words, capture_output=True, text=True, errors="replace", **options)
    except FileNotFoundError:
        raise SandboxError(f"{words[0]} is not installed") from None
    if result.returncode:
        raise SandboxError(f"`{shlex.join(words)}` failed:\n{last_lines(result.stdout + result.stderr)}")
    return str(result.stdout)


def spawn(command: Command, log: Path, **options: Any) -> subprocess.Popen[bytes]:
    options.setdefault("stdin", subprocess.DEVNULL)
    with log.open("ab") as output:
        return subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, **options)


def module_command(name: str, *arguments: str | Path) -> list[str]:
    return [sys.executable, "-m", f"{__package__}.{name}", *map(str, arguments)]


def last_lines(text: str, count: int = 30) -> str:
    return "\n".join(text.splitlines()[-count:])


def wait_until(condition: Callable[[], T | None], description: str, timeout: float = 180) -> T:
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise SandboxError(f"waited {timeout:.0f} s in vain for {description}")
        time.sleep(0.2)
    return value


@contextmanager
def locked(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def step(description: str) -> Iterator[None]:
    """Announce a piece of work, and keep showing signs of life while it lasts."""
    started = time.monotonic()
    finished = threading.Event()

    def remind() -> None:
        while not finished.wait(20):
            print(f"    {description}: {time.monotonic() - started:.0f} s so far", flush=True)

    print(f"==> {description}", flush=True)
    threading.Thread(target=remind, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
    print(f"    {description}: done in {time.monotonic() - started:.0f} s", flush=True)
