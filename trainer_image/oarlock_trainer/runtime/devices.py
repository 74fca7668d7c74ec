"""Every choice between GPU and CPU."""

import contextlib
import os
import platform
import resource
import time
from collections.abc import Iterator
from typing import Any

import torch

from oarlock.formats.errors import InvalidConfig

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

# Dense 16-bit teraFLOP/s, from NVIDIA's data sheets. The first name that matches counts.
_PEAK_TERAFLOPS = {
    "B200": 2250,
    "H200 NVL": 835,
    "H200": 989,
    "H100 NVL": 835,
    "H100 PCIe": 756,
    "H100": 989,
    "A100": 312,
    "L40S": 362,
    "L40": 181,
    "L4": 121,
    "A10": 125,
    "T4": 65,
}


def choose(gpus_per_node: int) -> torch.device:
    if gpus_per_node == 0:
        return torch.device("cpu")
    index, found = int(os.environ.get("LOCAL_RANK", "0")), torch.cuda.device_count()
    if found == 0:
        why = "the node's driver or device plugin is missing" if torch.version.cuda else "the image's torch has no CUDA"
        raise InvalidConfig(f"gpusPerNode is {gpus_per_node}, but the pod sees no GPU: {why}. 0 trains on the CPU.")
    if index >= found:
        raise InvalidConfig(f"The pod sees {found} GPUs, and each of processesPerNode needs one of its own.")
    torch.cuda.set_device(index)
    if os.environ.get("NVIDIA_TF32_OVERRIDE") != "0":  # NVIDIA's libraries obey it themselves, and compiled code not.
        torch.set_float32_matmul_precision("high")  # TF32
    return torch.device("cuda", index)


def backend(device: torch.device) -> str:
    return "nccl" if device.type == "cuda" else "gloo"


def default_precision(device: torch.device) -> str:
    return "bf16" if device.type == "cuda" else "fp32"


def check_precision(device: torch.device, precision: str) -> None:
    if precision == "fp16" and device.type != "cuda":
        raise InvalidConfig("trainer.precision: fp16 needs a GPU. Use fp32 or bf16 on the CPU.")
    if precision == "bf16" and device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        raise InvalidConfig(f"trainer.precision: a {torch.cuda.get_device_name(device)} has no bf16. Set fp16.")


def is_gpu(device: torch.device) -> bool:
    """Whether pinned memory, overlapped communication and aligned shapes pay."""
    return device.type == "cuda"


def seed(device: torch.device, value: int) -> None:
    """Seed only the generators in use: `torch.manual_seed` is too slow for every step."""
    torch.default_generator.manual_seed(value)
    if device.type == "cuda":
        torch.cuda.manual_seed(value)


def random_state(device: torch.device) -> torch.Tensor:
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()


@contextlib.contextmanager
def same_random_state(device: torch.device) -> Iterator[None]:
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        yield


def kind(device: torch.device) -> str:
    """The same for devices on which the same kernels run."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    # The compiler builds for the very processor that it runs on.
    features = sorted(name for name, present in torch.cpu.get_capabilities().items() if present is True)
    return " ".join([platform.machine(), *features])


def has_variable_length_attention(device: torch.device) -> bool:
    return device.type == "cuda"


def expect_many_shapes(device: torch.device) -> None:
    """On an H100 torch prefers cuDNN's attention, which plans anew for each length."""
    if device.type == "cuda":
        torch.backends.cuda.enable_cudnn_sdp(False)


def peak_memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def peak_flops(device: torch.device, precision: str) -> float | None:
    if device.type != "cuda" or precision == "fp32":
        return None
    return peak_flops_by_name(torch.cuda.get_device_name(device))


def peak_flops_by_name(name: str) -> float | None:
    words = set(name.replace("-", " ").split())
    if "MIG" in words:
        return None
    return next((tera * 1e12 for model, tera in _PEAK_TERAFLOPS.items() if words.issuperset(model.split())), None)


def mark(device: torch.device) -> Any:
    """A point in the device's own time. Taking one does not wait for the device."""
    if device.type != "cuda":
        return time.perf_counter()
    event = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
    event.record()
    return event


def seconds_between(first: Any, second: Any) -> float:
    if isinstance(first, float):
        return float(second - first)
    second.synchronize()
    return float(first.elapsed_time(second)) / 1000
