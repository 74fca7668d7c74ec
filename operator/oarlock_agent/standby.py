"""A process that has done the job's imports, which are most of a start, and forks torchrun and the workers.

It runs as a script, in the job's own Python, and imports nothing of ours: the image may hold another version of us.
It answers each connection with a fork, which takes one request and sends a line with the new process's id, or with the
reason why it had better start cold, and later a line with its exit code. `warm_start.py` is the other end.
"""

from __future__ import annotations

import sys

if __name__ == "__main__" and not getattr(sys.flags, "safe_path", False):
    del sys.path[0]  # our own folder, whose modules would hide the user's

import array
import contextlib
import gc
import importlib
import importlib.util
import io
import json
import os
import re
import runpy
import signal
import site
import socket
import threading
import time
import traceback
from typing import Any

# What the agent, a shell and torchrun set for each attempt or rank. No library that we know reads these on import.
_MAY_DIFFER = re.compile(
    r"(OARLOCK|PET|MASTER|TORCHELASTIC|GROUP|ROLE|LOCAL)_\w+|RANK|WORLD_SIZE|PYTHON_EXEC|TORCH_NCCL_ASYNC_ERROR_HANDLING"
    r"|TORCHRUN_\w+|_|(OLD)?PWD|SHLVL|LC_CTYPE"
)
_STREAMS = 3


def _preload(imports: dict[str, Any]) -> None:
    if imports.get("call"):
        module, function, arguments = imports["call"]
        getattr(importlib.import_module(module), function)(**arguments)
    libraries = (*site.getsitepackages(), site.getusersitepackages())
    libraries += tuple(filter(None, [os.environ.get("OARLOCK_PACKAGES_DIR")]))
    for name in ("torch.distributed.run", *imports.get("modules", ())):
        found = importlib.util.find_spec(name.partition(".")[0])
        if found is not None and found.has_location and not str(found.origin).startswith(libraries):
            raise ImportError(f"{name} is no installed library: it may read its rank on import, or change")
        importlib.import_module(name)


