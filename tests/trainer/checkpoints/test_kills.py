"""SIGKILL during write, commit, prune and publish."""

import io
import itertools
import os
import random
import threading
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from oarlock.api.checkpoint import Checkpoint, Volume
from oarlock.formats.folder import FolderStore, FolderWriter
from oarlock.formats.manifest import Completion
from oarlock_trainer.checkpoints import resume
from oarlock_trainer.checkpoints.peers import Peers
from oarlock_trainer.checkpoints.reading import load_tensors
from oarlock_trainer.checkpoints.saver import Saver
from oarlock_trainer.checkpoints.space import Space
from sandbox.harness import before_step, forks, job, train
from tests.trainer.checkpoints.builders import FINGERPRINT, commit, debris, manifest, publish, steps
from tests.trainer.checkpoints.setups import die, is_rank, steps_trained

CHANGES = ("mkdir", "open", "write", "fsync", "rename", "unlink", "rmdir")


def take_over(root, peers):
    return resume.take_over(FolderStore(root), FINGERPRINT, resume.survey(FolderStore(root), FINGERPRINT), None, peers)


@pytest.fixture
def peers(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield Peers()
    dist.destroy_process_group()


def save_and_publish(root, journal, kill_at):
    """Go from step 1 to step 2. Each change to the volume is noted once it is made, and the n-th is never made."""
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    peers, count, notes = Peers(), itertools.count(1), io.FileIO(journal, "w")

    def watched(name, original):
        def change(*arguments, **options):
            if next(count) == kill_at:
                die()
            result = original(*arguments, **options)
            path = os.readlink(f"/proc/self/fd/{arguments[0]}") if name in ("write", "fsync") else arguments[0]
            notes.write(f"{name} {Path(arguments[1] if name == 'rename' else path).name}\n".encode())
            return result

        return change

    for name in CHANGES:
        setattr(os, name, watched(name, getattr(os, name)))
    spec = Checkpoint(volume=Volume(size="1Gi"), keep_last=1)
    writer, _, _ = take_over(root, peers)
    saver = Saver(FolderStore(root), writer, peers, spec, Space(root, spec, 0, 0), [])
    saver.save({"shard.pt": torch.arange(4)}, manifest(2, writer.number), None)
    completion = Completion(step=2, writer=writer.number, fingerprint=FINGERPRINT, files={})
    saver.publish(lambda folder: (folder / "shard.pt").write_text("model 2"), completion, root)


def attempt(folder, kill_at):
    writer = FolderWriter.take(root := folder / "volume")
    commit(writer, 1)
    publish(writer, 1)
    writer.begin()
    process = forks().Process(target=save_and_publish, args=(root, folder / "journal", kill_at))
    process.start()
    process.join()
    assert process.exitcode == (-9 if kill_at else 0)
    return root, (folder / "journal").read_text().splitlines()


def test_nothing_is_committed_or_pruned_before_it_is_on_disk(tmp_path, peers):
    _, journal = attempt(tmp_path, kill_at=None)
    order = [line for line in journal if line.startswith(("fsync", "rename step", "rename final", "rename replaced"))]
    order = ["fsync draft" if line.startswith("fsync w2-") else line for line in order]
    assert order[:7] == [
        *("fsync writers", "fsync shard.pt", "fsync manifest.json", "fsync draft"),
        *("rename step-000002-w2", "fsync volume", "rename step-000001-w1"),
    ]
    assert {"fsync shard.pt", "fsync oarlock.json", "fsync draft"} == set(order[7:-3])
    assert order[-3:] == ["rename replaced", "rename final", "fsync volume"]


@pytest.mark.slow
@pytest.mark.ci
def test_a_kill_before_each_change_to_the_volume_loses_nothing(tmp_path, peers):
    _, whole = attempt(tmp_path / "whole", kill_at=None)
    assert {line.split()[0] for line in whole} == set(CHANGES)
    for kill_at in range(1, len(whole) + 1):
        root, journal = attempt(tmp_path / str(kill_at), kill_at)
        _, found, choice = take_over(root, peers)
        committed = 2 if "rename step-000002-w2" in journal else 1
        assert (choice.entry.step, choice.damage, debris(root)) == (committed, {}, []), journal
        assert all(entry.manifest.content_problem(entry.folder) is None for entry in found.entries)
        if committed == 2:
            assert load_tensors(choice.entry.folder / "shard.pt").tolist() == [0, 1, 2, 3]
        # The earlier model comes back, unless the new one has taken its place.
        step = 2 if "rename final" in journal else 1
        assert ((root / "final/shard.pt").read_text(), found.completion.step) == (f"model {step}", step)


def kill_during_a_save(rank, fraction):
    """Kill `rank` that far into the attempt's second save, going by how long its first one took."""

    def setup():
        original, durations, steps = Saver.save, [], itertools.count(1)

        def save(*arguments):
            if len(durations) == 1 and is_rank(rank):
                threading.Timer(fraction * durations[0], die).start()
            began_at = time.monotonic()
            result = original(*arguments)
            durations.append(time.monotonic() - began_at)
            return result

        Saver.save = save
        before_step(None, lambda loop: next(steps) == 4 and die())()

    return setup


@pytest.mark.slow
@pytest.mark.parametrize(("kills", "stage"), [pytest.param(30, 2, marks=pytest.mark.ci), (5, 3)])
def test_kills_at_random_moments_change_no_bit(tmp_path, kills, stage):
    spec, root = job({"everySteps": 1, "keepLast": 1}, steps=3 * kills + 2, zero={"stage": stage}), tmp_path / "killed"
    chance, last_committed = random.Random(kills), 0
    for _ in range(kills):
        killer = kill_during_a_save(chance.choice([0, 0, 1, None]), chance.uniform(0, 1.1))
        run = train(spec, root, 2, check=False, setup=killer)
        assert -9 in run.exit_codes, run.output
        assert (steps_trained(run)[0], run.events) == (last_committed + 1, [])
        assert steps(root)[0] >= run.told("checkpoint")[0]["step"] > last_committed
        last_committed = steps(root)[0]

    resumed, unbroken = train(spec, root, 2), train(spec, tmp_path / "unbroken", 2)
    assert (steps(root), debris(root)) == ([3 * kills + 2], [])
    assert resumed.losses == unbroken.losses
    torch.testing.assert_close(resumed.weights(), unbroken.weights(), rtol=0, atol=0)
