"""The calls to a gang scheduler's own objects: Kueue's Workloads, and the PodGroups of Volcano and coscheduling."""

import time
from collections.abc import Iterable

from oarlock.api.job import JOB_UID_LABEL, TrainingJob
from oarlock.api.scheduling import GANG_LABEL, KUEUE_FINALIZER, KUEUE_RETRIABLE_ANNOTATION
from oarlock.controller.kube import ApiError, Kube, ignoring, path
from oarlock.controller.memory import Memory
from oarlock.decisions import plan
from oarlock.decisions.gangs import abandoned_workloads
from oarlock.decisions.observation import Pod
from oarlock.resources.gang import POD_GROUP_APIS, pod_group
from oarlock.resources.pod import pod

_KUEUE_API = "kueue.x-k8s.io/v1beta2"
_SWEEP_AGAIN_SECONDS = 5
_NEWS_SOONEST_SECONDS, _NEWS_LATEST_SECONDS = 2, 60


def _workload(namespace: str, name: str) -> str:
    return f"/apis/{_KUEUE_API}/namespaces/{namespace}/workloads/{name}"


async def sweep(kube: Kube, namespace: str, pods: Iterable[Pod]) -> float | None:
    """For a job that is gone. Its pods are in the first list, so this also finds what the operator missed."""
    abandoned = abandoned_workloads(pods)
    for action in abandoned:
        await tell_kueue(kube, namespace, action)
    return _SWEEP_AGAIN_SECONDS if abandoned else None


async def tell_kueue(kube: Kube, namespace: str, action: plan.KueueAction) -> None:
    match action:
        case plan.EndWorkload(last):
            await _patch_metadata(kube, namespace, last, annotations={KUEUE_RETRIABLE_ANNOTATION: "false"})
        case plan.TakePodFromKueue(lost):
            await _take_from_kueue(kube, namespace, lost)
        case plan.DeleteWorkload(name, pods):
            with ignoring(403, 404):
                await kube.call("DELETE", _workload(namespace, name))
                return
            # The chart has moved on from Kueue, or Kueue is gone or too old. A Workload also goes with its last pod.
            for held in pods:
                await _take_from_kueue(kube, namespace, held)


async def _take_from_kueue(kube: Kube, namespace: str, held: Pod) -> None:
    others = [name for name in held.finalizers if name != KUEUE_FINALIZER]
    await _patch_metadata(kube, namespace, held, finalizers=others)


async def _patch_metadata(kube: Kube, namespace: str, target: Pod, **change: object) -> None:
    with ignoring(404, 409):
        await kube.call("PATCH", path("pods", namespace, target.name), {"metadata": {"uid": target.uid, **change}})


async def sync_pod_group(
    kube: Kube, job: TrainingJob, memory: Memory, wanted: plan.SyncPodGroup, *, makes_pods: bool
) -> None:
    """PodGroups are not watched. One that was deleted by hand is back before the next pod needs it."""
    scheduler = job.status.group.gang_scheduler
    if scheduler is None or (memory.pod_group == wanted and not makes_pods):
        return
    url = f"/apis/{POD_GROUP_APIS[scheduler]}/namespaces/{job.metadata.namespace}/podgroups"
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


async def read_queue_news(kube: Kube, job: TrainingJob, pods: Iterable[Pod], memory: Memory) -> None:
    """Only the Workload says why Kueue has not admitted it. The longer a job has waited, the more seldom it asks."""
    gang, now = job.status.group.gang, time.time()
    if gang is None or not any(one.queued and one.held_by_kueue and one.gang == gang.name for one in pods):
        memory.queue_news = memory.queued_since = None
    elif memory.queued_since is None:
        memory.queued_since, memory.queue_news_due = now, now + _NEWS_SOONEST_SECONDS
    elif now >= memory.queue_news_due:
        memory.queue_news_due = now + min((now - memory.queued_since) / 2, _NEWS_LATEST_SECONDS)
        try:
            status = (await kube.call("GET", _workload(job.metadata.namespace, gang.name))).get("status", {})
        except ApiError as error:
            memory.queue_news = f"cannot read Workload {gang.name}: {error}"
            return
        unmet = {one["type"]: one.get("message") for one in status.get("conditions", ()) if one["status"] == "False"}
        checks = [one for one in status.get("admissionChecks", ()) if one["state"] != "Ready"]
        pending = "; ".join(f"admission check {one['name']} is {one['state']}" for one in checks)
        memory.queue_news = unmet.get("QuotaReserved") or pending or None
