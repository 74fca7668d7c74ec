"""Each rank's torch profiler traces."""

import contextlib
import gzip
import json
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from accelerate import ProfileKwargs

from oarlock.api.trainer import Profile
from oarlock_trainer.runtime import activity, devices
from oarlock_trainer.runtime.group import Group

_NAME = re.compile(rb'(    "name": )"(.*\(-?\d+\): .*)"(,\n)')


def mended(line: bytes) -> bytes:
    """torch names a frame whose code has been freed by whatever now lies in that memory, and does not escape it."""
    found = _NAME.fullmatch(line)
    if found is None:
        return line
    try:
        json.loads(b'"%s"' % found[2])
    except ValueError:
        return found[1] + json.dumps(found[2].decode(errors="replace")).encode() + found[3]
    return line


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
        with activity.watch("Writing the profile"), tempfile.TemporaryDirectory() as scratch:
            raw = Path(scratch, "trace.json")
            profiler.export_chrome_trace(str(raw))
            with (
                raw.open("rb") as lines,
                gzip.open(folder / f"rank-{group.rank}.{traces}.pt.trace.json.gz", "wb") as trace,
            ):
                trace.writelines(map(mended, lines))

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
