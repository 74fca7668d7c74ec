"""Names that an operator or an agent of one release looks for in the trainer of another."""

import inspect
import json
import pkgutil

import pytest

from oarlock.resources.standby import standby_variables
from oarlock_agent.diagnosis import read_stack
from oarlock_trainer.deepspeed_adapter import on_cpus
from tests.unit.builders import TRAINER, job


def test_the_standby_calls_what_every_trainer_image_has():
    module, function, arguments = json.loads(standby_variables(job(trainer=TRAINER).spec)["OARLOCK_STANDBY"])["call"]

    assert (module, function, set(arguments)) == (
        "oarlock_trainer.warm",
        "preload",
        {"gpus_per_node", "model_types", "lora"},
    )
    inspect.signature(pkgutil.resolve_name(f"{module}:{function}")).bind(**arguments)


@pytest.mark.parametrize(
    "path", ["/opt/oarlock/oarlock_trainer/on_cpus.py", on_cpus.__file__], ids=["7c46244", "today"]
)
def test_a_rank_in_the_trainers_own_gather_is_known_to_wait(path):
    assert "def wait(" in inspect.getsource(on_cpus)
    assert read_stack(
        0, f'Current thread 0x1 (most recent call first):\n  File "{path}", line 9 in wait', False
    ).waiting
