"""Gives a Hugging Face `Trainer` progress, hang detection, a save on notice, and resume.

    trainer = Trainer(args=TrainingArguments(output_dir=client.checkpoint_dir(), ...), callbacks=[OarlockCallback()])
    trainer.train(resume_from_checkpoint=last_checkpoint())

Only a user's script imports this module, so the agent itself still needs nothing but the standard library.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from oarlock_agent import client

_WHOLE = "oarlock-whole"
_METRICS = {"loss": "loss", "eval_loss": "eval_loss", "learning_rate": "learning_rate", "grad_norm": "gradient_norm"}


def last_checkpoint(output_dir: str | os.PathLike[str] | None = None) -> str | None:
    """The newest one that every rank finished writing. `resume_from_checkpoint=True` would take a torn one."""
    folders = Path(output_dir or client.checkpoint_dir()).glob("checkpoint-*")
    steps = {int(match[1]): folder for folder in folders if (match := re.fullmatch(r"checkpoint-(\d+)", folder.name))}
    # Without any mark, they were saved without this callback, or save_total_limit removed the marked one just before.
    for sign in (_WHOLE, "trainer_state.json"):
        whole = [step for step, folder in steps.items() if (folder / sign).exists()]
        if whole:
            return str(steps[max(whole)])
    return None


class OarlockCallback(TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self._stopping = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        client.stop_requested()  # from here on, a stop waits for the end of a step

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        client.report(state.global_step, total_steps=state.max_steps)
        if client.should_stop():
            self._stopping = control.should_save = True

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any] | None = None, **_: Any) -> None:
        metrics = {ours: logs[theirs] for theirs, ours in _METRICS.items() if logs and theirs in logs}
        client.report(state.global_step, total_steps=state.max_steps, **metrics)

    def on_prediction_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        client.heartbeat("evaluating")

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        client.should_stop()  # a collective: past it, every rank has written its files
        folder = Path(args.output_dir) / f"checkpoint-{state.global_step}"
        if state.is_world_process_zero and folder.is_dir():
            (folder / _WHOLE).touch()
            client.checkpoint_saved(state.global_step)
        if self._stopping:
            raise SystemExit(0)  # what follows `train()` must not take a stopped run for a finished one
