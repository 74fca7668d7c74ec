"""One device's part in the preflight: a matrix product whose result is known, and then an all-reduce with a partner."""

from __future__ import annotations

import contextlib
import datetime
import os
import re
import socket
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Callable

import torch
import torch.distributed as dist

from oarlock_agent.protocol import CPU, Fault

# The side of the matrix and the bytes of the all-reduce, by whether it is on a GPU and whether it is the full probe.
_SIZES = {
    (True, False): (2048, 2**26),
    (True, True): (8192, 2**29),
    (False, False): (256, 2**20),
    (False, True): (1024, 2**24),
}
_REPEATS = {False: 3, True: 10}
_ENOUGH_SECONDS = 2
_OLD_DRIVER = re.compile(
    r"too old|driver version is insufficient|unsupported display driver|forward compatibility" r"|no kernel image|PTX"
)
_NO_DEVICE = re.compile(r"No CUDA GPUs|no CUDA-capable device|no NVIDIA driver|invalid device ordinal")


def why_useless() -> str:
    return "" if dist.is_available() else "the image's torch lacks torch.distributed"


def _uses_gpus(gpus: int) -> bool:
    """A job may compute with another library, and have a torch for CPUs only."""
    return gpus > 0 and torch.version.cuda is not None


def count(gpus: int) -> int:
    if not _uses_gpus(gpus):
        return 1
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return gpus if visible is None else min(gpus, len(visible.split(",")))


def link_seconds(request: dict[str, Any]) -> float:
    """NCCL takes a while to find its way between sixteen GPUs."""
    return 60 if _uses_gpus(request["gpus"]) or request["full"] else 15


def run(index: int, pipe: Connection, request: dict[str, Any], log: Path) -> None:
    torch.set_num_threads(1)  # It shares the cores with the other devices' workers.
    on_gpu = _uses_gpus(request["gpus"])
    device = torch.device("cuda", index) if on_gpu else torch.device("cpu")
    side, size_bytes = _SIZES[on_gpu, request["full"]]
    try:
        pipe.send(_multiply(device, side, _REPEATS[request["full"]]))
    except Exception as error:
        text = _gist(error)
        fault = Fault.OLD_DRIVER if _OLD_DRIVER.search(text) else Fault.MISSING_GPU if _NO_DEVICE.search(text) else None
        return pipe.send({"error": text, "fault": fault or Fault.UNUSABLE_GPU})
    link = pipe.recv()
    if index == 0:
        os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT", NCCL_DEBUG_FILE=str(log))
    try:
        seconds = _all_reduce(device, index, link, size_bytes, request)
        pipe.send({"seconds": seconds, "size_bytes": size_bytes, "transport": _transport(log) if on_gpu else "gloo"})
    except Exception as error:
        pipe.send({"error": _gist(error)})
    with contextlib.suppress(EOFError):
        pipe.recv()  # Its peers may not have finished, and its end would break their connections.
    return None


def _gist(error: Exception) -> str:
    """NCCL's own words come last, and CUDA's first."""
    first, *others = str(error).strip().splitlines() or [type(error).__name__]
    return (others[-1] if "Last error:" in others[:-1] else first)[:300]


def _best_seconds(device: torch.device, work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - began)
    return min(times)


def _multiply(device: torch.device, side: int, repeats: int) -> dict[str, Any]:
    """Entries of -1, 0 and 1 keep every sum a small whole number, which any precision holds exactly."""
    on_gpu = device.type == "cuda"
    if on_gpu:
        torch.cuda.set_device(device)
    generator = torch.Generator().manual_seed(0)
    left, right = torch.randint(-1, 2, (2, side, side), generator=generator, dtype=torch.int8)
    weights = torch.randint(1, 1000, (side,), generator=generator).double()
    factors = [one.to(device).to(torch.float16 if on_gpu else torch.float32) for one in (left, right)]
    # The product's rows, each summed with weights, cost the host only two products with a vector.
    expected, name = _times(left, _times(right, weights)), f"GPU {device.index}" if on_gpu else "the processor"
    for _ in range(2):
        if not torch.equal(_times(torch.mm(*factors).cpu(), weights), expected):
            return {"error": "a known matrix product came out wrong", "fault": Fault.WRONG_PRODUCT, "name": name}
    seconds = _best_seconds(device, lambda: torch.mm(*factors), repeats)
    return {"device": torch.cuda.get_device_name(device) if on_gpu else CPU, "teraflops": 2e-12 * side**3 / seconds}


def _times(matrix: torch.Tensor, vector: torch.Tensor) -> torch.Tensor:
    return torch.cat([rows.double() @ vector for rows in torch.split(matrix, 256)])


def _all_reduce(device: torch.device, index: int, link: dict[str, Any], size_bytes: int, request: Any) -> float:
    workers, timeout = count(request["gpus"]), datetime.timedelta(seconds=link_seconds(request))
    rank, size = link["side"] * workers + index, workers * (2 if link["partner"] else 1)
    _wait_for_the_store(link, rank, timeout.total_seconds())
    store = dist.TCPStore(link["master_address"], link["master_port"], size, rank == 0, timeout)  # type: ignore[attr-defined]
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout)
    values = torch.full((size_bytes // 4,), rank + 1.0, device=device)
    dist.all_reduce(values)
    if not bool((values == size * (size + 1) / 2).all()):
        raise RuntimeError("an all-reduce came out wrong")
    once = torch.tensor(_best_seconds(device, lambda: dist.all_reduce(values), 1), device=device)
    dist.all_reduce(once, dist.ReduceOp.MAX)  # All must agree on whether to repeat it.
    if once > _ENOUGH_SECONDS:
        return float(once)
    return min(float(once), _best_seconds(device, lambda: dist.all_reduce(values), _REPEATS[request["full"]]))


def _wait_for_the_store(link: dict[str, Any], rank: int, seconds: float) -> None:
    """torch's own client sleeps for up to a second if it comes too early."""
    deadline = time.monotonic() + seconds
    while rank and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            return socket.create_connection((link["master_address"], link["master_port"]), 1).close()
        time.sleep(0.01)
    return None


def _transport(log: Path) -> str:
    with contextlib.suppress(OSError):
        if chosen := re.search(r"NCCL INFO Using network (.{1,40})", log.read_text(errors="replace")):
            return chosen[1].strip()
    return ""
