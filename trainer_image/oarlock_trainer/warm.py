"""For a process that waits to fork workers: do their imports now. It opens no GPU and starts no thread."""

import contextlib
import gc
import importlib
from collections.abc import Iterable

from oarlock_trainer import environment

_MODULES = (
    "oarlock.api.trainer_input",
    "oarlock_trainer.run",
    # DeepSpeed imports these only as it builds an engine.
    "deepspeed.module_inject.auto_ep_config",
    "deepspeed.module_inject.auto_ep_layer",
    "deepspeed.runtime.zero.muon.muon_optimizer",
)


def preload(gpus_per_node: int, model_types: Iterable[str] = ("llama",), lora: bool = False) -> None:
    environment.prepare(gpus_per_node)
    for name in (*_MODULES, *(["peft"] if lora else [])):
        importlib.import_module(name)
    import transformers
    from transformers.conversion_mapping import get_checkpoint_conversion_mapping

    for name in ("AutoTokenizer", "AutoModelForCausalLM", "get_scheduler", "MODEL_FOR_MASKED_LM_MAPPING"):
        getattr(transformers, name)
    for model_type in model_types:
        with contextlib.suppress(KeyError):  # The worker says what is wrong with it.
            transformers.MODEL_MAPPING[transformers.CONFIG_MAPPING[model_type]]
    get_checkpoint_conversion_mapping("llama")  # The first call compiles a thousand patterns, for all models.
    gc.freeze()  # Or each worker's first collection would touch, and so copy, all of this process's memory.
