"""How the spec's fields and a DeepSpeed config become one, and the learning rates that follow."""

import json
import math

import pytest
import torch

from oarlock.api.trainer import Trainer
from oarlock.formats import settings
from oarlock.formats.errors import InvalidConfig
from oarlock_trainer.engines import optimization


def resolved(deepspeed=None, ranks=2, gpu=True, **fields):
    spec = Trainer.model_validate(
        {"model": {"nameOrPath": "m"}, "data": {"train": "d"}, "steps": 20, "deepspeed": deepspeed or {}, **fields}
    )
    return settings.resolve(settings.reconciled(spec, "bf16" if gpu else "fp32"), ranks, 20, 100, gpu)


def auto(*keys):
    return dict.fromkeys(keys, "auto")


def test_auto_takes_the_specs_values():
    written = {
        **auto(
            "train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping"
        ),
        "fp16": auto("enabled"),
        "bf16": auto("enabled"),
        "optimizer": {"type": "AdamW", "params": auto("lr", "betas", "eps", "weight_decay")},
        "scheduler": {
            "type": "WarmupDecayLR",
            "params": auto("warmup_min_lr", "warmup_max_lr", "warmup_num_steps", "total_num_steps"),
        },
        "zero_optimization": {
            "stage": 3,
            **auto("reduce_bucket_size", "stage3_prefetch_bucket_size", "sub_group_size"),
        },
    }
    fields = {"optimizer": {"learningRate": 0.01, "clipNorm": 2}, "schedule": {"warmupSteps": 5}}
    config = resolved(written, globalBatchSize=32, **fields).deepspeed

    assert "auto" not in json.dumps(config)
    assert [config[key] for key in list(written)[:4]] == [32, 4, 4, 2]
    assert (config["fp16"], config["bf16"]) == ({"enabled": False}, {"enabled": True})
    assert config["optimizer"]["params"] == {"lr": 0.01, "betas": [0.9, 0.95], "eps": 1e-8, "weight_decay": 0.1}
    assert list(config["scheduler"]["params"].values()) == [0, 0.01, 5, 20]
    assert [config["zero_optimization"][key] for key in list(written["zero_optimization"])[:3]] == [3, 10_000, 9000]


def test_a_deepspeed_config_decides_the_fields_that_were_left_out():
    spec = resolved(
        {
            "train_batch_size": 16,
            "train_micro_batch_size_per_gpu": 2,
            "gradient_accumulation_steps": 4,
            "fp16": {"enabled": True, "loss_scale": 0, "initial_scale_power": 10, "loss_scale_window": 7},
            "optimizer": {"type": "Adam", "params": {"lr": 0.02, "weight_decay": 0}},
            "zero_optimization": {"stage": 3, "offload_param": {"device": "cpu"}},
        }
    ).spec
    assert (spec.global_batch_size, spec.micro_batch_size, spec.precision) == (16, 2, "fp16")
    assert (spec.loss_scale.initial, spec.loss_scale.growth_interval) == (1024, 7)
    assert (spec.optimizer.learning_rate, spec.optimizer.weight_decay) == (0.02, 0)
    assert (spec.zero.stage, spec.zero.offload_parameters, spec.zero.offload_optimizer) == (3, True, False)


def test_the_config_shows_the_optimizer_values_that_came_from_defaults():
    params = resolved({"optimizer": {"type": "AdamW"}}).deepspeed["optimizer"]["params"]
    assert params == {"lr": 3e-4, "weight_decay": 0.1, "betas": [0.9, 0.95]}


@pytest.mark.parametrize(
    ("deepspeed", "fields", "message"),
    [
        ({"zero_optimization": {"stage": 3}}, {"zero": {"stage": 2}}, "gives zero.stage 3, but trainer.zero.stage"),
        ({"train_batch_size": 8}, {"globalBatchSize": 64}, "train_batch_size gives globalBatchSize 8, but"),
        ({"bf16": {"enabled": True}}, {"precision": "fp32"}, "bf16.enabled gives precision bf16, but"),
        ({"bf16": {"enabled": False}}, {"precision": "bf16"}, "bf16.enabled gives precision fp32, but"),
        ({"bf16": {"enabled": True}, "fp16": {"enabled": True}}, {}, "but trainer.deepspeed.fp16.enabled gives"),
        ({"gradient_accumulation_steps": 3}, {}, "is 3, but 64 samples per update take 8 on 2 ranks"),
        ({"optimizer": {"type": "Lamb"}}, {}, "optimizer.type must be one of"),
        ({"scheduler": {"type": "OneCycle"}}, {}, "scheduler.type must be one of"),
        ({"zero_optimization": {"stage": 4}}, {}, "zero_optimization.stage: Input should be less"),
        ({"zero_optimization": True}, {}, "zero_optimization must be an object"),
        ({"zero_optimisation": {"stage": 3}}, {}, "zero_optimisation would be ignored. Write zero_optimization"),
        ({"bfloat16": {"enabled": True}}, {}, "bfloat16 would be ignored. Write bf16"),
        ({"zero_optimization": {"offload_param": {"device": "cpu"}}}, {}, "offloadParameters needs stage 3"),
        ({"zero_optimization": {"offload_optimizer": {"device": "nvme"}}}, {}, "NVMe offload"),
        ({"zero_optimization": {"elastic_checkpoint": True}}, {}, "elastic_checkpoint is not supported"),
        ({"checkpoint": {"use_node_local_storage": True}}, {}, "use_node_local_storage is not supported"),
        ({"checkpoint": {"writer": {"type": "fast"}}}, {}, "checkpoint.writer is not supported"),
        ({"steps_per_print": 1}, {"lossScale": {"initial": 4}}, "lossScale is for precision fp16"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(deepspeed, fields, message):
    with pytest.raises(InvalidConfig, match=message):
        resolved(deepspeed, **fields)


@pytest.mark.parametrize(
    ("name", "after_warm_up"),
    [
        ("Constant", lambda done: 1),
        ("WarmupDecay", lambda done: (20 - done) / 16),
        ("Cosine", lambda done: (1 + math.cos(math.pi * (done - 4) / 16)) / 2),
        ("WarmupStableDecay", lambda done: min(1, (20 - done) / 2)),
    ],
)
def test_a_schedule_has_its_shape(name, after_warm_up):
    rate = optimization.schedule(resolved(schedule={"name": name, "warmupSteps": 4}, optimizer={"learningRate": 2}))
    expected = [2 * (done / 4 if done < 4 else after_warm_up(done)) for done in range(20)]
    assert [rate(done) for done in range(20)] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("WarmupLR", {"warmup_max_lr": 0.5, "warmup_min_lr": 0.1, "warmup_type": "linear"}),
        ("WarmupDecayLR", {"warmup_max_lr": 0.5, "total_num_steps": 20}),
        ("WarmupCosineLR", {"total_num_steps": 20, "warmup_min_ratio": 0.2}),
    ],
)
def test_a_deepspeed_scheduler_gives_the_rates_it_would_there_in_any_order(kind, params):
    from deepspeed.runtime import lr_schedules

    params = {**params, "warmup_num_steps": 5}
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.5)
    scheduler, expected = getattr(lr_schedules, kind)(optimizer, **params), []
    for _ in range(20):
        expected.append(optimizer.param_groups[0]["lr"])
        scheduler.step()

    written = {"scheduler": {"type": kind, "params": params}}
    rate = optimization.schedule(resolved(written, optimizer={"learningRate": 0.5}))
    assert [rate(done) for done in reversed(range(20))] == expected[::-1]
