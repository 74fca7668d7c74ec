"""A name that the adapter only calls or reads fails loudly when DeepSpeed moves it. These would fail in silence."""

import ast
import inspect
import pkgutil
import re
import sys
from pathlib import Path

import pytest

from oarlock_trainer import deepspeed_adapter
from oarlock_trainer.parallel.mesh import Mesh
from sandbox.harness import before_step, job, train

ENGINE = "deepspeed.runtime.engine:DeepSpeedEngine"
PIPELINE = "deepspeed.runtime.pipe.engine:PipelineEngine"
PARTITIONING = "deepspeed.runtime.zero.partition_parameters"
# Each name that the adapter sets, or reads with a default, and the code that gives it its meaning.
PATCHED = {
    "__compatible_ops__": "deepspeed.comm.torch:build_shm_op",
    "_copy_recovery_script": f"{ENGINE}._save_zero_checkpoint",
    "_take_model_step": f"{PIPELINE}._exec_optimizer_step",
    "_tied_params_are_equal": "transformers.modeling_utils:PreTrainedModel.tie_weights",
    "_zero_padding": "deepspeed.runtime.zero.stage_1_and_2:DeepSpeedZeroOptimizer.get_grad_norm_direct",
    "all_gather_function": "deepspeed.comm.torch:TorchBackend",
    "checkpoint_engine": f"{ENGINE}._save_checkpoint",
    "cur_scale": "deepspeed.runtime.fp16.unfused_optimizer:FP16_UnfusedOptimizer.unscale_and_clip_grads",
    "default_pg_nccl_timeout": "torch.distributed.distributed_c10d:_get_default_timeout",
    "default_pg_timeout": "torch.distributed.distributed_c10d:_get_default_timeout",
    "ds_pipe_replicated": "deepspeed.runtime.constants",
    "ds_shape": f"{PARTITIONING}:Init._convert_to_deepspeed_param",
    "ds_status": f"{PARTITIONING}:Init._convert_to_deepspeed_param",
    "dynamic_shape": f"{PIPELINE}.__init__",
    "fetch_sub_module": "deepspeed.runtime.zero.parameter_offload:DeepSpeedZeRoOffload.pre_sub_module_forward_function",
    "gather_output": "deepspeed.module_inject.layers:LinearLayer.forward",
    "get_grad_norm_direct": "deepspeed.runtime.zero.stage_1_and_2:DeepSpeedZeroOptimizer.scaled_global_norm",
    "global_samples": f"{ENGINE}._take_model_step",
    "global_steps": f"{ENGINE}._take_model_step",
    "module_state_dict": f"{ENGINE}._save_checkpoint",
    "mp_group": "deepspeed.module_inject.layers:LinearLayer.forward",
    "num_stages": f"{PIPELINE}.__init__",
    "quant_state": "bitsandbytes.nn.modules:Linear4bit.forward",
    "split_size": "transformers.models.gpt2.modeling_gpt2:GPT2Attention.forward",
}
OVERRIDDEN = {
    "get_tied_weights_and_groups": f"{PIPELINE}._exec_reduce_tied_grads",
    "makedirs": f"{ENGINE}.save_checkpoint",
    "preserves_storage_sharing": ENGINE,
}
OURS_OR_TORCHS = {"data", "run", "tensor_cut"}


def patched_names():
    for path in Path(deepspeed_adapter.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                if ast.unparse(node.value) != "self" or node.attr in PATCHED:
                    yield node.attr
            elif isinstance(node, ast.Call) and ast.unparse(node.func) == "getattr" and len(node.args) == 3:
                yield node.args[1].value


def test_every_patch_is_listed():
    assert set(patched_names()) - OURS_OR_TORCHS == set(PATCHED)


@pytest.mark.parametrize(("name", "user"), (PATCHED | OVERRIDDEN).items(), ids=[*PATCHED, *OVERRIDDEN])
def test_the_library_still_goes_by_the_name(name, user):
    assert re.search(rf"\b{name}\b", inspect.getsource(pkgutil.resolve_name(user)))


def test_ranks_lie_where_deepspeeds_grid_has_them():
    from deepspeed.runtime.pipe.topology import PipeModelDataParallelTopology

    mesh, topology = Mesh(2, 3, 4), PipeModelDataParallelTopology(num_pp=2, num_dp=3, num_mp=4)
    for rank in range(24):
        theirs = topology.get_coord(rank)
        assert mesh.place_of(rank) == (theirs.pipe, theirs.data, theirs.model)
        assert mesh.rank_of(mesh.place_of(rank)) == rank


@pytest.mark.parametrize("fields", [{"zero": {"stage": 2}}, {"parallel": {"pipeline": 2}}], ids=str)
def test_no_process_group_times_out_before_the_operator_calls_a_hang(fields, tmp_path):
    def check(_):
        import torch
        from torch.distributed import distributed_c10d

        groups = list(distributed_c10d._world.pg_map)
        timeouts = [group._get_backend(torch.device("cpu")).options._timeout for group in groups]
        assert len(groups) > 2
        assert min(*timeouts, distributed_c10d._get_default_timeout("nccl")).days >= 7, timeouts

    train(job(steps=1, **fields), tmp_path, 2, setup=before_step(1, check))


def test_mlflow_is_not_imported_for_a_job_that_does_not_use_it(tmp_path):
    def look(_):
        assert "mlflow" not in sys.modules

    assert len(train(job(steps=1), tmp_path, setup=before_step(1, look)).losses) == 1
