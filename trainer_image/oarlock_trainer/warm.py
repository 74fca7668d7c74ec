"""For a process that waits to fork workers: do their imports now. It opens no GPU and starts no thread.

The operator names this module and `preload` to images of any release, so neither can be renamed.
"""

import contextlib
import gc
import importlib
from collections.abc import Iterable

from oarlock_trainer.runtime import environment


def preload(gpus_per_node: int, model_types: Iterable[str] = ("llama",), lora: bool = False) -> None:
    environment.prepare(gpus_per_node)
    for name in ("oarlock_trainer.run", "obstore", *(["peft"] if lora else [])):
        importlib.import_module(name)
    import transformers
    from transformers.conversion_mapping import get_checkpoint_conversion_mapping

    from oarlock_trainer.deepspeed_adapter import startup

    startup.preload()
    for name in ("AutoTokenizer", "AutoModelForCausalLM", "get_scheduler", "MODEL_FOR_MASKED_LM_MAPPING"):
        getattr(transformers, name)
    for model_type in model_types:
        with contextlib.suppress(KeyError):  # The worker says what is wrong with it.
            transformers.MODEL_MAPPING[transformers.CONFIG_MAPPING[model_type]]
    get_checkpoint_conversion_mapping("llama")  # The first call compiles a thousand patterns, for all models.
    gc.freeze()  # Or each worker's first collection would touch, and so copy, all of this process's memory.
