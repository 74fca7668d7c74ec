"""Tiny models that each differ from Llama in a way that matters to a fast path."""

import json

import pytest
import torch

from sandbox import harness
from tests.trainer import reference
from tests.trainer.specimens import ROWS, final_weights, save_model

_SMALL = {**harness.LLAMA, "num_key_value_heads": 2}
CONFIGS = {
    "llama": _SMALL,
    "gpt2": harness.GPT2,
    "t5": {**harness.T5, "decoder_start_token_id": 257},
    "scaled": {**_SMALL, "model_type": "granite", "logits_scaling": 0.125},
    "capped": {
        **_SMALL,
        "model_type": "gemma3_text",
        "head_dim": 8,
        "final_logit_softcapping": 0.25,
        "sliding_window": 8,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "biased": {**harness.LLAMA, "model_type": "phi"},
    "experts": {**_SMALL, "model_type": "mixtral", "num_local_experts": 2},
    "convolutional": {**_SMALL, "model_type": "lfm2", "layer_types": ["conv", "full_attention"]},
    "recurrent": {"model_type": "mamba", "hidden_size": 16, "num_hidden_layers": 1, "state_size": 2},
}
RATE, STEPS, BATCH_SIZE = 0.5, 3, 7


def job(name, folder, specimens, config=(), data=(), **trainer):
    if not (folder / name).exists():
        save_model(folder / name, {**CONFIGS[name], **dict(config)})
    fields = {
        "task": "Seq2Seq" if name == "t5" else "CausalLM",
        "model": {"nameOrPath": str(folder / name), "tokenizer": str(specimens.folder("llama"))},
        "data": {"train": specimens.data, "sequenceLength": 64, "shuffle": False, **dict(data)},
        "steps": STEPS,
        "globalBatchSize": BATCH_SIZE,
        "optimizer": {"name": "SGD", "learningRate": RATE},
        # By default ZeRO-3 would keep tensors as small as these whole.
        "deepspeed": {"zero_optimization": {"stage3_param_persistence_threshold": 0}},
    }
    return harness.job(**fields | trainer)


def assert_trains_as_plain_pytorch(run, model, tolerance=1e-5):
    model = model if isinstance(model, torch.nn.Module) else reference.load(model)
    expected = reference.train(model, ROWS, batch_size=BATCH_SIZE, rates=[RATE] * STEPS, optimizer="SGD")
    assert list(run.losses.values()) == pytest.approx(expected.losses, abs=tolerance)
    assert reference.distance(final_weights(run), expected.weights) < tolerance


def paths(run):
    """As the newest checkpoint has them."""
    return json.loads(max(run.root.glob("step-*/manifest.json")).read_text())["state"]["paths"]


def objections(run):
    return [event["message"] for event in run.events if event["reason"] == "PlainPath"]


def pretend_to_have_flash_attention(fault=None):
    """A `setup`. torch's variable-length attention then runs on the CPU, down to the two kernels that only GPUs have.

    They are written from the kernels' contract, with one dense mask. `fault` names a way in which they go wrong.
    """

    def dense(query, key, value, starts, longest, causal, scale, left, right):
        assert (starts.dtype, query.dtype) == (torch.int32, torch.bfloat16)
        assert starts[-1] == len(query) and starts.diff().max() <= longest
        if fault == "raises":
            raise RuntimeError("FlashAttention only supports Ampere GPUs or newer.")
        at = torch.arange(len(query))
        rows, behind = torch.bucketize(at, starts, right=True), at[:, None] - at
        seen = (rows[:, None] == rows) & ((behind >= 0) | (not causal and right != 0)) & ((behind <= left) | (left < 0))
        key, value = (x.float().repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
        scores = torch.einsum("qhd,khd->hqk", query.float(), key) * (scale or query.shape[-1] ** -0.5)
        return scores.masked_fill(~seen, -torch.inf).softmax(-1), key, value

    def forward(q, k, v, starts, _, longest, __, dropout, causal, debug, *, scale=None, **window):
        weights, _, values = dense(q, k, v, starts, longest, causal, scale, *sides(window))
        out = torch.empty_like(q).copy_(torch.einsum("hqk,khd->qhd", weights, values))
        return out, torch.zeros(q.shape[1], len(q)), *(torch.empty(0) for _ in range(3))

    def backward(of_out, q, k, v, out, lse, starts, _, longest, __, dropout, causal, *rng, scale=None, **window):
        weights, keys, values = dense(q, k, v, starts, longest, causal, scale, *sides(window))
        of_weights = torch.einsum("qhd,khd->hqk", of_out.float(), values)
        of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdim=True))
        of_scores *= (scale or q.shape[-1] ** -0.5) * (2 if fault == "wrong gradient" else 1)
        of_q = torch.einsum("hqk,khd->qhd", of_scores, keys)
        of_k, of_v = (
            torch.einsum("hqk,qhd->khd", a, b.float()).unflatten(1, (k.shape[1], -1)).sum(2)
            for a, b in ((of_scores, q), (weights, of_out))
        )
        return tuple(torch.empty_like(x).copy_(gradient) for x, gradient in ((q, of_q), (k, of_k), (v, of_v)))

    def sides(window):
        return window.get("window_size_left", -1), window.get("window_size_right", -1)

    def setup():
        from oarlock_trainer.runtime import devices

        devices.has_variable_length_attention = lambda _: True
        devices.kernels = torch.library.Library("aten", "IMPL")  # They last as long as it does.
        devices.kernels.impl("_flash_attention_forward", forward, "CPU")
        devices.kernels.impl("_flash_attention_backward", backward, "CPU")

    return setup
