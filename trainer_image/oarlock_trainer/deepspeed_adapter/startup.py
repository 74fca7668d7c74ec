"""What comes before any engine: DeepSpeed's imports, and its process group."""

import datetime
import importlib
import warnings

import deepspeed
from torch.distributed import distributed_c10d

from oarlock_trainer.runtime import devices
from oarlock_trainer.runtime.group import Group

# The operator decides when a wait is a hang. Tokenising or a download may rightly keep the ranks waiting for hours.
_TIMEOUT = datetime.timedelta(days=365)
# DeepSpeed imports these only as it builds an engine.
_LATE_IMPORTS = (
    "deepspeed.module_inject.auto_ep_config",
    "deepspeed.module_inject.auto_ep_layer",
    "deepspeed.runtime.zero.muon.muon_optimizer",
)


def preload() -> None:
    for name in _LATE_IMPORTS:
        importlib.import_module(name)


def join(gpus_per_node: int) -> Group:
    device = devices.choose(gpus_per_node)
    # Otherwise every start probes the compiler for seconds, and the first builds an all-reduce for over a minute.
    deepspeed.ops.__compatible_ops__ = {}
    # DeepSpeed uses old names of two collectives, and under ZeRO-3 torch would say so at every layer.
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)
    # A new group does not inherit the first one's timeout, and DeepSpeed gives its own groups none.
    distributed_c10d.default_pg_timeout = distributed_c10d.default_pg_nccl_timeout = _TIMEOUT  # type: ignore[attr-defined]
    deepspeed.init_distributed(devices.backend(device), auto_mpi_discovery=False, verbose=False, timeout=_TIMEOUT)
    return Group(device)
