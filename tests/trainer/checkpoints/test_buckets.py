"""The real trainer with its store in a bucket. Each node has a disk of its own, and each attempt new pods."""

import itertools
import re

import pytest
import torch

from oarlock.formats import files
from oarlock.formats.bucket import parts
from oarlock.formats.bucket.store import BucketStore, BucketWriter
from oarlock.formats.folder import FolderStore
from oarlock_trainer.checkpoints import cadence, checkpointer
from oarlock_trainer.data import cache
from sandbox import buckets
from sandbox.harness import CORPUS, before_step, job, start, stop_after, train
from tests.trainer.checkpoints.setups import before_call, reasons, set_value, steps_trained, wait_until
from tests.trainer.specimens import ROWS, write_rows

CI = [pytest.mark.slow, pytest.mark.ci]
SMALL_PARTS = set_value(parts, "PART_BYTES", 2**15)


class Runs:
    def __init__(self, bucket, folder):
        self.root, self._folders = bucket / "run", (folder / str(number) for number in itertools.count())
        self.store = BucketStore(self.root)

    def spec(self, checkpoint=(), **fields):
        return job({"storage": {"url": str(self.root)}, "everySteps": 2, **dict(checkpoint)}, **{"steps": 6} | fields)

    def start(self, spec=None, ranks=2, nodes=None, setup=(), env=None):
        return start(
            spec or self.spec(), next(self._folders), ranks, nodes=nodes or ranks, setup=[SMALL_PARTS, *setup], env=env
        )

    def train(self, *arguments, check=True, **options):
        return self.start(*arguments, **options).wait(check)

    def steps(self):
        return [entry.step for entry in self.store.history()]

    def folders(self):
        return [name[:-9] for name in self.root.children()[1] if name.startswith(("step-", "final-"))]


@pytest.fixture
def runs(bucket, tmp_path):
    return Runs(bucket, tmp_path)


def upload(folder, target):
    for name in files.files_under(folder):
        (target / name).upload(folder / name)
    return str(target)


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(bytes(data))


def optimizer_part(entry):
    """One in the middle, which holds nothing but values."""
    return entry.folder / "zero_pp_rank_1_mp_rank_00_optim_states.pt.00002"


def never_tokenises():
    cache.write = None


