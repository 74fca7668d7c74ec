"""What each rank builds, reads, holds and sends."""

import itertools
import json
import math
import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from sandbox.harness import before_step
from tests.trainer import reference
from tests.trainer.parallel.layouts import CONFIGS, STEPS, Layout, names
from tests.trainer.specimens import final_weights


def note(folder, content):
    torch.save(content, folder / f"noted-{os.environ['RANK']}.pt")


def noted(folder):
    return [torch.load(path) for path in sorted(folder.glob("noted-*.pt"))]


def note_holdings(folder):
    """The elements of each parameter and of Adam's state, and which stored weights were read."""

    def setup():
        from oarlock_trainer.model.stored_weights import StoredWeights

        read, original = set(), StoredWeights.read
        StoredWeights.read = lambda stored, name: read.add(name) or original(stored, name)

        def look(loop):
            engine = loop.engine._zero._engine
            held = {name: parameter.numel() for name, parameter in engine.module.named_parameters()}
            moments = sum(state["exp_avg"].numel() for state in engine.optimizer.state.values())
            note(folder, {"held": held, "moments": moments, "read": sorted(read)})

        before_step(2, look)()

    return setup


def in_layers(sizes):
    return sum(size for name, size in sizes.items() if ".layers." in name)


@pytest.mark.parametrize("layout", [Layout(pipeline=2), Layout(tensor=2)], ids=names)
def test_each_of_two_ranks_holds_half(layout, models, tmp_path, record_property):
    run = layout.train(models.job("llama", "AdamW", steps=2), tmp_path, setup=note_holdings(tmp_path))
    whole, ranks = {name: tensor.numel() for name, tensor in run.weights().items()}, noted(tmp_path)

    shares = [in_layers(rank["held"]) / in_layers(whole) for rank in ranks]
    record_property("distances", shares)
    assert shares == pytest.approx([0.5, 0.5], abs=0.02)
    for rank in ranks:
        assert sum(rank["held"].values()) / sum(whole.values()) == pytest.approx(0.5, abs=0.02)
        assert rank["moments"] == pytest.approx(sum(rank["held"].values()), abs=4)  # ZeRO pads its groups.
        assert rank["read"] == sorted(rank["held"])
    assert f"Training {sum(whole.values()):,} parameters" in run.output
    assert not run.events


@pytest.mark.slow
@pytest.mark.parametrize("new", [False, True], ids=["pretrained", "new"])
def test_no_rank_ever_has_the_whole_model_in_memory(new, models, tmp_path, record_property):
    def note_peak():
        from torch.distributed._tools.mem_tracker import MemTracker

        from oarlock_trainer.model.partition import Partition

        original = Partition.build

        def build(part, device, *arguments):
            with MemTracker() as tracker:
                original(part, device, *arguments)
            note(tmp_path, tracker.get_tracker_snapshot("peak")[device]["Total"])

        Partition.build = build

    model = {"model": {"config": CONFIGS["llama"]}} if new else {}
    run = Layout(pipeline=2, tensor=2).train(models.job("llama", steps=1, **model), tmp_path, setup=note_peak)

    shares = [peak / sum(tensor.nbytes for tensor in run.weights().values()) for peak in noted(tmp_path)]
    record_property("distances", shares)
    # A quarter, and the one layer at hand, which is a sixth of so small a model.
    assert [0.25 < share < 0.5 for share in shares] == [True] * 4, shares


@pytest.mark.slow
@pytest.mark.ci
def test_what_ranks_hold_in_common_stays_equal_under_dropout(models, tmp_path):
    def look(loop):
        parameters = loop.engine.model.named_parameters()
        note(tmp_path, {name: parameter.detach().clone() for name, parameter in parameters})

    job = models.job("tied-gpt2", "AdamW", activationCheckpointing=True)
    job["trainer"]["model"]["config"] = {"resid_pdrop": 0.2, "embd_pdrop": 0.2, "attn_pdrop": 0.2}
    Layout(pipeline=2, tensor=2).train(job, tmp_path, setup=before_step(STEPS, look))
    first, first_peer, last, last_peer = noted(tmp_path)

    embedding = "transformer.wte.weight"
    assert torch.equal(first[embedding], last[embedding])
    assert torch.equal(first_peer[embedding], last_peer[embedding])
    assert not torch.equal(
        first[embedding], load_file(models.folder("tied-gpt2") / "model.safetensors")[embedding][:129]
    )
    for own, peers in ((first, first_peer), (last, last_peer)):
        unsplit = [name for name in own if "ln_" in name or "wpe" in name or name.endswith("c_proj.bias")]
        assert len(unsplit) >= 6
        assert [name for name in unsplit if not torch.equal(own[name], peers[name])] == []


