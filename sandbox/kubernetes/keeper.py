"""The one process outside the sandbox's namespaces. It starts the supervisor, and sweeps up however that ends.

The kernel removes processes, mounts and networks together with the namespaces. Cgroups and files are left to sweep.
If the keeper is killed, the supervisor removes the cgroups; if both are, the next `up` or `down` does.
"""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

from . import cgroups
from .layout import State
from .system import module_command

NAMESPACES = ("--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "--propagation=slave")


def sweep(state: State) -> None:
    cgroups.remove(state)
    for file in (state.volumes, state.kubeconfig, state.env):
        file.unlink(missing_ok=True)
    if state.run.exists():
        shutil.rmtree(state.run)


def end_when_unwanted(state: State, supervisor: subprocess.Popen[bytes]) -> None:
    """Users share a lock on a file, which the kernel releases also when they are killed."""
    users = os.open(state.users_lock, os.O_RDONLY)
    fcntl.flock(users, fcntl.LOCK_EX)
    if state.temporary.exists():
        supervisor.kill()  # the lock stays ours until we exit, so a new user waits and then starts afresh
    else:
        os.close(users)


def main(state: State, alive_lock: int, template: str) -> None:
    # A shell's background job ignores these, and every container would inherit that.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)
    try:
        cgroups.create(state)
        with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
            command = module_command("supervisor", state.root, str(listener.fileno()), template)
            supervisor = subprocess.Popen(
                ["unshare", *NAMESPACES, "catatonit", "--", *command],
                stdin=subprocess.PIPE,
                pass_fds=(listener.fileno(), alive_lock),
            )
        threading.Thread(target=end_when_unwanted, args=(state, supervisor), daemon=True).start()
        supervisor.wait()
    finally:
        sweep(state)


if __name__ == "__main__":
    main(State(Path(sys.argv[1])), int(sys.argv[2]), sys.argv[3])