def test_new_pods_go_on_from_a_bucket_that_falters_and_end_as_a_volume_does(runs, reference, falter):
    falter(buckets.flaky(share=0.1))
    runs.train(setup=[stop_after(3)])
    run = runs.train(setup=[never_tokenises])
    falter(None)

    reference.check(run)
    assert (steps_trained(run), reasons(run)) == ([4, 5, 6], ["Published"])
    assert runs.folders() == ["final-000006-w2", "step-000004-w2", "step-000006-w2"]
    assert run.events[0]["message"] == f"The model is in {runs.store.model().folder}"
    assert not list(run.root.rglob("*.pt*")), "a checkpoint touched a pod's disk"
    assert runs.train().metrics == run.metrics


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((2, {"zero": {"stage": 3}}), (3, {"zero": {"stage": 1}})),
        pytest.param(
            (2, {"parallel": {"tensor": 2}}), (2, {"parallel": {"pipeline": 2}, "zero": {"stage": 0}}), marks=CI
        ),
        pytest.param((1, {"zero": {"stage": 0}}), (2, {"zero": {"stage": 3}}), marks=pytest.mark.slow),
    ],
)
def test_a_resume_works_at_any_layout(runs, reference, before, after):
    runs.train(runs.spec(**before[1]), before[0], setup=[stop_after(3)])
    run = runs.train(runs.spec(**after[1]), after[0])

    assert run.losses == pytest.approx(reference.unbroken.losses, abs=1e-5)
    torch.testing.assert_close(run.weights(), reference.unbroken.weights(), rtol=0, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("fields", [{"precision": "bf16"}, {"lora": {"rank": 2}, "zero": {"stage": 3}}], ids=str)
def test_a_resume_is_exact_in_other_forms_of_state(runs, fields, tmp_path):
    runs.train(runs.spec(**fields), setup=[stop_after(3)])
    run, unbroken = runs.train(runs.spec(**fields)), train(job(steps=6, **fields), tmp_path / "volume", 2)
    assert run.losses == unbroken.losses
    torch.testing.assert_close(run.weights(), unbroken.weights(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "damage", [flip_a_byte, pytest.param(lambda path: path.parent.delete(path.name), marks=CI)], ids=["flipped", "gone"]
)
def test_damage_falls_back_and_damage_to_all_fails_the_job(runs, reference, damage):
    runs.train(setup=[stop_after(4)])
    newest, older = runs.store.history()
    good = optimizer_part(older).read_bytes()
    damage(optimizer_part(newest)), damage(optimizer_part(older))
    assert re.match(
        "CheckpointUnusable: no checkpoint .* verifies.*step-000004.*step-000002", runs.train(check=False).failure
    )
    assert runs.steps() == [4, 2]

    optimizer_part(older).write_bytes(good)
    run = runs.train()

    assert (steps_trained(run), reasons(run)[0]) == ([3, 4, 5, 6], "CheckpointDamaged")
    reference.check(run)


def test_a_replaced_attempt_that_wakes_in_its_commit_changes_nothing(runs, reference, tmp_path):
    paused, go_on = tmp_path / "paused", tmp_path / "go-on"
    hold = before_call(BucketWriter, "commit", lambda *_: (paused.touch(), wait_until(go_on.exists)))
    zombie = runs.start(runs.spec({"everySteps": 1, "keepLast": 1}, steps=100), setup=[hold])
    wait_until(paused.exists)
    run = runs.train()
    before = runs.store.history(), runs.store.model(), runs.folders()
    go_on.touch()

    assert "Superseded: a later attempt has taken over" in zombie.wait(check=False).output
    assert (runs.store.history(), runs.store.model(), runs.folders()) == before
    reference.check(run)


def test_training_goes_on_through_an_outage_and_the_last_save_waits_for_its_end(runs, reference, falter, tmp_path):
    away = tmp_path / "away"
    falter(lambda *_: "reset" if away.exists() else None)
    impatient = [set_value(checkpointer, "SAVE_PATIENCE_SECONDS", 0), set_value(cadence, "FIRST_RETRY_SECONDS", 0.1)]
    run = runs.start(setup=[*impatient, before_step(1, lambda _: away.touch())])
    wait_until(lambda: any("Saving step 6 failed" in event["message"] for event in run.events))
    assert "will be tried again: cannot write s3://" in run.told("checkpoint")[0]["error"]

    away.unlink()

    reference.check(run.wait())
    assert (runs.folders(), run.told("checkpoint")[0]["error"]) == (["final-000006-w1", "step-000006-w1"], None)


@pytest.mark.parametrize(
    ("url", "fault", "told"),
    [
        ("s3://no-such-bucket/run", None, "the bucket does not exist"),
        (None, lambda method, *_: "deny" if method == "PUT" else None, "may not write there"),
    ],
)
def test_a_bucket_that_will_not_do_fails_the_job_before_any_work(runs, falter, url, fault, told):
    falter(fault)
    run = runs.train(runs.spec({"storage": {"url": url}} if url else {}), check=False, setup=[never_tokenises])
    assert re.match(f"InvalidConfig: s3://.*{told}", run.failure)


def test_another_runs_bucket_is_refused_and_left_alone(runs):
    runs.train(setup=[stop_after(2)])
    before = runs.store.history()
    failure = runs.train(runs.spec(seed=1), check=False).failure
    assert re.match("CheckpointUnusable: s3://.* holds another run.*another checkpoint.storage.url", failure)
    assert runs.store.history() == before


def test_a_model_and_data_from_a_bucket_are_fetched_once_a_pod_and_train_as_their_files_do(
    runs, bucket, falter, specimens, tmp_path
):
    folder, asked = tmp_path / "data", []
    folder.mkdir()
    for name, rows in {"b.jsonl": ROWS[:6], "a é.jsonl": ROWS[6:], "eval.jsonl": ROWS[:2]}.items():
        write_rows(folder / name, rows)

    def fields(model, data):
        return {"model": {"nameOrPath": model}, "data": {"train": f"{data}/*.jsonl", "eval": f"{data}/eval.jsonl"}}

    model = specimens.folder("llama")
    upload(model, bucket / "models/base-1")
    spec = runs.spec(**fields(f"{bucket}/models/base-*", upload(folder, bucket / "data")))
    falter(lambda _, path, headers: asked.append(path) if headers.get("Range", "").startswith("bytes=0-") else None)
    run = runs.train(spec, ranks=4, nodes=2)

    expected = train(job(steps=6, **fields(str(model), folder)), tmp_path / "volume", 4)
    assert (run.losses, run.metrics[-1]["eval_loss"]) == (expected.losses, expected.metrics[-1]["eval_loss"])
    assert sum(path.endswith("base-1/model.safetensors") for path in asked) == 2
    ours, theirs = (store.model().record.provenance for store in (runs.store, FolderStore(expected.root)))
    assert (ours.model, ours.train.content) == (theirs.model, theirs.train.content)


def test_changed_data_or_weights_in_a_bucket_are_another_run_on_a_volume_too(bucket, specimens, tmp_path):
    model = upload(specimens.folder("llama"), bucket / "model")
    (bucket / "text.txt").upload(CORPUS)
    spec = job(steps=6, model={"nameOrPath": model}, data={"train": f"{bucket}/text.txt"})
    train(spec, tmp_path, setup=stop_after(2))

    (bucket / "text.txt").write_bytes(CORPUS.read_bytes().swapcase())
    assert "the data has changed" in train(spec, tmp_path, check=False).failure
    (bucket / "text.txt").upload(CORPUS)
    flip_a_byte(bucket / "model/model.safetensors")
    assert "the weights in s3://" in train(spec, tmp_path, check=False).failure

    upload(specimens.folder("llama"), bucket / "model")
    assert steps_trained(train(spec, tmp_path)) == [3, 4, 5, 6]
    assert len(list(tmp_path.glob("cache/model-*"))) == 1


def test_a_fork_goes_from_either_kind_of_store_to_the_other(runs, bucket, reference, tmp_path):
    from_claim = {"startFrom": {"claimName": "other", "restore": "All"}, "keepLast": 3, "everySteps": 1}
    runs.train(runs.spec(from_claim, top={"startFromDir": str(reference.stopped)}), setup=[stop_after(5)])
    before = runs.root.walk()

    run = train(job({"startFrom": {"url": f"{bucket}/r*", "restore": "All"}}, steps=6), tmp_path / "volume", 2)

    assert (steps_trained(run), runs.root.walk()) == ([6], before)
    torch.testing.assert_close(run.weights(), reference.unbroken.weights(), rtol=0, atol=0)


def test_a_volumes_model_is_published_once_and_the_next_job_finds_it_by_its_record(
    bucket, reference, finished, tmp_path
):
    spec, store = job({"everySteps": 2, "publish": {"url": f"{bucket}/out"}}, steps=6), BucketStore(bucket / "out")
    train(spec, finished)
    first = store.model()
    train(spec, finished)
    assert store.model() == first
    assert (first.folder / "model.safetensors").read_bytes() == (finished / "final/model.safetensors").read_bytes()

    spec["trainer"]["steps"] = 7
    assert reasons(train(spec, finished, 2))[-1] == "Published"
    assert (store.model().record.step, store.changes_to(first)) == (7, ([], []))

    def first_loss(name):
        return train(job(steps=1, model={"nameOrPath": name}), tmp_path / str(len(name))).losses

    assert first_loss(f"{bucket}/out/final") == first_loss(str(finished / "final"))


def test_a_damaged_or_unused_token_cache_in_the_bucket_is_made_again_or_removed(runs, reference):
    runs.train(runs.spec(data={"eval": str(CORPUS.with_name("harness.py"))}), setup=[stop_after(2)])
    caches = runs.root / "cache"
    assert len(caches.children()[1]) == 2
    for name in caches.walk():
        if name.endswith("/tokens.00000"):
            flip_a_byte(caches / name)
    (caches / "notes/mine.txt").write_bytes(b"theirs")

    reference.check(runs.train())

    assert len({name.rpartition("/")[0] for name in caches.walk() if name.endswith(".00000")}) == 1
    assert (caches / "notes/mine.txt").read_bytes() == b"theirs"


@pytest.mark.slow
@pytest.mark.ci
def test_traces_and_trackers_outlive_the_pods(runs):
    logging = {"trackers": ["tensorboard", "wandb"]}
    spec = runs.spec(logging=logging, profile={"wait": 0, "warmup": 1, "active": 1})
    runs.train(spec, setup=[stop_after(3)], env={"WANDB_MODE": "offline"})
    run_id = (runs.root / "wandb/run-id").read_bytes().decode()
    runs.train(spec, env={"WANDB_MODE": "offline"})

    kept = list(runs.root.walk())
    assert {name.split("/")[-1][:6] for name in kept if name.startswith("profiles/")} == {"rank-0", "rank-1"}
    assert sum(name.startswith("tensorboard/events") for name in kept) == 2
    assert sum(name.endswith(f"run-{run_id}.wandb") for name in kept) == 2
