"""Each rank's torch profiler traces."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from accelerate import ProfileKwargs

from oarlock.api.trainer import Profile
from oarlock_trainer import activity, devices
from oarlock_trainer.group import Group


@contextlib.contextmanager
def profiled(
    spec: Profile | None, folder: Path, group: Group, on_done: Callable[[], None]
) -> Iterator[Callable[[], bool]]:
    """Gives a function to call after each step, which says whether the job ends there. Collective."""
    if spec is None:
        yield lambda: False
        return
    steps = traces = 0
    last_step = (spec.wait + spec.warmup + spec.active) * spec.repeat

    def write(profiler: Any) -> None:
        nonlocal traces
        traces += 1
        folder.mkdir(parents=True, exist_ok=True)
        with activity.watch("Writing the profile"):
            profiler.export_chrome_trace(str(folder / f"rank-{group.rank}.{traces}.pt.trace.json.gz"))

    def after_step() -> bool:
        nonlocal steps
        steps += 1
        if steps <= last_step:
            profiler.step()
        if steps == last_step:
            finish()
        return spec.stop_after and steps == last_step

    def finish() -> None:
        profiler.stop()
        if group.sum([traces])[0]:  # Also waits until every rank's traces are on the volume.
            on_done()

    profiler = ProfileKwargs(
        activities=["cpu", "cuda"] if devices.is_gpu(group.device) else ["cpu"],
        schedule_option=spec.model_dump(exclude={"stop_after"}),
        on_trace_ready=write,
        record_shapes=True,
        profile_memory=True,
        with_stack=True,
    ).build()
    profiler.start()
    yield after_step
    if steps < last_step:
        finish()
