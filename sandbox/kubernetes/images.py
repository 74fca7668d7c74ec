"""Builds the project's Dockerfiles with buildah, into an OCI folder that all of the user's checkouts share."""

import hashlib
import json
import os
import resource
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from . import pip_settings, tools
from .layout import CACHE, PAUSE_IMAGE, REGISTRY, REPOSITORY
from .system import CONTAINED, locked, run, step

STORE = CACHE / "images"
BUILDER = CACHE / "buildah"
POLICY = f"--signature-policy={BUILDER}/policy.json"
STAND_IN_PACKAGES = "apt,python3-venv,ca-certificates,procps,libstdc++6"
RECIPES = {
    "operator": ("operator/Dockerfile", "requirements/operator.txt", "operator/oarlock", "operator/oarlock_agent"),
    "trainer": (
        "trainer_image/Dockerfile",
        "requirements/trainer.txt",
        "trainer_image/oarlock_trainer",
        "operator/oarlock/__init__.py",
        "operator/oarlock/api",
        "operator/oarlock/formats",
        "operator/oarlock_agent",
    ),
}


def build_all() -> dict[str, str]:
    """Build what is not built yet. Returns the names of the `pause`, `operator` and `trainer` images."""
    with locked(CACHE / "images.lock"):
        if not descriptor(PAUSE_IMAGE):
            _build_pause()
        base = base_image()
        return {"pause": PAUSE_IMAGE} | {role: _build(role, base, REPOSITORY) for role in RECIPES}


def build_another(source: Path, our_trainer: str) -> dict[str, str]:
    """Another checkout's images. Its trainer starts from our packages, so pip installs only those that differ."""
    base = our_trainer.replace("/trainer:", "/packages:")
    with locked(CACHE / "images.lock"), tempfile.TemporaryDirectory(dir=CACHE) as folder:
        Path(folder, "Dockerfile").write_text(f"FROM {our_trainer}\nUSER 0:0\nRUN rm -r /opt/oarlock\n")
        _bud(base, Path(folder))
        return {"operator": _build("operator", base_image(), source), "trainer": _build("trainer", base, source)}


def base_image() -> str:
    return os.environ.get("SANDBOX_BASE_IMAGE") or _stand_in_base()


def descriptor(name: str) -> dict[str, object] | None:
    """The store's index entry for an image."""
    index = STORE / "index.json"
    entries = json.loads(index.read_text())["manifests"] if index.exists() else []
    return next((e for e in entries if e.get("annotations", {}).get("org.opencontainers.image.ref.name") == name), None)


def blob(digest: str) -> Path:
    return STORE / "blobs/sha256" / digest.removeprefix("sha256:")


def _build(role: str, base: str, source: Path) -> str:
    dockerfile = RECIPES[role][0]
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        # Building from a copy keeps the tag true to the content even if a file is saved meanwhile.
        context = Path(folder, "context")
        digest = hashlib.sha256(base.encode())
        for path in _files(source, [".dockerignore", *RECIPES[role]]):
            content = (source / path).read_bytes()
            digest.update(f"{path}\0{len(content)}\0".encode() + content)
            (context / path).parent.mkdir(parents=True, exist_ok=True)
            (context / path).write_bytes(content)
        name = f"{REGISTRY}/oarlock/{role}:{digest.hexdigest()[:12]}"
        if not descriptor(name):
            with step(f"Building the {role} image"):
                lent = pip_settings.mount_options(Path(folder))
                _bud(name, context, f"--file={context / dockerfile}", f"--build-arg=BASE_IMAGE={base}", *lent)
                _publish(name)
    return name


def _files(source: Path, names: Iterable[str]) -> Iterator[Path]:
    for top in (source / name for name in names):
        for path in sorted(top.rglob("*")) if top.is_dir() else [top]:
            if path.is_file() and "__pycache__" not in path.parts:
                yield path.relative_to(source)


def _build_pause() -> None:
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        shutil.copy(tools.find("catatonit"), Path(folder, "pause"))
        Path(folder, "Dockerfile").write_text('FROM scratch\nCOPY pause /\nENTRYPOINT ["/pause", "-P"]\n')
        _bud(PAUSE_IMAGE, Path(folder))
        _publish(PAUSE_IMAGE)


def _stand_in_base() -> str:
    """Debian with Python, made from packages: no registry is needed, nor gigabytes of CUDA."""
    name = f"{REGISTRY}/base:{hashlib.sha256(STAND_IN_PACKAGES.encode()).hexdigest()[:12]}"
    receipt = BUILDER / name.replace("/", "-")
    if receipt.exists():
        return name
    with step("Making a stand-in base image"), tempfile.TemporaryDirectory() as folder:
        # apt checks signatures as an unprivileged user, who cannot enter the cache.
        os.chmod(folder, 0o755)
        keyrings = Path(folder, "keyrings")
        if tools.DEBIAN.exists():
            shutil.copytree(tools.DEBIAN / "usr/share/keyrings", keyrings)
        run(
            *CONTAINED,
            tools.find("mmdebstrap"),
            "--variant=essential",
            f"--include={STAND_IN_PACKAGES}",
            *([f"--keyring={keyrings}"] if keyrings.exists() else []),
            "--dpkgopt=force-unsafe-io",
            "bookworm",
            Path(folder, "base.tar"),
            env=tools.environment(),
        )
        path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        Path(folder, "Dockerfile").write_text(f"FROM scratch\nENV PATH={path}\nADD base.tar /\n")
        _bud(name, Path(folder))
    receipt.touch()
    return name


def _bud(name: str, context: Path, *options: str) -> None:
    _buildah("build", *build_options(), f"--tag={name}", *options, str(context))


def build_options() -> list[str]:
    # buildah's defaults are higher than root in a container may ask for.
    limits = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
    ulimits = [f"--ulimit={name}={resource.getrlimit(limit)[1]}" for name, limit in limits.items()]
    return [POLICY, "--layers", "--isolation=chroot", "--network=host", *ulimits]


def _publish(name: str) -> None:
    """A push to an OCI folder gzips every layer anew, unless the folder holds it plain. So put the big ones there."""
    *big_layers, _ = json.loads(_buildah("inspect", "--type=image", name))["OCIv1"]["rootfs"]["diff_ids"]
    if missing := {blob(digest) for digest in big_layers if not blob(digest).exists()}:
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            _buildah("push", POLICY, "--disable-compression", name, f"dir:{folder}")
            for layer in missing:
                layer.parent.mkdir(parents=True, exist_ok=True)
                Path(folder, layer.name).replace(layer)
    _buildah("push", POLICY, name, f"oci:{STORE}:{name}")


def _buildah(*arguments: str) -> str:
    return run(*buildah_command(), *arguments, env=tools.environment())


def buildah_command() -> list[str]:
    """buildah, with the sandbox's own storage and settings."""
    BUILDER.mkdir(exist_ok=True)
    config = BUILDER / "containers.conf"
    (BUILDER / "policy.json").write_text(json.dumps({"default": [{"type": "insecureAcceptAnything"}]}))
    # buildah insists on finding its network helper, although a build on the host's network never calls it.
    (BUILDER / "netavark").touch(mode=0o755)
    config.write_text(f"[engine]\nhelper_binaries_dir = [{json.dumps(str(BUILDER))}]\n")
    storage = [f"--root={BUILDER}/storage", f"--runroot={BUILDER}/run", "--storage-driver=overlay"]
    return [*CONTAINED, "env", f"CONTAINERS_CONF={config}", "buildah", *storage]
