"""How long the command line takes, from its start to its end, for commands that have little else to do.

python -m benchmarks.cli_start
"""

import compileall
import subprocess
import sys
import time

from benchmarks.figures import Figures
from sandbox.kubernetes.layout import REPOSITORY

RUNS = 15
COMMANDS = ("--help", "check --no-estimate examples/tiny.yaml", "checkpoints --dir examples")


def compile_the_source() -> None:
    """As pip does when it installs. Under PYTHONDONTWRITEBYTECODE, each start of a checkout would do it anew."""
    compileall.compile_dir(REPOSITORY / "operator", quiet=1)


def seconds(command: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "oarlock.cli", *command.split()], check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> int:
    compile_the_source()
    figures = Figures()
    for command in COMMANDS:
        took = figures.show(f"oarlock {command}", [seconds(command) for _ in range(RUNS)], "s")
        figures.check("Seconds", took, at_most=0.5)
    return figures.missed


if __name__ == "__main__":
    sys.exit(bool(main()))
