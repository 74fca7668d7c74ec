"""Fetches the programs that the sandbox runs into the user's cache, from conda-forge and apt. Installs nothing else."""

import asyncio
import os
import shutil
import sys
import tempfile
from pathlib import Path

from .layout import CACHE, KUBERNETES_VERSION
from .system import SandboxError, locked, run, step

KUBERNETES = CACHE / "tools" / f"kubernetes-{KUBERNETES_VERSION}"
HELM = CACHE / "tools" / "helm-3"
RUNTIME = CACHE / "tools" / "runtime"
DEBIAN = CACHE / "tools" / "debian"
PROMETHEUS = CACHE / "tools" / "prometheus"
PROMTOOL = CACHE / "tools" / "promtool"
OLDEST_PYTHON = CACHE / "tools" / "python-3.8"
MINIO = CACHE / "tools" / "minio"
RCLONE = CACHE / "tools" / "rclone"
CNI_PLUGINS = RUNTIME / "lib" / "cni"

CONDA_PACKAGES = {
    KUBERNETES: [f"kubernetes-server={KUBERNETES_VERSION}", f"kubernetes-client={KUBERNETES_VERSION}"],
    HELM: ["kubernetes-helm=3"],
    RUNTIME: ["etcd", "coredns", "runc", "cni-plugins", "buildah>=1.43"],
    MINIO: ["minio-server>=2025"],
}
# Debian's Prometheus has no Kubernetes discovery, and conda-forge's no promtool.
OPTIONAL_CONDA_PACKAGES = {OLDEST_PYTHON: ["python=3.8"], PROMETHEUS: ["prometheus>=2.34"], RCLONE: ["rclone"]}
# conda-forge has none of these.
APT_PACKAGES = ("containerd", "catatonit", "mmdebstrap", "debian-archive-keyring")
HOST_PROGRAMS = {
    "ip": "iproute2",
    "mount": "mount",
    "nsenter": "util-linux",
    "openssl": "openssl",
    "setpriv": "util-linux",
    "unshare": "util-linux",
}


def search_path() -> str:
    folders = [*(prefix / "bin" for prefix in CONDA_PACKAGES), DEBIAN / "usr/bin"]
    return os.pathsep.join([*map(str, folders), os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])


def environment() -> dict[str, str]:
    return {**os.environ, "PATH": search_path()}


def find(program: str) -> Path:
    if path := shutil.which(program, path=search_path()):
        return Path(path)
    raise SandboxError(f"{program} is missing and apt could not supply it: install it with your package manager")


def why_unsupported() -> str | None:
    """Why this machine or user cannot run a sandbox, if so."""
    if sys.platform != "linux":
        return "the sandbox needs Linux"
    if os.geteuid() != 0:
        return "the sandbox needs root, for namespaces, mounts and cgroups: run it with sudo"
    missing = {package for program, package in HOST_PROGRAMS.items() if not shutil.which(program, path=search_path())}
    if missing:
        return f"the sandbox needs these system packages: {', '.join(sorted(missing))}"
    try:
        run("unshare", "--mount", "--net", "--pid", "--fork", "--mount-proc", "true")
    except SandboxError as error:
        return f"the sandbox must make namespaces (a container has to be privileged), but {error}"
    return None


def install_all() -> None:
    for prefix in CONDA_PACKAGES:
        install_from_conda_forge(prefix)
    if shutil.which("apt-get"):
        _extract_apt_packages(DEBIAN, *APT_PACKAGES)
    for program in ("containerd", "ctr", "catatonit"):
        find(program)


def promtool() -> Path:
    if shutil.which("promtool") or not shutil.which("apt-get"):
        return find("promtool")
    try:
        _extract_apt_packages(PROMTOOL, "promtool")
    except SandboxError:  # it has a package of its own only after Debian 12
        _extract_apt_packages(PROMTOOL, "prometheus")
    return PROMTOOL / "usr/bin/promtool"


def install_from_conda_forge(prefix: Path) -> None:
    packages = (CONDA_PACKAGES | OPTIONAL_CONDA_PACKAGES)[prefix]
    receipt = prefix / "requested.txt"
    with locked(CACHE / "tools.lock"):
        if receipt.exists() and receipt.read_text().split() == packages:
            return
        with step(f"Fetching {', '.join(packages)}"):
            try:
                asyncio.run(_solve_and_install(packages, prefix))
            except Exception as error:  # rattler's errors share no base class
                raise SandboxError(f"cannot install {', '.join(packages)} from conda-forge: {error}") from error
        receipt.write_text("\n".join(packages))


async def _solve_and_install(packages: list[str], prefix: Path) -> None:
    import rattler

    downloads = CACHE / "conda"
    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)


def _extract_apt_packages(target: Path, *packages: str) -> None:
    with locked(CACHE / "tools.lock"):
        if target.exists():
            return
        with step(f"Fetching {', '.join(packages)}"), tempfile.TemporaryDirectory(dir=CACHE) as folder:
            scratch = Path(folder)
            (scratch / "lists/partial").mkdir(parents=True)
            # With package lists of its own, apt leaves the machine's alone.
            apt = ["apt-get", "-qq", f"-oDir::State::Lists={scratch}/lists", f"-oDir::Cache={scratch}"]
            apt += ["-oAPT::Sandbox::User=root"]
            run(*apt, "update")
            run(*apt, "download", *packages, cwd=scratch)
            for package in scratch.glob("*.deb"):
                run("dpkg-deb", "--extract", package, scratch / "files")
            (scratch / "files").rename(target)
