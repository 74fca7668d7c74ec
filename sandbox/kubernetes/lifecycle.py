"""Bringing a sandbox up, sharing it between users, and taking it down."""

import fcntl
import json
import os
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sandbox import buckets

from . import cgroups, chart, containerd, control, images, keeper, tools
from .layout import CACHE, KUBERNETES_VERSION, REPOSITORY, S3_ENDPOINT, State
from .system import SandboxError, last_lines, locked, module_command, run, spawn, step, wait_until

PRIVATE_TO_NODES = ("/run", "/var/lib", "/var/log")


@contextmanager
def running(state: State) -> Iterator[dict[str, str]]:
    """A sandbox that runs this checkout's code; yields its images by role.

    One that had to be started ends with its last user, however that user ends, unless somebody calls `keep`.
    """
    _check_machine(state)
    state.root.mkdir(parents=True, exist_ok=True)
    with state.users_lock.open("a") as users:
        fcntl.flock(users, fcntl.LOCK_SH)
        try:
            with locked(state.setup_lock):
                names = _bring_up(state)
            yield names
        finally:
            if state.temporary.exists():
                with suppress(BlockingIOError):  # others still use it
                    fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    down(state)


def keep(state: State) -> None:
    state.temporary.unlink(missing_ok=True)


def is_alive(state: State) -> bool:
    """Whether the keeper or the supervisor exists: they share a lock."""
    try:
        with state.alive_lock.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def down(state: State) -> None:
    """Stopping is the same as crashing, so there is one way of cleaning up and it is in daily use."""

    def ended() -> bool:
        if pid := control.supervisor_pid(state):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not is_alive(state)

    if state.run.exists():
        with locked(state.setup_lock):
            wait_until(ended, "the sandbox to end")
            keeper.sweep(state)


def _check_machine(state: State) -> None:
    if reason := tools.why_unsupported():
        raise SandboxError(reason)
    for path in (state.root, REPOSITORY, CACHE, Path(sys.base_prefix)):
        for folder in PRIVATE_TO_NODES:
            if path.is_relative_to(folder):
                raise SandboxError(f"each node has its own {folder} and would not see {path}: move that elsewhere")


def _bring_up(state: State) -> dict[str, str]:
    tools.install_all()
    names = images.build_all()
    if is_alive(state):
        _refresh(state, names)
    else:
        _start(state, names)
    chart.install(state, names)
    return names


def _refresh(state: State, names: dict[str, str]) -> None:
    if (version := (state.run / "version").read_text()) != KUBERNETES_VERSION:
        raise SandboxError(f"the sandbox runs Kubernetes {version}, not {KUBERNETES_VERSION}: run `make down` first")
    with step("Loading the images into the running sandbox"):
        load_images(state, names)


def load_images(state: State, names: dict[str, str]) -> None:
    _record_images(state, names)
    control.ask(state, "load-images")


def _record_images(state: State, names: dict[str, str]) -> None:
    draft = state.images.with_suffix(".draft")
    draft.write_text(json.dumps(names))
    draft.rename(state.images)


def _start(state: State, names: dict[str, str]) -> None:
    template = containerd.template(names.values())
    with step(f"Starting Kubernetes {KUBERNETES_VERSION} with three nodes"):
        keeper.sweep(state)
        state.logs.mkdir(exist_ok=True)
        for old in state.logs.iterdir():
            old.unlink()
        state.run.mkdir()
        state.temporary.touch()
        (state.run / "version").write_text(KUBERNETES_VERSION)
        _record_images(state, names)
        log = state.logs / "supervisor.log"
        with state.alive_lock.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            process = spawn(
                [*cgroups.launcher(), *module_command("keeper", state.root, str(lock.fileno()), template)],
                log,
                cwd=REPOSITORY,
                env=tools.environment(),
                pass_fds=(lock.fileno(),),
                start_new_session=True,
            )

        def started() -> int | None:
            if process.poll() is not None:
                raise SandboxError(f"the sandbox did not start (logs: {state.logs}):\n{last_lines(log.read_text())}")
            return control.supervisor_pid(state)

        try:
            pid = wait_until(started, f"the sandbox to start (logs: {state.logs})", timeout=600)
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # the supervisor takes no commands yet
            raise
        state.volumes.symlink_to(f"/proc/{pid}/root{state.volume_mounts}")
        _write_env(state)
        _offer_bucket(state)


def _offer_bucket(state: State) -> None:
    """The Secret that the examples name, and the same for this machine."""
    keys = (f"--from-literal={name}={value}" for name, value in buckets.credentials(S3_ENDPOINT).items())
    options = (f"--kubeconfig={state.kubeconfig}", f"--cache-dir={state.run / 'kubectl'}")
    run("kubectl", *options, "create", "secret", "generic", "bucket-keys", *keys, env=tools.environment())
    # Apart from `env`, so that entering the sandbox leaves the user's own keys alone.
    server = json.loads(state.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
    variables = buckets.credentials(server.replace("https:", "http:"))
    (state.root / "bucket-env").write_text("".join(f"export {name}={value}\n" for name, value in variables.items()))


def _write_env(state: State) -> None:
    folders = os.pathsep.join(map(str, (Path(sys.executable).parent, tools.KUBERNETES / "bin", tools.HELM / "bin")))
    state.env.write_text(
        f"export KUBECONFIG={shlex.quote(str(state.kubeconfig))}\n"
        f'export PATH={shlex.quote(folders)}:"$PATH"\n'
        f"export SANDBOX_DIR={shlex.quote(str(state.root))}\n"
        f"export SANDBOX_KUBERNETES_VERSION={shlex.quote(KUBERNETES_VERSION)}\n"
    )
