"""The sandbox's cgroups, on hosts with either version. They go below the caller's, so the caller's limits hold."""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .layout import State
from .system import SandboxError, run, wait_until

ROOT = Path("/sys/fs/cgroup")
NEEDED_V2_CONTROLLERS = {"cpu", "memory", "pids"}


@dataclass(frozen=True)
class Hierarchy:
    controllers: str  # as `mount -t cgroup -o` takes them; empty for version 2
    mount: str  # the name under /sys/fs/cgroup
    group: str  # the sandbox's cgroup, as a folder


def is_v2() -> bool:
    return (ROOT / "cgroup.controllers").exists()


def launcher() -> list[str]:
    """A prefix for the sandbox's first process. Where systemd owns the version 2 tree, it must hand over a branch."""
    if is_v2() and Path("/run/systemd/system").exists() and shutil.which("systemd-run"):
        return ["systemd-run", "--scope", "--quiet", "--collect", "--property=Delegate=yes"]
    return []


def v1_hierarchies(membership: str, mounts: str, name: str) -> list[Hierarchy]:
    """Pair the lines of /proc/self/cgroup with those of /proc/self/mountinfo."""
    found = []
    for line in membership.splitlines():
        _, controllers, own = line.split(":", 2)
        for mount in mounts.splitlines():
            left, right = mount.split(" - ", 1)
            top, folder = left.split()[3:5]
            kind, *_, options = right.split()
            if kind == "cgroup" and set(controllers.split(",")) <= set(options.split(",")):
                group = Path(folder) / Path(own).relative_to(top) / name
                found.append(Hierarchy(controllers, Path(folder).name, str(group)))
                break
    return found


def v2_parent(own: Path, root: Path = ROOT) -> Path:
    """The nearest cgroup that gives its children the controllers. One that holds processes cannot."""
    for group in (own, *own.parents):
        if not group.is_relative_to(root):
            break
        if set((group / "cgroup.subtree_control").read_text().split()) >= NEEDED_V2_CONTROLLERS:
            return group
    raise SandboxError(
        f"neither {own} nor a cgroup above it delegates the cpu, memory and pids controllers. In a container, "
        "move its processes into a child cgroup and enable these in cgroup.subtree_control"
    )


def create(state: State) -> None:
    name = f"oarlock-{os.urandom(4).hex()}"
    membership = Path("/proc/self/cgroup").read_text()
    if is_v2():
        own = ROOT / membership.split("0::", 1)[1].splitlines()[0].lstrip("/")
        if launcher():
            _step_aside(own)
        hierarchies = [Hierarchy("", "", str(v2_parent(own) / name))]
    else:
        hierarchies = v1_hierarchies(membership, Path("/proc/self/mountinfo").read_text(), name)
    state.cgroups.write_text(json.dumps([vars(hierarchy) for hierarchy in hierarchies]))
    for hierarchy in hierarchies:
        _make(Path(hierarchy.group))
        if is_v2():
            _delegate(Path(hierarchy.group))


def recorded(state: State) -> list[Hierarchy]:
    try:
        return [Hierarchy(**entry) for entry in json.loads(state.cgroups.read_text())]
    except FileNotFoundError:
        return []


def join(state: State, node: str) -> None:
    for hierarchy in recorded(state):
        group = Path(hierarchy.group, node)
        _make(group)
        (group / "cgroup.procs").write_text("0")


def mount_own_view(state: State) -> None:
    """In a new cgroup namespace, replace the host's tree with the node's part of it."""
    v2 = is_v2()
    run("umount", "--lazy", ROOT)
    if v2:
        run("mount", "-t", "cgroup2", "cgroup2", ROOT)
        _step_aside(ROOT)
        return
    run("mount", "-t", "tmpfs", "tmpfs", ROOT)
    for hierarchy in recorded(state):
        named = hierarchy.controllers.startswith("name=")
        (ROOT / hierarchy.mount).mkdir()
        run("mount", "-t", "cgroup", "-o", "none," * named + hierarchy.controllers, "cgroup", ROOT / hierarchy.mount)
        if "," in hierarchy.mount:
            for controller in hierarchy.mount.split(","):
                (ROOT / controller).symlink_to(hierarchy.mount)


def remove(state: State, node: str = "") -> None:
    """Remove the cgroups of a node, or all, as soon as their killed processes are gone."""
    groups = [Path(hierarchy.group, node) for hierarchy in recorded(state)]

    def removed() -> bool:
        for group in groups:
            for folder, _, files in os.walk(group, topdown=False):
                with suppress(OSError):
                    if "freezer.state" in files:  # a frozen process does not die
                        Path(folder, "freezer.state").write_text("THAWED")
                    os.rmdir(folder)
        return not any(group.exists() for group in groups)

    wait_until(removed, f"the processes in {groups} to end")


def _make(group: Path) -> None:
    group.mkdir(exist_ok=True)
    if not is_v2() and (group / "cpuset.cpus").exists():  # a new cpuset is empty, and admits nobody
        for setting in ("cpuset.cpus", "cpuset.mems"):
            (group / setting).write_text((group.parent / setting).read_text())


def _step_aside(group: Path) -> None:
    """Move this process, the only one in a version 2 cgroup, to a leaf, so that the cgroup can delegate."""
    (group / "init").mkdir(exist_ok=True)
    (group / "init" / "cgroup.procs").write_text("0")
    _delegate(group)


def _delegate(group: Path) -> None:
    controllers = (group / "cgroup.controllers").read_text().split()
    (group / "cgroup.subtree_control").write_text(" ".join(f"+{controller}" for controller in controllers))
