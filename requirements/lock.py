"""Writes the lock files: what each part of pyproject.toml needs, at the versions installed in this environment.

With --print it lists pyproject.toml's own requirements instead, for pip to install first.
"""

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
# Only torch's CUDA build needs these, and it chooses their versions. Left out, one lock serves CPU and CUDA builds.
CHOSEN_BY_TORCH = ("cuda-", "nvidia-", "triton")


def closure(requirements: Iterable[str]) -> dict[str, str]:
    versions: dict[str, str] = {}
    visited: set[tuple[str, str]] = set()
    waiting = [Requirement(text) for text in requirements]
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        versions[name] = Version(metadata.version(name)).public  # 2.13.0+cpu becomes 2.13.0
        for extra in ("", *requirement.extras):
            if (name, extra) in visited:
                continue
            visited.add((name, extra))
            for needed in map(Requirement, metadata.requires(name) or []):
                applies = needed.marker is None or needed.marker.evaluate({"extra": extra})
                if applies and not (name == "torch" and needed.name.startswith(CHOSEN_BY_TORCH)):
                    waiting.append(needed)
    return versions


def main() -> None:
    project = tomllib.loads((FOLDER.parent / "pyproject.toml").read_text())["project"]
    parts = {"operator": project["dependencies"], **project["optional-dependencies"]}
    if sys.argv[1:] == ["--print"]:
        print("\n".join(requirement for part in parts.values() for requirement in part))
        return
    for part, requirements in parts.items():
        pins = "".join(f"{name}=={version}\n" for name, version in sorted(closure(requirements).items()))
        (FOLDER / f"{part}.txt").write_text(HEADER + pins)


if __name__ == "__main__":
    main()
