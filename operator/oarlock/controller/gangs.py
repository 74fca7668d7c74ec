"""The calls to a gang scheduler's own objects, such as Workloads and PodGroups."""

import time
from collections.abc import Collection

from oarlock import plan, schedulers
from oarlock.api.job import JOB_UID_LABEL, TrainingJob
from oarlock.api.scheduling import GANG_LABEL, GangScheduler
from oarlock.controller.kube import ApiError, Kube, ignoring, path
from oarlock.controller.memory import Memory
from oarlock.observation import Pod
from oarlock.resources.gang import pod_group
from oarlock.resources.pod import pod

_SWEEP_AGAIN_SECONDS = 5
_READ_SOONEST_SECONDS, _READ_LATEST_SECONDS = 2, 60


def _collection(name: GangScheduler | None, namespace: str) -> str:
    scheduler = schedulers.named(name)
    return f"/apis/{scheduler.gang_api}/namespaces/{namespace}/{scheduler.gang_plural}"


async def sweep(kube: Kube, namespace: str, pods: Collection[Pod]) -> float | None:
    """For a job that is gone. Its pods are in the first list, so this also finds what the operator missed."""
    abandoned = schedulers.release_abandoned(pods)
    for action in abandoned:
        await release(kube, namespace, action)
    return _SWEEP_AGAIN_SECONDS if abandoned else None


async def release(kube: Kube, namespace: str, action: plan.ReleaseGang) -> None:
    with ignoring(403, 404):  # the chart has moved on to another scheduler, or this one is gone or too old
        await kube.call("DELETE", f"{_collection(action.scheduler, namespace)}/{action.name}")
        return
    for patch in action.otherwise:
        await patch_pod(kube, namespace, patch)


async def patch_pod(kube: Kube, namespace: str, patch: plan.PatchPod) -> None:
    body = {"metadata": {"uid": patch.pod.uid, **patch.metadata}}
    with ignoring(404, 409):
        await kube.call("PATCH", path("pods", namespace, patch.pod.name), body)


async def sync_pod_group(
    kube: Kube, job: TrainingJob, memory: Memory, wanted: plan.SyncPodGroup, *, makes_pods: bool
) -> None:
    """PodGroups are not watched. One that was deleted by hand is back before the next pod needs it."""
    if memory.pod_group == wanted and not makes_pods:
        return
    scheduler = job.status.group.gang_scheduler
    url = _collection(scheduler, job.metadata.namespace)
    others = f"{JOB_UID_LABEL}={job.metadata.uid},{GANG_LABEL}!={wanted.name or ''}"
    with ignoring(403, 404):  # the chart may have moved on to another scheduler
        await kube.call("DELETE", url, labelSelector=others)
    if wanted.name is not None:
        priority = pod(job, job.status.group.members[0])["spec"].get("priorityClassName")
        try:
            await kube.call("POST", url, pod_group(job, wanted.min_members, priority), fieldValidation="Strict")
        except ApiError as error:
            if error.code != 409:
                hint = "; is its CRD installed?" if error.code == 404 else ""
                raise ApiError(error.code, f"cannot make a PodGroup for {scheduler}: {error}{hint}") from error
            await kube.call("PATCH", f"{url}/{wanted.name}", {"spec": {"minMember": wanted.min_members}})
    memory.pod_group = wanted


async def read_admission(kube: Kube, job: TrainingJob, pods: Collection[Pod], memory: Memory) -> None:
    """Why the gang is not admitted, if only its object says. The longer it has waited, the more seldom this asks."""
    gang, now = job.status.group.gang, time.time()
    scheduler = schedulers.named(job.status.group.gang_scheduler)
    if gang is None or not any(scheduler.awaits_admission(gang, one) for one in pods):
        memory.admission_message = memory.queued_since = None
    elif memory.queued_since is None:
        memory.queued_since, memory.read_admission_at = now, now + _READ_SOONEST_SECONDS
    elif now >= memory.read_admission_at:
        memory.read_admission_at = now + min((now - memory.queued_since) / 2, _READ_LATEST_SECONDS)
        try:
            found = await kube.call("GET", f"{_collection(scheduler.name, job.metadata.namespace)}/{gang.name}")
        except ApiError as error:
            memory.admission_message = f"cannot ask {scheduler.title} about {gang.name}: {error}"
        else:
            memory.admission_message = scheduler.admission_message(found)
