"""A job's metrics.jsonl, as a row for each step."""

import contextlib
import json

from oarlock.api.base import Json
from oarlock.client import volume_access
from oarlock.client.jobs import status_of
from oarlock.client.kubectl import JOBS, Kubectl
from oarlock.formats.logged import FILE_NAME


def read(kubectl: Kubectl, name: str) -> list[Json]:
    """Without that file, the job's last report."""
    job = kubectl.find(JOBS, name)
    status = status_of(job or {})
    if job is None or (status.attempt and "checkpoint" in job["spec"]):
        with volume_access.opened(kubectl, name, volume_access.Whereabouts()) as store:
            if size := next((one["sizeBytes"] for one in store.ask("survey") if one["name"] == FILE_NAME), None):
                with store.stream("send", [(FILE_NAME, 0, size)]) as lines:
                    return by_step(lines.read().splitlines())
    if (progress := status.progress) is None or progress.loss is None:
        return []
    return [{"step": progress.step if progress.loss_step is None else progress.loss_step, "loss": progress.loss}]


def by_step(lines: list[bytes]) -> list[Json]:
    """Of a step that a restart has repeated, the later figures count."""
    rows: dict[int, Json] = {}
    for line in lines:
        with contextlib.suppress(ValueError, KeyError, TypeError):  # torn by a kill
            record = json.loads(line)
            rows.setdefault(int(record["step"]), {}).update(record)
    return [rows[step] for step in sorted(rows)]
