"""Snapshots in memory, on real ranks: a run that goes on from one ends as one that was not disturbed."""

import errno
import os
import shutil
from pathlib import Path

import pytest
import torch

from oarlock.formats.folder import history
from oarlock_agent import rundir
from oarlock_trainer.checkpoints import host_copy
from oarlock_trainer.checkpoints.memory import slots
from oarlock_trainer.checkpoints.memory.snapshots import Snapshots
from oarlock_trainer.checkpoints.peers import Peers
from oarlock_trainer.runtime import cores
from sandbox.harness import GPT2, LLAMA, allow_fp16, before_step, job, memory_of, stop_after, train
from tests.trainer.checkpoints.builders import flip_a_byte
from tests.trainer.checkpoints.in_memory import (
    CI,
    EACH_STEP,
    SLOW,
    damage_the_store,
    in_snapshot,
    lose_both_pods,
    resumed_from,
    said,
    slots_at,
)
from tests.trainer.checkpoints.setups import (
    before_call,
    crash_after_snapshot,
    die,
    set_value,
    steps_trained,
    wait_until,
)

DROPOUT = {"config": LLAMA | {"attention_dropout": 0.2}}
SMALL_CHUNKS = set_value(slots, "CHUNK_BYTES", 5000)
GPU = pytest.mark.gpu


def case(name, stage, precision, marks=(), ranks=2, **fields):
    fields = {"model": DROPOUT, "precision": precision, **fields, "zero": {"stage": stage, **fields.get("zero", {})}}
    return pytest.param(fields, ranks, id=f"ZeRO {stage} {precision} {name}".strip(), marks=marks)


@pytest.mark.parametrize(
    ("fields", "ranks"),
    [
        case("", 0, "fp32"),
        case("", 0, "bf16", SLOW),
        case("", 1, "bf16", SLOW),
        case("two ranks a pod", 2, "bf16", SLOW, ranks=4),
        case("tied", 3, "bf16", CI, model={"config": GPT2 | {"resid_pdrop": 0.1}}),
        case("LoRA", 3, "fp32", SLOW, lora={"rank": 4}),
        case("LoRA", 0, "fp32", SLOW, ranks=4, lora={"rank": 4}),
        case("fp32 gradients", 1, "bf16", SLOW, deepspeed={"data_types": {"grad_accum_dtype": "fp32"}}),
        case("sub-groups", 3, "fp32", SLOW, deepspeed={"zero_optimization": {"sub_group_size": 3000}}),
        case("offload", 2, "bf16", SLOW, zero={"offloadOptimizer": True}),
        case("offload", 3, "bf16", SLOW, zero={"offloadOptimizer": True, "offloadParameters": True}),
        case("SGD", 2, "fp32", SLOW, optimizer={"name": "SGD"}),
        case("overflows", 2, "fp16", SLOW, lossScale={"initial": 2**19, "hysteresis": 1, "growthInterval": 2}),
        case("", 0, "fp16", SLOW, lossScale={"initial": 2**10, "growthInterval": 3}),
        case("pipeline", 0, "fp32", CI, ranks=4, parallel={"pipeline": 2}),
        case("pipeline and tensor", 1, "bf16", SLOW, ranks=4, parallel={"pipeline": 2, "tensor": 2}),
        case("tensor", 0, "fp32", SLOW, ranks=4, parallel={"tensor": 2}),
        case("tensor", 3, "bf16", SLOW, ranks=4, parallel={"tensor": 2}),
        case("GPU", 3, "bf16", GPU, top={"gpusPerNode": 1}, deterministic=True),
        case("GPU", 0, "fp32", GPU, top={"gpusPerNode": 1}, deterministic=True),
    ],
)
def test_a_crash_and_a_lost_pod_repeat_no_saved_step_and_change_no_bit(tmp_path, fields, ranks):
    spec, root = job({**EACH_STEP, "everySteps": 4}, steps=9, **fields), tmp_path / "broken"
    nodes = 2
    always = [SMALL_CHUNKS, *[allow_fp16] * (fields["precision"] == "fp16")]
    unbroken = train(job(steps=9, **fields), tmp_path / "unbroken", ranks, setup=always)

    train(spec, root, ranks, False, nodes=nodes, setup=[*always, crash_after_snapshot(3)])
    second = train(spec, root, ranks, False, nodes=nodes, setup=[*always, crash_after_snapshot(6)])
    assert (resumed_from(second), steps_trained(second)) == (("Memory", 3), [4, 5, 6])
    from_the_store = shutil.copytree(root, tmp_path / "store-alone")
    shutil.rmtree(memory_of(root, 0))
    third = train(spec, root, ranks, nodes=nodes, setup=always)
    stored = train(spec, from_the_store, ranks, nodes=nodes, setup=always)

    assert (resumed_from(third), steps_trained(third)) == (("Peer", 6), [7, 8, 9])
    assert resumed_from(stored) == ("Store", 4), "which was written from a snapshot"
    for run in (third, stored):
        assert run.losses == unbroken.losses
        torch.testing.assert_close(run.weights(), unbroken.weights(), rtol=0, atol=0)
    assert not said(second) + said(third)
    assert not list(memory_of(root, 0).iterdir()), "a finished run gives its memory back"


