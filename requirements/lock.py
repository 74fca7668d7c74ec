"""Writes the lock files: what each part of pyproject.toml needs, at the versions installed in this environment."""

import argparse
import difflib
import sys
import tomllib
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

FOLDER = Path(__file__).resolve().parent
HEADER = "# Written by `make lock` from pyproject.toml. Do not edit.\n"
# The locks are for the images' Python, whichever one runs this.
IMAGE_PYTHON = {"python_version": "3.11", "python_full_version": "3.11.9"}
# Only torch's CUDA build needs these, and it chooses their versions. Left out, one lock serves CPU and CUDA builds.
CHOSEN_BY_TORCH = ("cuda-", "nvidia-", "triton")


def installed_version(requirement: Requirement) -> str:
    try:
        version = Version(metadata.version(requirement.name)).public  # 2.13.0+cpu becomes 2.13.0
    except metadata.PackageNotFoundError:
        sys.exit(f"{requirement} is needed but not installed: run `make lock`")
    if not requirement.specifier.contains(version, prereleases=True):
        sys.exit(f"{requirement} is needed but {version} is installed: run `make lock`")
    return version


def closure(requirements: Iterable[str]) -> dict[str, str]:
    versions: dict[str, str] = {}
    visited: set[tuple[str, str]] = set()
    waiting = [Requirement(text) for text in requirements]
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        versions[name] = installed_version(requirement)
        for extra in ("", *requirement.extras):
            if (name, extra) in visited:
                continue
            visited.add((name, extra))
            for needed in map(Requirement, metadata.requires(name) or []):
                applies = needed.marker is None or needed.marker.evaluate(IMAGE_PYTHON | {"extra": extra})
                if applies and not (name == "torch" and needed.name.startswith(CHOSEN_BY_TORCH)):
                    waiting.append(needed)
    return versions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--print", action="store_true", help="list pyproject.toml's own requirements, for pip")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a lock is stale")
    arguments = parser.parse_args()
    project = tomllib.loads((FOLDER.parent / "pyproject.toml").read_text())["project"]
    parts = {"cli": project["dependencies"], **project["optional-dependencies"]}
    if arguments.print:
        print("\n".join(requirement for part in parts.values() for requirement in part))
        return
    for part, requirements in parts.items():
        lock = FOLDER / f"{part}.txt"
        wanted = HEADER + "".join(f"{name}=={version}\n" for name, version in sorted(closure(requirements).items()))
        found = lock.read_text() if lock.exists() else ""
        if not arguments.check:
            lock.write_text(wanted)
        elif found != wanted:
            changes = [line for line in difflib.ndiff(found.splitlines(), wanted.splitlines()) if line[0] in "+-"]
            sys.exit("\n".join([f"requirements/{lock.name} is stale: run `make lock`", *changes]))


if __name__ == "__main__":
    main()
