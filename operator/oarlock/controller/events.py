"""Writes a job's Events, and reads those that say why its pods wait."""

import asyncio
import hashlib
import logging
import time

from oarlock.api.base import API_VERSION, KIND, Json
from oarlock.api.job import TrainingJob
from oarlock.controller.kube import ApiError, Kube, path
from oarlock.controller.memory import Memory
from oarlock.decisions.plan import Event

logger = logging.getLogger(__name__)

_REMEMBERED = 256
_PER_MINUTE = 60
"""Of one job, whose script can ask for any number."""
_TELLING_REASONS = ("FailedBinding", "ExternalProvisioning")


async def announce(kube: Kube, job: TrainingJob, memory: Memory, events: list[Event]) -> None:
    now = time.monotonic()
    recent = [moment for moment in memory.announced_at if moment > now - 60]
    fresh = list({event.key: event for event in events if event.key not in memory.announced}.values())
    fresh = fresh[: _PER_MINUTE - len(recent)]
    memory.announced_at = recent + [now] * len(fresh)
    memory.announced = dict.fromkeys([*memory.announced, *(event.key for event in fresh)][-_REMEMBERED:])
    await asyncio.gather(*(_write(kube, job, event) for event in fresh))


async def _write(kube: Kube, job: TrainingJob, event: Event) -> None:
    about = {"namespace": job.metadata.namespace, "job": job.metadata.name, "reason": event.reason}
    logger.log(logging.WARNING if event.warning else logging.INFO, event.message, extra=about)
    try:
        await kube.call("POST", path("events", job.metadata.namespace), _manifest(job, event))
    except ApiError as error:
        if error.code != 409:
            logger.warning("cannot write an Event: %s", error, extra=about)


def _manifest(job: TrainingJob, event: Event) -> Json:
    metadata, now = job.metadata, time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    digest = hashlib.sha256(f"{metadata.uid}/{event.key}".encode(errors="replace")).hexdigest()[:16]
    return {
        "metadata": {"name": f"{metadata.name}.{digest}"},
        "involvedObject": {
            "apiVersion": API_VERSION,
            "kind": KIND,
            "namespace": metadata.namespace,
            "name": metadata.name,
            "uid": metadata.uid,
        },
        "reason": event.reason,
        "message": event.message[:1024],
        "type": "Warning" if event.warning else "Normal",
        "source": {"component": "oarlock"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }


async def newest_warning(kube: Kube, namespace: str, kind: str, name: str) -> str | None:
    selector = f"involvedObject.kind={kind},involvedObject.name={name}"
    found = [
        event
        async for event in kube.list(path("events", namespace), fieldSelector=selector)
        # What the scheduler has to say is in the pod's own status, for as long as it holds.
        if (event.get("type") == "Warning" and event.get("reason") != "FailedScheduling")
        or event.get("reason") in _TELLING_REASONS
    ]
    newest = max(found, key=lambda e: (e.get("type") == "Warning", int(e["metadata"]["resourceVersion"])), default={})
    return newest.get("message")
