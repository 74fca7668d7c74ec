"""The trainer's job as a bare DeepSpeed loop, and on the Hugging Face Trainer. Each runs on every rank."""

import json
import os
import time
from pathlib import Path
from typing import Any

import deepspeed
import torch
import transformers

from oarlock.api.base import Json
from oarlock_trainer.deepspeed_adapter import startup
from oarlock_trainer.runtime import devices


class Baseline:
    """Logs the lines of metrics.jsonl that the benchmark reads."""

    def __init__(self, job: Json, config: Json, vocabulary: int) -> None:
        self.spec, self.config = job["trainer"], config
        self.group = startup.join(job["gpusPerNode"])
        self.model_config = transformers.AutoConfig.for_model(**self.spec["model"]["config"], vocab_size=vocabulary)
        samples = self.spec["steps"] * self.spec["globalBatchSize"]
        self.tokens = torch.randint(vocabulary, (samples, self.spec["data"]["sequenceLength"]))

    def log(self, step: int) -> None:
        if self.group.leads and step % self.spec["logging"]["everySteps"] == 0:
            if devices.is_gpu(self.group.device):
                torch.cuda.synchronize()
            line = {
                "step": step,
                "time": time.time(),
                "peak_memory_bytes": devices.peak_memory_bytes(self.group.device),
            }
            with Path(os.environ["OARLOCK_CHECKPOINT_DIR"], "metrics.jsonl").open("a") as file:
                print(json.dumps(line), file=file)

    def bare_loop(self) -> None:
        model = transformers.AutoModelForCausalLM.from_config(self.model_config).to(self.group.device)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        engine = deepspeed.initialize(model=model, optimizer=optimizer, config=self.config)[0]
        own = self.tokens[self.group.rank :: self.group.size].to(self.group.device)
        for batch in own.split(self.spec["microBatchSize"]):
            engine.backward(engine(input_ids=batch, labels=batch, use_cache=False).loss)
            ends_step = engine.is_gradient_accumulation_boundary()
            engine.step()
            if ends_step:
                self.log(engine.global_steps)

    def hugging_face_trainer(self) -> None:
        log, gpu = self.log, devices.is_gpu(self.group.device)

        class Logs(transformers.TrainerCallback):  # type: ignore[misc]
            def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
                log(state.global_step)

        arguments = transformers.TrainingArguments(
            output_dir=os.environ["OARLOCK_CHECKPOINT_DIR"],
            deepspeed=self.config,
            use_cpu=not gpu,
            max_steps=self.spec["steps"],
            per_device_train_batch_size=self.spec["microBatchSize"],
            gradient_accumulation_steps=self.config["gradient_accumulation_steps"],
            bf16=self.config["bf16"]["enabled"],
            optim="adamw_torch_fused",
            logging_steps=self.spec["logging"]["everySteps"],
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
            dataloader_pin_memory=gpu,
        )
        self.model_config.use_cache = False
        model = transformers.AutoModelForCausalLM.from_config(self.model_config)
        rows = [{"input_ids": row, "labels": row} for row in self.tokens]
        trainer = transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[Logs()])
        trainer.train()
        assert isinstance(trainer.model_wrapped, deepspeed.DeepSpeedEngine), "it fell back to another engine"
        assert trainer.accelerator.num_processes == self.group.size
