"""The step on CPUs: memory beside the first release, speed on chats beside Trainer and TRL, and start-up costs.

python -m benchmarks.step [memory] [chats] [compile] [proofs]
"""

import argparse
import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import race
from benchmarks.figures import Figures
from benchmarks.workloads import Workload, llama
from sandbox import harness

RELEASE = "7c46244"
SMOL_LM_2 = llama(576, 1536, 30, 9, 3, 49152)
TEXT = Workload(llama(512, 1536, 6, 8, 8, 128256), 1024, chats=False, batch_size=4, micro_batch_size=4)
CHATS = Workload(llama(512, 1536, 6, 8, 8, 49152), 1024, chats=True, batch_size=16, micro_batch_size=4)
OURS, PADDED = "Oarlock", "Trainer, padded"
CONTENDERS = {
    OURS: race.oarlock(),
    PADDED: race.peer(),
    "Trainer, grouped by length": race.peer(train_sampling_strategy="group_by_length"),
    "Trainer, one row at a time": race.peer(per_device_train_batch_size=1),
    "TRL, padding-free": race.peer("trl", padding_free=True),
    "TRL, one row at a time": race.peer("trl", per_device_train_batch_size=1),
}


def peak_mebibytes(checkout: Path, folder: Path) -> float:
    """Over two steps, started cold, since the release must import its own code."""
    volume = Path(tempfile.mkdtemp(dir=folder))
    (folder / "job.json").write_text(json.dumps(TEXT.job(folder, steps=2)))
    variables = {
        "PYTHONPATH": f"{checkout / 'operator'}{os.pathsep}{checkout / 'trainer_image'}",
        "OARLOCK_JOB_FILE": str(folder / "job.json"),
        "OARLOCK_CHECKPOINT_DIR": str(volume),
    }
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "-m", "oarlock_trainer"]
    subprocess.run(command, env=os.environ | variables, cwd=folder, check=True, capture_output=True)
    peak: int = json.loads((volume / "metrics.jsonl").read_text().splitlines()[-1])["peak_memory_bytes"]
    shutil.rmtree(volume)
    return peak / 2**20


def memory(figures: Figures, folder: Path, repeats: int) -> None:
    (release := folder / RELEASE).mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=harness.REPOSITORY)
    subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
    ours, theirs = (
        figures.show(f"Peak memory of a rank: {name}", [peak_mebibytes(path, folder) for _ in range(repeats)], "MiB")
        for name, path in ((OURS, harness.REPOSITORY), (RELEASE, release))
    )
    figures.check("Times the release's memory", ours / theirs, at_most=0.35)


def chats(figures: Figures, folder: Path, repeats: int) -> None:
    turns, order = [], list(CONTENDERS)
    for _ in range(repeats):
        turns.append({name: CONTENDERS[name](CHATS, 0).tokens_per_second for name in order})
        order = order[2:] + order[:2]
    for name in CONTENDERS:
        figures.show(f"Chats: {name}", [turn[name] for turn in turns], "tokens/s")
    # Within each turn, since a machine's speed drifts from one to the next.
    leads = {
        name: figures.show(f"Chats: {OURS} over {name}", [turn[OURS] / turn[name] for turn in turns], "times")
        for name in list(CONTENDERS)[1:]
    }
    figures.check("Times the padded Trainer's speed", min(leads[PADDED], leads["Trainer, grouped by length"]), 2.5)
    figures.check("Times the fastest TRL's speed", min(lead for name, lead in leads.items() if "TRL" in name), 1.15)


def compiled_restart(figures: Figures, folder: Path, repeats: int) -> None:
    """Both forked from a warm process, as in a pod, and each with an empty disk of its own."""
    job = dataclasses.replace(CHATS, length=128, batch_size=4).job(folder, compile={}, logging={"everySteps": 1})

    def seconds_to(step: int, volume: Path) -> float:
        disk = tempfile.mkdtemp(dir=folder)
        began = time.time()
        run = harness.train(job, volume, setup=[lambda: setattr(tempfile, "tempdir", disk), harness.stop_after(step)])
        assert not run.events, run.events
        return float(run.metrics[-1]["time"] - began)

    harness.train(harness.job(steps=1), folder / "warm-up")
    pairs = [(seconds_to(1, folder / str(n)), seconds_to(2, folder / str(n))) for n in range(repeats)]
    figures.show("A compiled job: first start", [first for first, _ in pairs], "s")
    figures.show("A compiled job: restart in a new pod", [again for _, again in pairs], "s")
    share = figures.show("A compiled job: restart over first start", [again / first for first, again in pairs], "times")
    figures.check("Times the first start", share, at_most=0.3)


def proofs(figures: Figures, folder: Path, repeats: int) -> None:
    def time_them() -> None:
        from oarlock_trainer.step.paths import Chooser

        def choose(*arguments: object, original=Chooser.choose) -> None:
            began = time.perf_counter()
            assert not original(*arguments).objections
            (folder / "seconds").write_text(str(time.perf_counter() - began))
            os._exit(0)

        Chooser.choose = choose

    job, seconds = dataclasses.replace(CHATS, model=SMOL_LM_2).job(folder), []
    for number in range(repeats):
        harness.train(job, folder / str(number), setup=time_them)
        seconds.append(float((folder / "seconds").read_text()))
    figures.check("Seconds", figures.show("Start-up proofs, 135M parameters, one core", seconds, "s"), at_most=1)


def main() -> int:
    parts = {"memory": memory, "chats": chats, "compile": compiled_restart, "proofs": proofs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"any of {', '.join(parts)}")
    parser.add_argument("--repeats", type=int, default=3)
    given, figures = parser.parse_args(), Figures()
    for name in given.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](figures, Path(folder), given.repeats)
    return figures.missed


if __name__ == "__main__":
    sys.exit(bool(main()))
