"""Tokens per second on one GPU, beside the Hugging Face Trainer with Liger and with compile, as a Markdown table.

python -m benchmarks.gpu [--small] [--only NAME]

--small runs the same code on the CPU at a toy size and without Liger, to show that it works. Its figures mean nothing.
"""

import argparse
import dataclasses
import math
import os
import statistics
import sys

import torch

from benchmarks import race
from benchmarks.figures import Figures
from benchmarks.workloads import Workload, llama

LLAMA_1B = llama(2048, 8192, 16, 32, 8, 128256)
LLAMA_8B = llama(4096, 14336, 32, 32, 8, 128256, tied=False)
TOY = llama(32, 64, 2, 4, 2, 512)
WORKLOADS = {
    "Llama 1B, 4,096 tokens a sample": Workload(
        LLAMA_1B, 4096, False, batch_size=16, micro_batch_size=2, timed_epochs=2
    ),
    "Llama 8B with LoRA": Workload(LLAMA_8B, 4096, False, 4, 1, timed_epochs=2, trainer={"lora": {"rank": 16}}),
    "Llama 1B, chats": Workload(LLAMA_1B, 2048, True, batch_size=64, micro_batch_size=8, timed_epochs=3),
}
OURS = "Oarlock"


def contenders(workload: Workload, small: bool) -> dict[str, race.Contender]:
    backend = "aot_eager" if small else "inductor"
    grouping = {"train_sampling_strategy": "group_by_length"} if workload.chats else {}
    return {
        OURS: race.oarlock(compile={"backend": backend}),
        "`Trainer` with Liger": race.peer(use_liger_kernel=not small, **grouping),
        "`Trainer` with compile": race.peer(compile_backend=backend, **grouping),
    }


def survived(run: race.Contender, workload: Workload, gpus: int, figures: Figures) -> race.Result:
    """Time on a GPU is too short to lose the whole table to one contender."""
    try:
        return run(workload, gpus)
    except AssertionError as error:
        print(str(error)[-3000:], flush=True)
        figures.missed += 1
        return race.Result(math.nan, 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--only", default="", help="the workloads whose names hold this")
    parser.add_argument("--repeats", type=int, default=1, help="turns, of which the table shows the median")
    given, figures = parser.parse_args(), Figures()
    if not (given.small or torch.cuda.device_count()):
        parser.error("this machine has no GPU. --small runs without one.")
    gpus, table = int(not given.small), []
    os.environ["OARLOCK_TEST_GPUS"] = str(gpus)
    for title, workload in WORKLOADS.items():
        if given.only not in title:
            continue
        if given.small:
            workload = dataclasses.replace(workload, model=TOY, length=64, batch_size=2 * workload.micro_batch_size)
        racers = contenders(workload, given.small)
        turns = [
            {name: survived(run, workload, gpus, figures) for name, run in racers.items()} for _ in range(given.repeats)
        ]
        speeds = {
            name: figures.show(f"{title}: {name}", [turn[name].tokens_per_second for turn in turns], "tokens/s")
            for name in racers
        }
        lead = speeds[OURS] / max(
            (speed for name, speed in speeds.items() if name != OURS and speed > 0), default=math.nan
        )
        if gpus:
            figures.check("Times the faster Trainer's speed", lead, at_least=1.1)
        cells = [f"{speeds[name]:,.0f} ({turns[0][name].peak_memory_bytes / 2**30:.1f} GiB)" for name in racers]
        utilization = statistics.median(turn[OURS].utilization or 0 for turn in turns)
        table.append([title, *cells, f"{lead:.2f}", f"{utilization:.0%}" if utilization else ""])
    if not table:
        parser.error(f"no workload's name holds {given.only}")
    device = torch.cuda.get_device_name() if gpus else "a CPU, at a toy size"
    head = [f"Tokens per second on {device}", *racers, "Times the faster", "Oarlock's MFU"]
    print("", *(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *table)), sep="\n")
    return figures.missed


if __name__ == "__main__":
    sys.exit(bool(main()))
