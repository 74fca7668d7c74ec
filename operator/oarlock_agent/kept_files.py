"""The attempts' files that outlive a pod: which are ours, and which are old. Also how a pod's uploader is asked."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path
from typing import Mapping

ATTEMPTS = "attempts"
KEPT_ATTEMPTS = 20
FLUSH = ".flush"
PRUNE = ".prune"

_OURS = re.compile(r"[0-9]+/(\.?[^/]+-[0-9]+-[0-9]+-\w{5}\.(log|\w+-stack-[0-9]+\.txt)|deepspeed\.json)")


def is_ours(name: str) -> bool:
    """`name` is from the folder of all attempts."""
    return bool(_OURS.fullmatch(name))


def outdated(times: Mapping[str, float]) -> list[str]:
    """By time and not by number, since a job that is applied again counts from 1."""
    return sorted(times, key=lambda attempt: (times[attempt], int(attempt)))[:-KEPT_ATTEMPTS]


def prune(root: Path) -> None:
    folders = {folder.name: folder for folder in (root / ATTEMPTS).glob("*") if folder.name.isdecimal()}
    ours = {
        name: [one for one in folder.iterdir() if is_ours(f"{name}/{one.name}")] for name, folder in folders.items()
    }
    for name in outdated({name: files[0].stat().st_mtime for name, files in ours.items() if files}):
        for file in ours[name]:
            file.unlink()
        with contextlib.suppress(OSError):  # It holds files of someone else's.
            folders[name].rmdir()


def ask(folder: Path, request: str) -> None:
    with contextlib.suppress(OSError):
        (folder / request).touch()


def take(folder: Path, request: str) -> bool:
    """Whether it was asked for since the last call."""
    try:
        (folder / request).unlink()
    except FileNotFoundError:
        return False
    return True
