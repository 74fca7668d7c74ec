"""Gets images into a node's containerd without copying their big layers.

Those are unpacked once, into a template in the cache. A node starts from the template's two databases and links to
its layers, which also makes the nodes share them in memory. After that only missing blobs are sent.
"""

import hashlib
import io
import json
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from . import images, tools
from .layout import CACHE, PAUSE_IMAGE
from .system import CONTAINED, SandboxError, locked, run, spawn, step, wait_until

BLOBS = "io.containerd.content.v1.content/blobs/sha256"
SNAPSHOTS = "io.containerd.snapshotter.v1.overlayfs/snapshots"
DATABASES = ("io.containerd.metadata.v1.bolt/meta.db", "io.containerd.snapshotter.v1.overlayfs/metadata.db")
SOCKET = "run/containerd/containerd.sock"
NODE_CONFIG = f"""version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
restrict_oom_score_adj = true  # lowering it takes CAP_SYS_RESOURCE, which root in a container may lack
disable_apparmor = true
disable_hugetlb_controller = true
cni = {{bin_dir = {json.dumps(str(tools.CNI_PLUGINS))}, conf_dir = "/run/cni-config"}}
"""
TEMPLATE_CONFIG = 'version = 2\ndisabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.grpc.v1.cri"]\n'


def socket_of(pid: int) -> Path:
    """The socket in a process's mount namespace. Going through /proc also keeps the path short enough for one."""
    return Path(f"/proc/{pid}/root/{SOCKET}")


def template(names: Iterable[str]) -> Path:
    """A containerd folder in which all but the last layer of each image is sure to be unpacked."""
    names = sorted(names)
    big_layers = [_manifest(name)["layers"][:-1] for name in names]
    folder = CACHE / "unpacked" / hashlib.sha256(json.dumps(big_layers).encode()).hexdigest()[:12]
    with locked(CACHE / "unpacked.lock"):
        if not folder.exists():
            with step("Unpacking the images"):
                draft = CACHE / "unpacked" / "draft"
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir(parents=True)
                _unpack(names, draft)
                draft.rename(folder)
    return folder


def _unpack(names: list[str], root: Path) -> None:
    (root / "config.toml").write_text(TEMPLATE_CONFIG)
    script = 'mount -t tmpfs tmpfs /run && exec containerd --root "$0" --config "$0/config.toml"'
    server = spawn([*CONTAINED, "sh", "-c", script, root], root / "log", env=tools.environment())
    try:
        # Until the private /run is mounted, this path could lead to the host's own containerd.
        wait_until(lambda: "successfully booted" in (root / "log").read_text(), f"containerd (see {root}/log)", 60)
        load(socket_of(server.pid), names)
    finally:
        server.kill()
        server.wait()
    for blob in (root / BLOBS).iterdir():
        if (stored := images.blob(blob.name)).exists():
            blob.unlink()
            blob.hardlink_to(stored)


def clone(template: Path, root: Path) -> None:
    for database in DATABASES:
        (root / database).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(template / database, root / database)
    for folder in (BLOBS, SNAPSHOTS):
        (root / folder).mkdir(parents=True)
        for entry in (template / folder).iterdir():
            (root / folder / entry.name).symlink_to(entry)


def load(socket: Path, names: Iterable[str]) -> None:
    ctr = [str(tools.find("ctr")), f"--address={socket}", "--namespace=k8s.io"]
    present = run(*ctr, "images", "list", "--quiet").split()
    if not (missing := [name for name in names if name not in present]):
        return
    held = set(run(*ctr, "content", "list", "--quiet").split())
    with tempfile.TemporaryFile() as output:
        command = [*ctr, "images", "import", "-"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output) as importer:
            assert importer.stdin
            with tarfile.open(fileobj=importer.stdin, mode="w|", bufsize=1 << 16) as archive:
                _write_archive(archive, missing, held)
        if importer.returncode:
            output.seek(0)
            raise SandboxError(f"cannot import {', '.join(missing)}: {output.read().decode()}")


def _write_archive(archive: tarfile.TarFile, names: list[str], held: set[str]) -> None:
    entries = [{**_descriptor(name), "annotations": {"io.containerd.image.name": name}} for name in names]
    documents = {
        "oci-layout": {"imageLayoutVersion": "1.0.0"},
        "index.json": {"schemaVersion": 2, "manifests": entries},
    }
    for file, document in documents.items():
        content = json.dumps(document).encode()
        header = tarfile.TarInfo(file)
        header.size = len(content)
        archive.addfile(header, io.BytesIO(content))
    digests = set()
    for name in names:
        manifest = _manifest(name)
        digests |= {part["digest"] for part in (_descriptor(name), manifest["config"], *manifest["layers"])}
    for blob in map(images.blob, sorted(digests - held)):
        archive.add(blob, f"blobs/sha256/{blob.name}")


def _descriptor(name: str) -> dict[str, Any]:
    if descriptor := images.descriptor(name):
        return descriptor
    raise SandboxError(f"{name} is gone from {images.STORE}: run `make down up`")


def _manifest(name: str) -> Any:
    return json.loads(images.blob(_descriptor(name)["digest"]).read_text())