@pytest.mark.slow
@pytest.mark.ci
def test_a_tensor_group_shares_a_batch_and_sums_four_activations_a_layer(models, tmp_path):
    def watch(loop):
        seen, all_reduce = {"inputs": [], "sums": 0}, torch.distributed.all_reduce

        def counted(tensor, *arguments, **options):
            # Gradients of weights travel flat, and the export comes after the update.
            seen["sums"] += tensor.ndim > 1 and loop.engine._zero._engine.global_steps == 0
            note(tmp_path, seen)
            return all_reduce(tensor, *arguments, **options)

        torch.distributed.all_reduce = counted
        embedding = loop.engine.model.model.embed_tokens
        embedding.register_forward_pre_hook(lambda _, inputs: seen["inputs"].append(inputs[0].tolist()))

    job = models.job("llama", steps=1, microBatchSize=8, data={"train": models.data, "sequenceLength": 64})
    run = Layout(tensor=2, data=2).train(job, tmp_path, nodes=2, setup=before_step(1, watch))
    ranks = noted(tmp_path)

    assert ranks[0]["inputs"] == ranks[1]["inputs"] != ranks[2]["inputs"] == ranks[3]["inputs"]
    assert {rank["sums"] for rank in ranks} == {4 * CONFIGS["llama"]["num_hidden_layers"] + 2}
    assert not run.events, "each group is inside a node"


@pytest.mark.slow
def test_a_tensor_group_across_nodes_trains_with_a_warning(models, tmp_path):
    run = Layout(tensor=2).train(models.job("llama", steps=1), tmp_path, nodes=2)
    assert [event["reason"] for event in run.events] == ["TensorGroupsSpanNodes"]


def in_shards(folder, weights):
    files = dict(zip(weights, itertools.cycle(["first.safetensors", "second.safetensors"])))
    for file in set(files.values()):
        save_file({name: tensor for name, tensor in weights.items() if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))


def as_the_first_gpt2(folder, weights):
    """Pickled, without the prefix, and with attention masks among the weights."""
    bare = {name.removeprefix("transformer."): tensor for name, tensor in weights.items()}
    torch.save(bare | {"h.0.attn.bias": torch.ones(1, 1, 64, 64)}, folder / "pytorch_model.bin")


def with_a_head(change):
    def write(folder, weights):
        head = weights["model.embed_tokens.weight"] + change
        save_file(weights | {"lm_head.weight": head}, folder / "model.safetensors")

    return write


def in_bf16(folder, weights):
    save_file({name: tensor.bfloat16() for name, tensor in weights.items()}, folder / "model.safetensors")


def rewritten(models, name, write, folder):
    shutil.copytree(models.folder(name), folder, ignore=shutil.ignore_patterns("model.safetensors"))
    write(folder, load_file(models.folder(name) / "model.safetensors"))
    return {"nameOrPath": str(folder)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "write"),
    [
        pytest.param("tied-llama", in_shards, id="in shards", marks=pytest.mark.ci),
        pytest.param("tied-gpt2", as_the_first_gpt2, id="pickled"),
        pytest.param("tied-llama", with_a_head(0), id="tied, and stored twice"),
        pytest.param("tied-llama", with_a_head(torch.linspace(0, 0.1, 32)), id="tied only by its config"),
        pytest.param("llama", in_bf16, id="in bf16"),
    ],
)
def test_stored_weights_are_read_as_transformers_reads_them(model, write, models, tmp_path):
    job = models.job(model, model=rewritten(models, model, write, tmp_path / "model"), steps=2)
    whole, split = Layout().train(job, tmp_path / "whole"), Layout(pipeline=2).train(job, tmp_path / "split")
    assert reference.distance(final_weights(split), final_weights(whole)) < 1e-5


@pytest.mark.slow
def test_weights_that_are_not_stored_start_at_random_with_a_warning(models, tmp_path):
    def write(folder, weights):
        del weights["lm_head.weight"], weights["model.layers.3.input_layernorm.weight"]
        save_file(weights, folder / "model.safetensors")

    job = models.job("llama", model=rewritten(models, "llama", write, tmp_path / "model"), steps=1)
    run = Layout(pipeline=2, tensor=2).train(job, tmp_path / "volume")

    assert [event["reason"] for event in run.events] == ["WeightsMissing"]
    assert run.losses[1] == pytest.approx(math.log(258), abs=0.1)
