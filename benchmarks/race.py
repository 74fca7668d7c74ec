"""Trains one workload on one device with Oarlock, the Hugging Face Trainer or TRL, each in a process of its own."""

import functools
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.workloads import Workload
from oarlock.api.base import Json
from sandbox import harness

PEERS = harness.REPOSITORY / ".venv/peers"


class Result(NamedTuple):
    tokens_per_second: float
    peak_memory_bytes: int
    utilization: float | None = None


Contender = Callable[[Workload, int], Result]
"""Takes the number of GPUs, which is 0 or 1."""


class _Clock:
    """Runs in the contender's process, and ends it after the timed steps, so that nothing is saved."""

    def __init__(self, workload: Workload, gpus: int) -> None:
        self._steps, self._gpus, self._step, self._began = workload.timed_steps, gpus, 0, 0.0

    def step_begins(self, *_: object, **__: object) -> None:
        import torch

        from oarlock_trainer.runtime import devices

        self._step += 1
        if self._gpus and self._step in (self._steps.start, self._steps.stop):
            torch.cuda.synchronize()
        if self._step == self._steps.start:
            self._began = time.perf_counter()
        if self._step == self._steps.stop:
            memory = devices.peak_memory_bytes(torch.device("cuda" if self._gpus else "cpu"))
            figures = json.dumps([time.perf_counter() - self._began, memory])
            Path(os.environ["OARLOCK_CHECKPOINT_DIR"], "figures.json").write_text(figures)
            os._exit(0)


def _use_threads(count: int) -> None:
    import torch

    torch.set_num_threads(count)


def _run(workload: Workload, gpus: int, setup: Callable[[], None], trainer: Json) -> Result:
    with tempfile.TemporaryDirectory() as name:
        folder, cores = Path(name), int(os.environ.get("OMP_NUM_THREADS", len(os.sched_getaffinity(0))))
        setups = [functools.partial(_use_threads, cores), setup]
        run = harness.train(workload.job(folder, gpus, **trainer), folder / "volume", setup=setups)
        for event in run.events:
            print(f"  {event['reason']}: {event['message']}", flush=True)
        seconds, memory = json.loads((run.root / "figures.json").read_text())
        utilization = run.metrics[-1].get("model_flops_utilization") if run.metrics else None
    return Result(workload.timed_tokens / seconds, memory, utilization)


def oarlock(**trainer: object) -> Contender:
    def run(workload: Workload, gpus: int) -> Result:
        return _run(workload, gpus, harness.before_step(None, _Clock(workload, gpus).step_begins), trainer)

    return run


def peer(library: str = "transformers", compile_backend: str | None = None, **arguments: object) -> Contender:
    """`arguments` are for TrainingArguments, or for TRL's SFTConfig."""

    def run(workload: Workload, gpus: int) -> Result:
        return _run(workload, gpus, functools.partial(_train, workload, gpus, library, compile_backend, arguments), {})

    return run


def _train(workload: Workload, gpus: int, library: str, compile_backend: str | None, arguments: Json) -> None:
    """With no DeepSpeed, which on one device would only slow it."""
    sys.path.append(str(PEERS))
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"):
        del os.environ[name]
    import datasets
    import transformers

    from oarlock_trainer.model import tokenizer

    micro = arguments.get("per_device_train_batch_size", workload.micro_batch_size)
    settings = {
        "output_dir": os.environ["OARLOCK_CHECKPOINT_DIR"],
        "use_cpu": not gpus,
        "bf16": bool(gpus),
        "tf32": bool(gpus) or None,
        "gradient_checkpointing": False,
        "max_steps": workload.timed_steps.stop,
        "per_device_train_batch_size": micro,
        "gradient_accumulation_steps": workload.batch_size // micro,
        "learning_rate": 1e-5,
        "optim": "adamw_torch_fused",
        "logging_steps": workload.steps_per_epoch,
        "logging_nan_inf_filter": False,
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
        "dataloader_pin_memory": bool(gpus),
        **arguments,
    }
    clock, words = transformers.TrainerCallback(), tokenizer.load(None)
    clock.on_step_begin = _Clock(workload, gpus).step_begins
    parts = {"train_dataset": datasets.Dataset.from_list(workload.rows()), "callbacks": [clock]}
    model = _model(workload, gpus, compile_backend)
    if library == "trl":
        import trl

        config = trl.SFTConfig(max_length=None, dataset_kwargs={"skip_prepare_dataset": True}, **settings)
        trl.SFTTrainer(model, config, processing_class=words, **parts).train()
    else:
        # Padding comes last, so it needs no mask, and without one the flash kernels apply.
        collator = transformers.DataCollatorForSeq2Seq(words, pad_to_multiple_of=8 if gpus else None)

        def collate(rows: list[Json]) -> Json:
            return {name: value for name, value in collator(rows).items() if name != "attention_mask"}

        transformers.Trainer(model, transformers.TrainingArguments(**settings), collate, **parts).train()


def _model(workload: Workload, gpus: int, compile_backend: str | None) -> Any:
    import torch
    import transformers

    lora, config = workload.trainer.get("lora"), transformers.AutoConfig.for_model(**workload.model, use_cache=False)
    if gpus and workload.chats:
        torch.backends.cuda.enable_cudnn_sdp(False)
    with torch.device("cuda" if gpus else "cpu"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype="bfloat16" if lora and gpus else "float32")
    layers = model.model.layers
    if compile_backend:  # Each layer and the loss, which is as fast as the whole model and compiles in far less time.
        model.loss_function = torch.compile(model.loss_function, backend=compile_backend, dynamic=workload.chats)
    if lora:
        import peft

        adapters = peft.LoraConfig(task_type="CAUSAL_LM", r=lora["rank"], target_modules="all-linear")
        model = peft.get_peft_model(model, adapters, autocast_adapter_dtype=False)
    for layer in layers if compile_backend else ():
        layer.compile(backend=compile_backend, dynamic=workload.chats)
    return model
