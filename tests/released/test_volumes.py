"""The checkpoints and token caches of every release open, and the run goes on to the losses that the release had."""

import json
import shutil

import pytest

from tests.released import record

VOLUMES = sorted(record.FOLDER.glob("*/volumes/*.json"))


def name(path):
    return f"{path.parents[1].name}-{path.stem}"


def tolerance(job):
    return 1e-2 if job["trainer"].get("precision") == "bf16" else 1e-5


def resume(path, root, **options):
    shutil.copytree(path.with_suffix(""), root, dirs_exist_ok=True)
    return record.train(json.loads(path.read_text())["job"], root, path.parents[1], attempt=2, **options)


@pytest.mark.parametrize("path", VOLUMES, ids=name)
def test_a_stopped_job_goes_on_to_the_same_losses(path, tmp_path):
    recorded = json.loads(path.read_text())
    run = resume(path, tmp_path)

    assert min(line["step"] for line in run.metrics if line["attempt"] == 2) == recorded["savedStep"] + 1
    assert "Tokenising" not in run.output
    assert list(run.losses.values()) == pytest.approx(recorded["losses"], abs=tolerance(recorded["job"]))
    assert run.weights()


@pytest.mark.parametrize("path", [path for path in VOLUMES if path.stem in ("zero1", "lora")], ids=name)
def test_the_same_job_has_the_same_losses_from_the_start(path, tmp_path):
    recorded = json.loads(path.read_text())
    run = record.train(recorded["job"], tmp_path, path.parents[1])
    assert list(run.losses.values()) == pytest.approx(recorded["losses"], abs=tolerance(recorded["job"]))


@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_a_new_field_makes_another_run_only_once_it_is_set(dropout, tmp_path):
    def add_the_field():
        from typing import Annotated

        from oarlock.api.additions import Added
        from oarlock.api.trainer import Lora, Trainer
        from oarlock_trainer.identity import materials

        class LaterLora(Lora):
            dropout: Annotated[float, Added(99)] = 0.0

        class LaterTrainer(Trainer):
            lora: LaterLora

        def with_the_field(spec, fingerprint=materials.fingerprint_of_settings):
            fields = spec.as_written()
            fields["lora"]["dropout"] = dropout
            return fingerprint(LaterTrainer.model_validate(fields))

        materials.fingerprint_of_settings = with_the_field

    run = resume(record.FOLDER / "7c46244/volumes/lora.json", tmp_path, setup=[add_the_field], check=False)
    if dropout:
        assert "holds another run" in run.failure
        assert '"dropout": 0.1' in run.failure
    else:
        assert (run.exit_codes, max(run.losses)) == ([0, 0], 5), run.output
