"""Writes a job's Events, and reads those that say why its pods wait."""

import asyncio
import hashlib
import logging
import time
from dataclasses import dataclass, replace

from oarlock.api.base import API_VERSION, KIND, Json
from oarlock.api.job import TrainingJob
from oarlock.controller.kube import ApiError, Kube, path
from oarlock.plan import Event

logger = logging.getLogger(__name__)

WORKER_EVENTS_PER_MINUTE = 60
"""Of one job, whose script can ask for any number. The operator's own are not limited."""
_REMEMBERED = 256
_POSTS_PER_PASS = 32
_LONGEST_RETRY_SECONDS = 60
_WORTH_POSTING_SECONDS = 3600  # as long as the API server keeps one
_NEVER_ACCEPTED = (400, 404, 413, 422)
_TELLING_REASONS = ("FailedBinding", "ExternalProvisioning")


@dataclass
class _Pending:
    event: Event
    manifest: Json
    since: float
    tries: int = 0


class Outbox:
    """One job's Events. Each key is posted once, and stays here until the API server has it."""

    def __init__(self) -> None:
        self._known: dict[str, None] = {}
        """The keys that the last pass decided, after the newest of the earlier ones."""
        self._pending: list[_Pending] = []
        self._worker_events_at: list[float] = []
        self._errors, self._retry_at = 0, 0.0

    def add(self, job: TrainingJob, events: list[Event]) -> None:
        """All that one pass has decided. A worker's Event that is over the limit comes again with its next report."""
        now, decided = time.monotonic(), {event.key: event for event in events}
        self._worker_events_at = [moment for moment in self._worker_events_at if moment > now - 60]
        for event in decided.values():
            is_full = max(len(self._worker_events_at), len(self._pending)) >= WORKER_EVENTS_PER_MINUTE
            if event.key in self._known or (event.from_worker and is_full):
                continue
            self._worker_events_at += [now] * event.from_worker
            self._known[event.key] = None
            self._pending.append(_Pending(event, _manifest(job, event), now))
            logger.log(logging.WARNING if event.warning else logging.INFO, event.message, extra=_about(job, event))
        earlier = [key for key in self._known if key not in decided][-_REMEMBERED:]
        self._known = dict.fromkeys([*earlier, *(key for key in decided if key in self._known)])

    @property
    def due_in(self) -> float | None:
        return max(0, self._retry_at - time.monotonic()) if self._pending else None

    async def post(self, kube: Kube, job: TrainingJob) -> None:
        if self.due_in != 0:
            return
        # By tries first, so that one that is always refused holds up no other.
        self._pending.sort(key=lambda one: (one.tries, one.event.from_worker))
        batch, oldest = (
            self._pending[: 1 if self._errors else _POSTS_PER_PASS],
            time.monotonic() - _WORTH_POSTING_SECONDS,
        )
        settled = await asyncio.gather(*(_post(kube, job, one.event, one.manifest) for one in batch))
        failed = [replace(one, tries=one.tries + 1) for one, done in zip(batch, settled, strict=True) if not done]
        self._pending = [one for one in (*self._pending[len(batch) :], *failed) if one.since > oldest]
        self._errors = 0 if all(settled) else self._errors + 1
        if self._errors:
            self._retry_at = time.monotonic() + min(2 ** min(self._errors - 1, 16), _LONGEST_RETRY_SECONDS)


async def _post(kube: Kube, job: TrainingJob, event: Event, manifest: Json) -> bool:
    """Whether it needs no other try."""
    try:
        await kube.call("POST", path("events", job.metadata.namespace), manifest)
    except ApiError as error:
        if error.code != 409:  # it is there already, since its name follows from its key
            logger.warning("cannot write an Event: %s", error, extra=_about(job, event))
            return error.code in _NEVER_ACCEPTED
    return True


def _about(job: TrainingJob, event: Event) -> dict[str, str]:
    return {"namespace": job.metadata.namespace, "job": job.metadata.name, "reason": event.reason}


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