def _fork_side_process(listener: socket.socket, stdin: int, code: str, arguments: list[str]) -> None:
    """It shares the import of torch, and waits for no other. It forks twice, so that the agent adopts it."""
    with contextlib.suppress(Exception):  # Each process says for itself what is wrong.
        importlib.import_module("torch")
    middle = os.fork()
    if middle:
        os.close(stdin)
        os.waitpid(middle, 0)
        return
    try:
        if os.fork() == 0:
            listener.close()
            os.setsid()
            os.dup2(stdin, 0)
            os.write(0, b"%d" % os.getpid())
            sys.argv, sys.path = ["-c", *arguments], ["", *sys.path]
            exec(code, {})
    except BrokenPipeError:
        pass  # The agent no longer wants it.
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _why_unsafe_to_fork() -> str | None:
    descriptors = [os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")]
    if sys.modules["torch"].cuda.is_initialized() or "/dev/nvidia-uvm" in descriptors:
        return "an import has started CUDA"
    return "an import has started a thread" if threading.active_count() > 1 else None


def _reopened(old: io.TextIOWrapper) -> io.TextIOWrapper:
    """A stream remembers whether its first file could seek, and `reconfigure` fails if a pipe has taken that place."""
    file = open(old.fileno(), "wb", buffering=0 if old.write_through else -1, closefd=False)  # noqa: SIM115
    return io.TextIOWrapper(file, old.encoding, old.errors, None, old.line_buffering, old.write_through)


class Request:
    def __init__(self, link: socket.socket) -> None:
        link.sendall(b"\n")
        streams = array.array("i")
        _, ancillary, _, _ = link.recvmsg(1, socket.CMSG_LEN(_STREAMS * streams.itemsize))
        streams.frombytes(ancillary[0][2])
        content = json.loads(link.makefile("rb").readline())
        self.streams: list[int] = list(streams)
        self.env: dict[str, str] = content["env"]
        self.cwd: str = content["cwd"]
        self.python: str = content["python"]
        self.words: list[str] = content["arguments"][1:] if content["arguments"][:1] == ["-u"] else content["arguments"]
        self.is_module = self.words[:1] == ["-m"]

    @property
    def first_on_path(self) -> str | None:
        if getattr(sys.flags, "safe_path", False):
            return None
        return self.cwd if self.is_module else os.path.dirname(os.path.realpath(os.path.join(self.cwd, self.words[0])))

    def doubt(self, born_with: dict[str, str]) -> str | None:
        """Why a fork might not do just what a new interpreter would."""
        if os.path.dirname(self.python) != os.path.dirname(sys.executable) or not os.path.samefile(
            self.python, sys.executable
        ):
            return f"it runs {self.python}, not {sys.executable}"
        if not self.is_module and not os.path.isfile(os.path.join(self.cwd, "".join(self.words[:1]))):
            return "it runs no plain script or module"
        for name in sorted({*self.env, *born_with}):
            if self.env.get(name) not in (born_with.get(name), os.environ.get(name)) and not _MAY_DIFFER.fullmatch(
                name
            ):
                return f"{name} has changed since the imports"
        if self.first_on_path not in (None, *sys.path, os.path.dirname(sys.executable)):
            for name in {name.partition(".")[0] for name in sys.modules} - {"__main__"}:
                if any(os.path.exists(f"{self.first_on_path}/{name}{end}") for end in (".py", "/__init__.py")):
                    return f"the script's own {name} hides the one that was imported"
        return None

    def move_in(self, born_with: dict[str, str]) -> None:
        os.setsid()
        for number, stream in enumerate(self.streams):
            os.dup2(stream, number)
            os.close(stream)
        for name in ("stdout", "stderr"):
            reopened = _reopened(getattr(sys, f"__{name}__"))
            if getattr(sys, name) is getattr(sys, f"__{name}__"):  # An import may have put its own in front.
                setattr(sys, name, reopened)
            setattr(sys, f"__{name}__", reopened)
        os.chdir(self.cwd)
        set_by_imports = {name: value for name, value in os.environ.items() if born_with.get(name) != value}
        os.environ.clear()
        os.environ.update({**self.env, **set_by_imports})
        sys.path[:0] = filter(None, [self.first_on_path])
        importlib.invalidate_caches()
        # Unseeded generators differ between processes. Python reseeds only its own after a fork.
        sys.modules["torch"].default_generator.seed()
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()
        sys.modules["sitecustomize"].watch(os.environ["OARLOCK_RUN_DIR"], os.environ["OARLOCK_WATCHER"].split(":")[0])

    def run(self) -> None:
        if self.is_module:
            sys.argv = ["-m", *self.words[2:]]
            runpy.run_module(self.words[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv = self.words
            runpy.run_path(self.words[0], run_name="__main__")


def _attend(link: socket.socket, born_with: dict[str, str]) -> Request:
    """Returns only in the new process. This one stays as its parent, to pass its exit code on."""
    with contextlib.suppress(OSError, ValueError, LookupError):
        request = Request(link)
        doubt = request.doubt(born_with)
        pid = None if doubt else os.fork()
        if pid == 0:
            link.close()
            request.move_in(born_with)
            return request
        for stream in request.streams:
            os.close(stream)
        link.sendall(json.dumps({"pid": pid, "doubt": doubt}).encode() + b"\n")
        if pid is not None:
            status = os.waitpid(pid, 0)[1]
            link.sendall(b"%d\n" % (-os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)))
    os._exit(0)


def _serve(listener: socket.socket, imports: dict[str, Any], mark: str, side: list[Any] | None) -> Request:
    born_with, started = dict(os.environ), time.monotonic()
    gc.disable()  # imports leave little garbage, and looking for it takes a fifth of their time
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # so that asking for GPUs does not start CUDA
    if side:
        _fork_side_process(listener, *side)
    try:
        _preload(imports)
        problem = _why_unsafe_to_fork()
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
    if problem:
        print(f"[oarlock] no warm standby, so attempts start cold: {problem}", file=sys.stderr, flush=True)
        os._exit(1)  # a plain exit would wait for threads
    print(f"[oarlock] the standby is warm after {time.monotonic() - started:.1f} s", file=sys.stderr, flush=True)
    gc.freeze()  # or else a collection in each fork would write to, and so copy, every page
    gc.enable()
    with contextlib.suppress(OSError):
        open(mark, "w").close()
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        link, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            signal.signal(signal.SIGCHLD, on_child)
            return _attend(link, born_with)
        link.close()


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])), json.loads(sys.argv[2]), sys.argv[3], json.loads(sys.argv[4])).run()