SPEC = job({**EACH_STEP, "everySteps": 2}, steps=6, top={"uid": "a-job"})


@pytest.fixture(scope="module")
def crashed_once(tmp_path_factory):
    root = tmp_path_factory.mktemp("crashed") / "volume"
    train(SPEC, root, 2, False, nodes=2, setup=crash_after_snapshot(5))
    return root


@pytest.fixture
def crashed(crashed_once, tmp_path):
    """Step 4 is in the store, and steps 4 and 5 are in memory."""
    return shutil.copytree(crashed_once.parent, tmp_path / "copy") / "volume"


def test_a_pod_holds_four_copies_of_weights_and_moments(crashed, reference):
    parameters = sum(tensor.numel() for tensor in reference.unbroken.weights().values())

    held = sum(path.stat().st_size for path in memory_of(crashed, 0).iterdir() if not path.suffix)

    assert held == pytest.approx(4 * 12 * parameters / 2, rel=0.01)


def damage(*places):
    return lambda root: [flip_a_byte(path) for place in places for path in slots_at(root, *place)]


def cut_short(root):
    os.truncate(slots_at(root, 0, 5)[0], 100)


def damage_a_label(root):
    flip_a_byte(slots_at(root, 1, 5)[0].with_suffix(".label"))


def swap_the_pods(root):
    first, second, aside = (memory_of(root, node) for node in range(3))
    for source, target in ((first, aside), (second, first), (aside, second)):
        source.rename(target)


@pytest.mark.parametrize(
    ("fault", "origin", "message"),
    [
        pytest.param(damage((1, 5)), ("Peer", 5), "rank 1's part does not match its checksum"),
        pytest.param(damage((1, 5), (0, 5, "peer")), ("Memory", 4), "Step 5: rank 1's part does not", marks=CI),
        pytest.param(damage((1, 5), (0, 5, "peer"), (1, 4), (0, 4, "peer")), ("Store", 4), "in the store", marks=SLOW),
        pytest.param(cut_short, ("Peer", 5), "rank 0's part does not match", marks=SLOW),
        pytest.param(damage_a_label, ("Peer", 5), "its label does not match", marks=SLOW),
        pytest.param(swap_the_pods, ("Memory", 5), "", marks=SLOW),
        pytest.param(lose_both_pods, ("Store", 4), "", marks=SLOW),
        pytest.param(damage_the_store, ("Memory", 5), "", marks=SLOW),
    ],
)
def test_a_resume_falls_back_as_far_as_it_must(crashed, reference, fault, origin, message):
    fault(crashed)

    run = train(SPEC, crashed, 2, nodes=2, attempt=2)

    assert resumed_from(run) == origin
    assert message in said(run) if message else not said(run)
    reference.check(run)


@pytest.mark.parametrize(
    ("change", "ranks", "origin", "message"),
    [
        pytest.param({}, 1, ("Store", 4), "ranks was 2 and is now 1", marks=CI),
        pytest.param({"zero": {"stage": 3}}, 2, ("Store", 4), "zero.stage was", marks=SLOW),
        pytest.param({"optimizer": {"learningRate": 0.1}}, 2, ("Store", 4), "optimizer.learningRate", marks=SLOW),
        pytest.param({"microBatchSize": 1, "activationCheckpointing": True}, 2, ("Memory", 5), "", marks=SLOW),
    ],
)
def test_only_a_change_that_leaves_the_state_as_it_is_goes_on_from_memory(crashed, change, ranks, origin, message):
    run = train(
        job(SPEC["checkpoint"], top={"uid": "a-job"}, steps=6, **change), crashed, ranks, nodes=ranks, attempt=2
    )

    assert resumed_from(run) == origin
    assert message in said(run) if message else not said(run)
    assert {change.step for change in history(crashed)[0].manifest.provenance.changes} == {origin[1]}


@pytest.mark.slow
def test_a_snapshot_is_not_taken_up_on_a_volume_that_was_emptied(crashed, reference):
    shutil.rmtree(crashed)

    run = train(SPEC, crashed, 2, nodes=2, attempt=2)

    assert resumed_from(run) == ("Start", 0) and "the store has another history" in said(run)
    reference.check(run)


