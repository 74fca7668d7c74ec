"""The chunked operation against torch's cross-entropy over whole logits."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from oarlock_trainer.step import cross_entropy
from oarlock_trainer.step.cross_entropy import CrossEntropy, LogitTransform

TRANSFORMS = [LogitTransform(), LogitTransform(0.3), LogitTransform(1, 2.0), LogitTransform(4, 3.0)]


def drawn(positions, vocabulary, dtype=torch.float32):
    generator = torch.Generator().manual_seed(positions)
    tensors = [torch.randn(shape, generator=generator) for shape in ((positions, 8), (vocabulary, 8), (vocabulary,))]
    return [tensor.to(dtype) for tensor in tensors], torch.randint(vocabulary, (positions,), generator=generator)


def plain_logits(hidden, weight, bias, transform):
    logits = (hidden @ weight.T + bias) * transform.scale
    return logits if transform.cap is None else transform.cap * (logits / transform.cap).tanh()


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    positions=st.integers(0, 40),
    vocabulary=st.integers(2, 50),
    at_once=st.integers(1, 400),
    transform=st.sampled_from(TRANSFORMS),
    trained=st.sampled_from([(0,), (0, 1), (1, 2), (0, 1, 2)]),
    announced=st.sampled_from([0.25, 3.0]),
)
def test_chunks_of_any_size_give_the_plain_loss_and_gradients(
    positions, vocabulary, at_once, transform, trained, announced
):
    inputs, labels = drawn(positions, vocabulary)
    leaves = [inputs[index].requires_grad_() for index in trained]
    logits = plain_logits(*inputs, transform)
    expected = torch.nn.functional.cross_entropy(logits, labels, reduction="none")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cross_entropy, "_LOGITS_AT_ONCE_ON_CPUS", at_once)
        loss = CrossEntropy(transform, vocabulary).summed(*inputs, labels, announced)
        with torch.no_grad():
            losses, predicted = CrossEntropy(transform, vocabulary).scores(*inputs, labels)

    close = {"rtol": 1e-4, "atol": 1e-4}
    torch.testing.assert_close((loss, losses), (expected.sum(), expected), **close)
    torch.testing.assert_close(logits.gather(1, predicted[:, None]), logits.amax(-1, keepdim=True), **close)
    gradients = [torch.autograd.grad(one / 4, leaves) for one in (loss, expected.sum())]
    torch.testing.assert_close(*gradients, **close)


@pytest.mark.parametrize(("hidden_size", "scale"), [(1.0, 2.0**9), (300.0, 2.0**-9)], ids=["small", "large"])
def test_fp16_gradients_neither_vanish_nor_overflow_at_the_loss_scale(hidden_size, scale):
    """Unscaled, probabilities near 1e-8 would be lost, and a sum over 512 positions would pass 65,504."""
    hidden = torch.full((512 if scale < 1 else 1, 1), hidden_size, dtype=torch.float16)
    weight = (torch.tensor([[0.0], [-19.0], [-19.0]]) / hidden_size).half().requires_grad_()
    labels = torch.ones(len(hidden), dtype=torch.long)
    exact = weight.detach().double().requires_grad_()
    (torch.nn.functional.cross_entropy(hidden.double() @ exact.T, labels, reduction="sum") * scale).backward()

    (CrossEntropy(LogitTransform(), 3).summed(hidden, weight, None, labels, scale) * scale).backward()

    rows = slice(0, 2) if scale < 1 else slice(0, 3)
    torch.testing.assert_close(weight.grad.double()[rows], exact.grad[rows], rtol=0.03, atol=0)


def test_no_tensor_holds_more_than_a_chunk_of_logits(monkeypatch):
    monkeypatch.setattr(cross_entropy, "_LOGITS_AT_ONCE_ON_CPUS", 10 * 1000)
    inputs, labels = drawn(500, 1000)
    with torch.profiler.profile(profile_memory=True) as profile:
        CrossEntropy(LogitTransform(), 1000).summed(*(x.requires_grad_() for x in inputs), labels, 1.0).backward()
    assert max(event.self_cpu_memory_usage for event in profile.events()) == 4 * 10 * 1000


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_gpus_kernels_pass_their_proofs(dtype):
    from oarlock_trainer.step import kernel_proofs

    device = torch.device("cuda", 0)
    kernel_proofs.prove_cross_entropy(LogitTransform(2, 30.0), dtype, device)
    for has_window in (False, True):
        shape = kernel_proofs.AttentionShape((8, 64), (2, 64), (2, 64), has_window, None)
        kernel_proofs.prove_variable_length(shape, dtype, device)
