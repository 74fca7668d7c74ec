"""Lends the host's pip settings to an image build as read-only mounts, so that none of them enters the image."""

import ast
import configparser
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

from .system import run

# Where packages come from and how they are reached. The rest (user, target, cache-dir...) is about the host alone.
LENT = {
    *("index-url", "extra-index-url", "no-index", "find-links", "constraint"),
    *("cert", "client-cert", "trusted-host", "proxy", "timeout", "default-timeout", "retries"),
}
SECTIONS_BY_RISING_PRECEDENCE = ("global", "install", ":env:")


def parse(listing: str) -> dict[str, str]:
    """The settings to lend, from the output of `pip config list`."""
    entries = dict(line.split("=", 1) for line in listing.splitlines() if "=" in line)
    return {
        name: ast.literal_eval(entries[f"{section}.{name}"])
        for section in SECTIONS_BY_RISING_PRECEDENCE
        for name in sorted(LENT)
        if f"{section}.{name}" in entries
    }


def local_paths(settings: dict[str, str]) -> set[Path]:
    paths = set()
    for name, value in settings.items():
        for word in value.split():
            path = Path(unquote(urlsplit(word).path) if word.startswith("file:") else word)
            if path.is_absolute() and path.exists():
                # The pages of an index on disk link to files beside it.
                paths.add(path.parent if name.endswith("index-url") and len(path.parts) > 2 else path)
    return paths


def mount_options(scratch: Path) -> list[str]:
    settings = parse(run(sys.executable, "-m", "pip", "config", "list"))
    config = configparser.RawConfigParser()
    config["global"] = settings
    with (scratch / "pip.conf").open("w") as file:
        config.write(file)
    mounts = {Path("/etc/pip.conf"): scratch / "pip.conf"} | {path: path for path in sorted(local_paths(settings))}
    return [f"--volume={source}:{target}:ro" for target, source in mounts.items()]
