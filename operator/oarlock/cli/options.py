"""The arguments and options that commands share, and how their values are read."""

import os
import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from oarlock.client.kubectl import Kubectl
from oarlock.client.messages import UserError

_DURATION = re.compile(r"(?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s?)?")
_AMOUNT = re.compile(r"(\d+\.?\d*(?:e\d+)?) ?([a-z]*)")
_COUNT_UNITS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}
_MEMORY_UNITS = {"": 10**9, "g": 10**9, "gb": 10**9, "gi": 2**30, "gib": 2**30, "mi": 2**20, "mib": 2**20}


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


class ManifestFormat(StrEnum):
    YAML = "yaml"
    JSON = "json"


class AccessMode(StrEnum):
    MANY = "ReadWriteMany"
    ONCE = "ReadWriteOnce"


def seconds(text: str) -> float:
    match = _DURATION.fullmatch(text)
    if not text or match is None:
        raise typer.BadParameter("write it as in 90s, 10m or 1h30m")
    return sum(int(part or 0) * unit for part, unit in zip(match.groups(), (3600, 60, 1), strict=True))


def parameter_count(text: str) -> int:
    return _amount(text, _COUNT_UNITS, "7.5B or 124M")


def memory_bytes(text: str) -> int:
    return _amount(text, _MEMORY_UNITS, "80GB or 24Gi")


def _amount(text: str, units: dict[str, int], example: str) -> int:
    match = _AMOUNT.fullmatch(text.lower())
    if match is None or match[2] not in units or not 1 <= float(match[1]) * units[match[2]] < 10**18:
        raise typer.BadParameter(f"write it as in {example}")
    return round(float(match[1]) * units[match[2]])


def given_folders(options: list[str]) -> dict[str, Path]:
    """From the values of --mount."""
    folders = {}
    for option in options:
        name, _, folder = option.partition("=")
        if not folder or not os.path.exists(os.path.expanduser(folder)):
            raise UserError(f"--mount {option}: write NAME=FOLDER or /PATH=FOLDER, with a folder that exists")
        folders[name.rstrip("/")] = Path(folder).expanduser().absolute()
    return folders


def step_choice(text: str) -> str:
    if text.lower() not in ("final", "latest", "best") and not text.isdecimal():
        raise typer.BadParameter("write final, latest, best or a step number")
    return text.lower()


def _url(text: str) -> str:
    if not text.startswith(("s3://", "gs://", "az://")):
        raise typer.BadParameter("write it as in s3://bucket/runs/llama, or with gs:// or az://")
    return text.rstrip("/")


def _job_name(text: str | None) -> str | None:
    """Also as kubectl prints it, after its kind."""
    return text and re.sub(r"^(tj|trainingjobs?(\.oarlock\.dev)?)/", "", text)


def _job_names(ctx: typer.Context, incomplete: str) -> list[str]:
    given = ctx.find_root().params | {name: value for name, value in ctx.params.items() if value}
    kubectl = Kubectl(given.get("namespace"), given.get("context"), given.get("kubeconfig"))
    return [name for name in kubectl.job_names() if name.startswith(incomplete)]


_NAME = typer.Argument(metavar="NAME", help="The job's name.", callback=_job_name, autocompletion=_job_names)
Name = Annotated[str, _NAME]
OptionalName = Annotated[str | None, _NAME]
Files = Annotated[list[str], typer.Argument(metavar="FILE...", help="YAML or JSON files, folders of them, or -.")]
Mounts = Annotated[
    list[str] | None,
    typer.Option("--mount", metavar="NAME=FOLDER", help="A folder for a claim, or for a mount's /path."),
]
Output = Annotated[Format, typer.Option("--output", "-o", help="For people, or for programs.")]
Timeout = Annotated[float | None, typer.Option(parser=seconds, metavar="DURATION", help="Give up after this long.")]

Everywhere = Annotated[bool, typer.Option("--all-namespaces", "-A", help="As for kubectl.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="As for kubectl.")]
Context = Annotated[str | None, typer.Option(help="As for kubectl.")]
Kubeconfig = Annotated[str | None, typer.Option(help="As for kubectl.")]

Claim = Annotated[str | None, typer.Option(help="The existingClaim of a job that is deleted.")]
SubPath = Annotated[str | None, typer.Option(help="The job's folder in that claim.")]
Url = Annotated[
    str | None,
    typer.Option(
        "--url",
        parser=_url,
        metavar="URL",
        help="Read this bucket with your own credentials, as for a job that is deleted.",
    ),
]
Image = Annotated[str | None, typer.Option(help="Read the volume with this image's python3.")]
