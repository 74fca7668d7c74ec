"""A full GPU, through the whole decision."""

import pytest

from oarlock.decisions.recovery.memory import MOST_MOVES, held_by_others_bytes
from oarlock_agent.protocol import Outcome, WorkerFailure
from tests.unit.builders import TRAINER, job
from tests.unit.simulation import World


def message(free="10.00 MiB", processes="", allocated="76.00 GiB", total="79.11 GiB"):
    return (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of "
        f"{total} of which {free} is free. {processes}Of the allocated memory {allocated} is allocated by PyTorch, "
        "and 512.00 MiB is reserved by PyTorch but unallocated."
    )


def own(size):
    return f"Including non-PyTorch memory, this process has {size} memory in use. "


FULL = message()
CROWDED = message(processes=f"Process 71 has 60.00 GiB memory in use. {own('19.10 GiB')}", allocated="17.00 GiB")
NO_FIGURES = "torch.AcceleratorError: CUDA error: out of memory"


@pytest.mark.parametrize(
    ("text", "gibibytes"),
    [
        (FULL, 0),
        (CROWDED, 60),
        (message(processes="Process 9 has 79.10 GiB memory in use. "), 0),  # Its own, by the node's numbering.
        (message(allocated="20.00 GiB", free="0 bytes"), 59),
        (message(allocated="20.00 GiB", free="55.00 GiB"), 0),
        (message(processes=own("79.10 GiB"), allocated="60.00 GiB"), 0),
        (f"{CROWDED}\nand then\n{message(processes=own('79.10 GiB'))}", 0),
        (NO_FIGURES, None),
        (message(total="9" * 400 + " GiB"), None),
    ],
)
def test_torchs_message_tells_what_others_hold(text, gibibytes):
    held = held_by_others_bytes(text)
    assert (held and round(held / 2**30)) == gibibytes


class Gpus(World):
    """`error` gets a pod and what its trainer was told, and gives the allocator's complaint, if there is one."""

    def __init__(self, error, trainer=(), **spec):
        fields = {"trainer": {**TRAINER, "globalBatchSize": 64, **dict(trainer)}} if trainer is not None else {}
        super().__init__(job(**{"gpusPerNode": 1, "recovery": {"maxRestarts": 1}, **fields, **spec}), steps=12)
        self.error, self.tried = error, {}

    def train(self):
        for machine in (one for one in self.machines.values() if one.trains and one.order.command):
            told = (machine.order.job_file or {}).get("trainer", {})
            layout = self.tried[machine.report.attempt] = (
                told.get("microBatchSize", 4),
                told.get("activationCheckpointing", False),
            )
            if text := self.error(machine, *layout):
                machine.stop(Outcome.FAILED, WorkerFailure("GPUOutOfMemory", text, exit_code=1))
        super().train()

    def end(self):
        return self.run(lambda status: status.has_ended).status

    def said(self, reason):
        return [event.message for event in self.events if event.reason == reason]


def test_the_micro_batch_is_halved_and_then_activations_are_recomputed():
    world = Gpus(lambda _, size, recomputes: (size, recomputes) != (1, True) and FULL, recovery={"maxRestarts": 0})
    status = world.end()

    assert (status.phase, status.total_restarts, world.pods_made) == ("Complete", 0, 2)
    assert list(world.tried.values()) == [(4, False), (2, False), (1, False), (1, True)]
    assert status.adjustments.as_json() == {"microBatchSize": 1, "activationCheckpointing": True}
    assert [failure.charged for failure in status.recent_failures] == [False] * 3
    assert len(world.said("Adjusted")) == 3


LADDERS = {
    "nothing stated": ({}, [(4, False), (2, False), (1, False), (1, True)]),
    "a share of 3": ({"globalBatchSize": 6}, [(4, False), (2, False), (1, False), (1, True)]),
    "a share of 2": ({"globalBatchSize": 4}, [(4, False), (1, False), (1, True)]),
    "a share of 1": ({"globalBatchSize": 2}, [(4, False), (4, True)]),
    "one pipeline": ({"globalBatchSize": 2, "parallel": {"pipeline": 2}}, [(4, False), (1, False), (1, True)]),
    "the default, stated": ({"microBatchSize": 4}, [(4, False), (4, True)]),
    "no recomputation": ({"activationCheckpointing": False}, [(4, False), (2, False), (1, False)]),
    "both": ({"microBatchSize": 8, "activationCheckpointing": True}, [(8, True)]),
    "DeepSpeed's size": ({"deepspeed": {"train_micro_batch_size_per_gpu": 4}}, [(4, False), (4, True)]),
    "DeepSpeed's accumulation": ({"deepspeed": {"gradient_accumulation_steps": 8}}, [(4, False), (4, True)]),
    "auto": ({"deepspeed": {"gradient_accumulation_steps": "auto"}}, [(4, False), (2, False), (1, False), (1, True)]),
}


@pytest.mark.parametrize(("trainer", "ladder"), LADDERS.values(), ids=LADDERS)
def test_only_what_the_user_left_open_is_changed_and_then_the_job_fails(trainer, ladder):
    world = Gpus(lambda *_: FULL, trainer)
    status = world.end()

    assert list(world.tried.values()) == [*ladder, ladder[-1]]
    assert status.message.startswith("GPUOutOfMemory: out of memory twice")


@pytest.mark.parametrize(("text", "trainer"), [(CROWDED, {}), (CROWDED, None), (NO_FIGURES, {})])
def test_a_pod_leaves_a_gpu_that_another_process_holds(text, trainer):
    world = Gpus(lambda machine, *_: machine.view.node == "node-of-pod-2" and text, trainer)
    status = world.end()

    assert (status.phase, status.attempt, status.total_restarts, status.adjustments) == ("Complete", 2, 0, None)
    assert (world.pods_made, status.group.avoid_nodes) == (3, ["node-of-pod-2"])
    assert "node-of-pod-2" in world.said("LeavingNode")[0]


@pytest.mark.parametrize(
    ("text", "spec", "moves"), [(CROWDED, {}, MOST_MOVES), (NO_FIGURES, {}, 1), (CROWDED, {"gpusPerNode": 0}, 0)]
)
def test_moving_ends_when_it_does_not_help(text, spec, moves):
    world = Gpus(lambda _, size, __: size > 2 and text, **spec)
    status = world.end()
    assert (status.phase, status.attempt, status.adjustments.micro_batch_size) == ("Complete", moves + 2, 2)


def test_an_edit_clears_the_adjustments():
    world = Gpus(lambda _, size, __: size == 4 and FULL).run_to_step(2)
    assert world.status.adjustments.micro_batch_size == 2

    world.edit(trainer={**TRAINER, "globalBatchSize": 64, "microBatchSize": 3})

    assert world.end().adjustments is None
    assert list(world.tried.values()) == [(4, False), (2, False), (3, False)]


def test_a_default_that_is_stated_later_takes_the_adjustments_place():
    world = Gpus(lambda machine, *_: machine.report.attempt == 1 and FULL).run_to_step(2)
    world.edit(trainer={**TRAINER, "globalBatchSize": 64, "microBatchSize": 4})
    world.member(0).stop(Outcome.FAILED, WorkerFailure("WorkerCrashed", "boom", exit_code=1))

    assert world.end().adjustments is None
    assert list(world.tried.values()) == [(4, False), (2, False), (4, False)]
