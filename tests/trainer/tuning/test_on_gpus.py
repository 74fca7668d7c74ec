"""Each kind of fine-tune on GPUs in bf16, against the same in plain PyTorch. Run them with OARLOCK_TEST_GPUS=1."""

import peft
import pytest

from sandbox.harness import train
from tests.trainer import reference
from tests.trainer.specimens import PAIRS, ROWS
from tests.trainer.step.test_routing import ASKS, in_one_batch
from tests.trainer.tuning.test_lora import dequantized

pytestmark = pytest.mark.gpu


def check(spec, folder, expected, ranks=1):
    spec["trainer"] |= {"optimizer": {"name": "SGD", "learningRate": 0.05}, "precision": "bf16"}
    run = train(spec | {"gpusPerNode": ranks}, folder, ranks)
    assert list(run.losses.values()) == pytest.approx(expected(), abs=2e-2) and run.weights()


def plain(model, rows=ROWS, **options):
    return reference.train(model, rows, batch_size=6, rates=[0.05] * 4, optimizer="SGD", **options).losses


def test_dpo(specimens, tmp_path):
    model = specimens.model("llama")
    check(
        specimens.job("llama", task="DPO"),
        tmp_path,
        lambda: plain(model, PAIRS, loss_of=reference.preference_loss(model)),
    )


def test_a_base_in_4_bits_with_trained_tokens(specimens, tmp_path):
    config = peft.LoraConfig(target_modules="all-linear", lora_alpha=256, trainable_token_indices=[reference.END])
    theirs = peft.get_peft_model(dequantized(specimens.folder("tied-llama")), config)
    theirs.save_pretrained(tmp_path / "adapter")
    spec = specimens.job("tied-llama", lora={"quantization": "nf4", "adapter": str(tmp_path / "adapter")})
    check(spec, tmp_path / "run", lambda: plain(theirs))


def test_the_routers_loss(specimens, tmp_path):
    def expected():
        plain(specimens.model("mixtral"), loss_of=in_one_batch(noted := [], 0.5))
        return [one["loss"] for one in noted]

    check(specimens.job("mixtral", model=ASKS), tmp_path, expected)


def test_sequence_parallelism(specimens, tmp_path):
    check(specimens.job("llama", parallel={"sequence": 2}), tmp_path, lambda: plain(specimens.model("llama")), ranks=2)