@pytest.mark.slow
def test_a_replaced_attempts_snapshot_is_not_used_past_its_successors_start(crashed, reference, tmp_path):
    away = memory_of(crashed, 1).rename(tmp_path / "away")
    shutil.rmtree(memory_of(crashed, 0))
    assert resumed_from(train(SPEC, crashed, 2, False, nodes=2, attempt=2, setup=crash_after_snapshot(5)))[1] == 4
    shutil.rmtree(memory_of(crashed, 1))
    away.rename(memory_of(crashed, 1))
    damage((0, 5, "peer"))(crashed)

    run = train(SPEC, crashed, 2, nodes=2, attempt=3)

    assert resumed_from(run) == ("Peer", 4) and "a later attempt went on from an earlier step" in said(run)
    reference.check(run)


@pytest.mark.parametrize(
    ("owner", "name", "loses_pod", "origin"),
    [
        pytest.param(host_copy.Transfer, "run", False, ("Memory", 2), marks=CI),
        pytest.param(Peers, "swap", False, ("Memory", 3), marks=SLOW),
        pytest.param(Peers, "swap", True, ("Peer", 2), marks=SLOW),
    ],
)
def test_a_kill_during_a_snapshot_leaves_the_one_before(tmp_path, reference, owner, name, loses_pod, origin):
    spec, root = job(EACH_STEP, steps=6), tmp_path / "volume"
    train(spec, root, 2, False, nodes=2, setup=in_snapshot(3, owner, name, die, rank=1))
    if loses_pod:
        shutil.rmtree(memory_of(root, 1))

    run = train(spec, root, 2, nodes=2)

    assert resumed_from(run) == origin
    assert ("Step 3: " in said(run)) == (origin[1] == 2)
    reference.check(run)


@pytest.mark.slow
def test_nothing_that_a_broken_gpu_may_have_computed_is_gone_on_from(tmp_path):
    spec, root = job(EACH_STEP, steps=9), tmp_path / "volume"

    def break_gpu(loop):
        loop.checkpoints._snapshots._finish()
        Path(os.environ[rundir.RUN_DIR_VARIABLE], rundir.BROKEN_GPU).touch()

    train(spec, root, 2, False, nodes=2, setup=[before_step(3, break_gpu, rank=1), crash_after_snapshot(6)])
    shutil.rmtree(memory_of(root, 1))

    assert resumed_from(train(spec, root, 2, nodes=2)) == ("Peer", 2)


def shm_of(size):
    return set_value(shutil, "disk_usage", lambda _, usage=shutil.disk_usage: usage("/")._replace(free=size), rank=1)


def fills_up(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("fault", "kinds", "message"),
    [
        pytest.param(shm_of(600_000), {"own"}, "not copied to a peer", marks=CI),
        pytest.param(set_value(cores, "available_memory_bytes", lambda: 1000, 1), set(), "Each pod needs", marks=SLOW),
        pytest.param(before_call(os, "posix_fallocate", fills_up, rank=1), set(), "has run out of", marks=SLOW),
    ],
)
def test_too_little_memory_gives_up_a_tier(tmp_path, reference, fault, kinds, message):
    spec, root = job({**EACH_STEP, "everySteps": 2}, steps=6), tmp_path / "volume"

    first = train(spec, root, 2, nodes=2, setup=[fault, stop_after(5)])

    assert message in said(first, "SnapshotsLackMemory")
    assert {path.stem.rpartition("-")[2] for node in (0, 1) for path in memory_of(root, node).iterdir()} == kinds
    reference.check(train(spec, root, 2, nodes=2))


@pytest.mark.slow
@pytest.mark.parametrize(("shortages", "kinds"), [(1, {"own"}), (2, set())])
def test_each_kill_for_memory_gives_up_a_tier_once_the_snapshot_is_loaded(crashed, shortages, kinds):
    run = train(
        SPEC | {"memoryShortages": shortages}, crashed, 2, False, nodes=2, attempt=2, setup=crash_after_snapshot(5)
    )

    assert resumed_from(run) == ("Memory", 5)
    assert {path.stem.rpartition("-")[2] for path in memory_of(crashed, 0).iterdir()} == kinds


@pytest.mark.slow
def test_left_to_itself_it_takes_snapshots_and_then_waits_for_its_clock(tmp_path):
    taken = []

    def watch(loop):
        own = loop.checkpoints._snapshots
        wait_until(lambda: not own.is_busy)
        taken.append(own._newest and own._newest.label.step)
        assert taken == [None, 1, 2, 3, 3, 3][: len(taken)]

    slow = before_call(Snapshots, "_run", lambda _, snapshot, *__: setattr(snapshot, "stall_seconds", 100))
    run = train(job({"memory": {}}, steps=6), tmp_path / "volume", 2, nodes=2, setup=[slow, before_step(None, watch)])

    assert run.told(rundir.SNAPSHOT)[0]["step"] == 3
