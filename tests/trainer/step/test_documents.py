"""`data.isolateDocuments`: packed text trains as if each piece of a document were a row of its own."""

import pytest
import torch

from sandbox.harness import stop_after, train
from tests.trainer import reference
from tests.trainer.specimens import ROWS, final_weights, write_rows
from tests.trainer.step.architectures import RATE, job

LENGTH, BATCH_SIZE = 16, 5
TEXTS = [row["prompt"] for row in ROWS]


def pieces_by_sample():
    tokens = [(number, token) for number, text in enumerate(TEXTS) for token in (*text.encode(), reference.END)]
    for at in range(0, len(tokens), LENGTH):
        sample = tokens[at : at + LENGTH]
        yield [[token for number, token in sample if number == one] for one in dict(sample)]


def text_job(name, folder, specimens, isolate=True, **trainer):
    rows = write_rows(folder / "texts.jsonl", [{"text": text} for text in TEXTS])
    data = {"train": rows, "sequenceLength": LENGTH, "isolateDocuments": isolate}
    optimizer = {"name": "SGD", "learningRate": RATE, "clipNorm": 0, "weightDecay": 0}
    return job(name, folder, specimens, data=data, steps=2, globalBatchSize=BATCH_SIZE, optimizer=optimizer, **trainer)


@pytest.mark.parametrize(("name", "fields"), [("gpt2", {}), ("llama", {"parallel": {"pipeline": 2}})])
def test_no_document_sees_another(name, fields, specimens, tmp_path):
    run = train(text_job(name, tmp_path, specimens, **fields), tmp_path / "volume", 2)

    model, samples, losses = reference.load(tmp_path / name), list(pieces_by_sample()), []
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    for first in (0, BATCH_SIZE):
        pieces = [torch.tensor(piece) for sample in samples[first : first + BATCH_SIZE] for piece in sample]
        logits = torch.cat([model(input_ids=piece[None]).logits[0, :-1] for piece in pieces])
        loss = torch.nn.functional.cross_entropy(logits, torch.cat([piece[1:] for piece in pieces]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    assert len(pieces) > BATCH_SIZE
    assert list(run.losses.values()) == pytest.approx(losses, abs=1e-5)
    assert reference.distance(final_weights(run), dict(model.named_parameters())) < 1e-5


def test_a_model_that_cannot_keep_them_apart_is_refused(specimens, tmp_path):
    run = train(text_job("convolutional", tmp_path, specimens), tmp_path / "volume", check=False)
    assert run.failure.startswith("InvalidConfig: trainer.data.isolateDocuments needs packed rows, but one row would")


def test_turning_it_on_makes_another_run(specimens, tmp_path):
    train(text_job("llama", tmp_path, specimens, isolate=False), tmp_path / "volume", setup=stop_after(1))
    run = train(text_job("llama", tmp_path, specimens), tmp_path / "volume", check=False)
    assert "data.isolateDocuments was not set and is now true" in run.failure
