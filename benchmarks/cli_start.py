"""How long the command line takes, from its start to its end, for commands that have little else to do."""

import resource
import subprocess
import sys
import time
from statistics import median

RUNS = 7
COMMANDS = ("--help", "check --no-estimate examples/tiny.yaml", "checkpoints --dir examples")


def processor_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(command):
    began, used = time.perf_counter(), processor_seconds()
    subprocess.run([sys.executable, "-m", "oarlock.cli", *command.split()], check=True, capture_output=True)
    return time.perf_counter() - began, processor_seconds() - used


if __name__ == "__main__":
    for command in COMMANDS:
        elapsed, processor = map(median, zip(*(measure(command) for _ in range(RUNS)), strict=True))
        print(f"{elapsed:.2f} s elapsed  {processor:.2f} s of processor  oarlock {command}")
