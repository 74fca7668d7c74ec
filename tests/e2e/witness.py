"""Mounted as `sitecustomize`: writes down the samples that each rank's model is really given, step by step.

The first $PAUSED_ATTEMPTS attempts pause after a few steps until they are asked to stop, so no resize comes too late.
"""

import json
import os
import time

import torch

from oarlock_agent import client

STEPS_BEFORE_PAUSE = 7
_PADDING_TOKENS = 2
_report, _samples, _steps = client.report, [], []


def note_samples(module, inputs):
    if isinstance(module, torch.nn.Embedding) and module.training:  # Not the start-up proofs.
        _samples.extend(row for row in inputs[0].tolist() if len(row) > _PADDING_TOKENS)


def report(step, *arguments, **metrics):
    _report(step, *arguments, **metrics)
    if _samples:
        with (client.checkpoint_dir() / f"seen-{client.attempt()}-{os.environ['RANK']}").open("a") as file:
            print(json.dumps([step, _samples]), file=file)
        _samples.clear()
        _steps.append(step)
    pauses = client.attempt() <= int(os.environ["PAUSED_ATTEMPTS"]) and len(_steps) >= STEPS_BEFORE_PAUSE
    while pauses and not client.stop_requested():
        (client.checkpoint_dir() / f"paused-{client.attempt()}").touch()
        time.sleep(0.1)


torch.nn.modules.module.register_module_forward_pre_hook(note_samples)
client.report = report
