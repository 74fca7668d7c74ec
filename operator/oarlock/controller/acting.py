"""Turns a decision's actions into API calls. Each is safe to repeat, and names the UID of what it changes."""

import asyncio
import dataclasses
import functools
import time
from importlib import resources
from typing import Any, assert_never

from oarlock import plan
from oarlock.api.base import PLURAL, Json
from oarlock.api.job import JOB_LABEL, NUDGE_ANNOTATION, ORDER_ANNOTATION, ORDER_STAMP_ANNOTATION, TrainingJob
from oarlock.api.quantity import format_bytes
from oarlock.api.quarantine import PLURAL as QUARANTINES
from oarlock.controller import gangs, quotas
from oarlock.controller.cache import Cache
from oarlock.controller.kube import ONLY_METADATA, ApiError, Kube, ignoring, path
from oarlock.controller.memory import Memory
from oarlock.controller.views import controlling_job, order_fields
from oarlock.observation import Pod
from oarlock.resources import code, platforms
from oarlock.resources.agent import agent_config_map
from oarlock.resources.claim import claim
from oarlock.resources.metadata import owner_reference
from oarlock.resources.network_policy import NetworkRules, network_policy
from oarlock.resources.pod import pod
from oarlock.resources.quarantine import quarantine
from oarlock.resources.service import service

_CALLS_AT_ONCE = 24
_MANY_PODS = 100
_IDLE_POD_GRACE_SECONDS = 10
_CLAIMS = "persistentvolumeclaims"
RESIZE_AGAIN_SECONDS = 30


@functools.cache
def _agent_sources() -> dict[str, str]:
    files = resources.files("oarlock_agent").iterdir()
    return {file.name: file.read_text(encoding="utf-8") for file in files if file.name.endswith(".py")}


class Actor:
    """Carries out one pass of one job."""

    def __init__(
        self, kube: Kube, cache: Cache, job: TrainingJob, memory: Memory, network: NetworkRules | None
    ) -> None:
        self._network = network
        self._kube, self._cache, self._job, self._memory = kube, cache, job, memory
        self._turns = asyncio.Semaphore(_CALLS_AT_ONCE)
        self.events: list[plan.Event] = []
        self.retry_in: float | None = None
        """Seconds until a call that was refused is worth making again."""

    async def carry_out(self, actions: list[plan.Action]) -> None:
        """One call's failure does not keep the others from being made."""
        changes = [action for action in actions if not isinstance(action, plan.Creation)]
        creations = [action for action in actions if isinstance(action, plan.Creation)]
        results = await asyncio.gather(*map(self._change, changes), self._create(creations), return_exceptions=True)
        _raise_the_first(results)

    async def _call(self, method: str, plural: str, name: str | None, body: Json, **query: Any) -> Json:
        async with self._turns:
            return await self._kube.call(method, path(plural, self._job.metadata.namespace, name), body, **query)

    async def _create(self, actions: list[plan.Creation]) -> None:
        members = [action for action in actions if isinstance(action, plan.CreatePod)]
        try:
            needs = [self._prepare(one, bool(members)) for one in actions if not isinstance(one, plan.CreatePod)]
            if members:
                needs += [self._create_service(), self._create_agent(), self._create_network_policy()]
            _raise_the_first(await asyncio.gather(*needs, return_exceptions=True))
            # What refuses one pod refuses them all, so the first goes alone.
            for batch in (members[:1], members[1:]):
                pods = (self._create_pod(pod(self._job, one.member, one.barred_nodes)) for one in batch)
                _raise_the_first(await asyncio.gather(*pods, return_exceptions=True))
        except ApiError as error:
            # An admission webhook that is down answers 500, and that can last too.
            if error.is_refusal or error.code == 500:
                self._memory.refusal = str(error)
                self._memory.shortage = quotas.shortage_in(str(error), self._job.metadata.generation)
            if not error.is_refusal:
                raise
        else:
            self._memory.refusal = None
            if members:
                self._memory.shortage = None

    async def _prepare(self, action: plan.CreateClaim | plan.AdoptCode | plan.SyncPodGroup, makes_pods: bool) -> None:
        match action:
            case plan.CreateClaim():
                await self._create_claim()
            case plan.AdoptCode(names):
                await self._adopt_code(names, makes_pods)
            case plan.SyncPodGroup():
                await gangs.sync_pod_group(self._kube, self._job, self._memory, action, makes_pods=makes_pods)
            case _:
                assert_never(action)

    async def _create_or_find(self, plural: str, manifest: Json) -> Json:
        with ignoring(409):
            return await self._call("POST", plural, None, manifest, fieldValidation="Strict")
        return await self._kube.call("GET", path(plural, self._job.metadata.namespace, manifest["metadata"]["name"]))

    async def _create_claim(self) -> None:
        found = await self._create_or_find(_CLAIMS, claim(self._job))
        name = self._job.claim_name
        if found["metadata"].get("labels", {}).get(JOB_LABEL) != self._job.metadata.name:
            raise ApiError(409, f"claim {name} exists and Oarlock did not make it; to use it, set existingClaim")
        self._cache.claims.put(found)
        if "deletionTimestamp" in found["metadata"] or controlling_job(found) not in (None, self._job.metadata.uid):
            raise ApiError(409, f"waiting for the old claim {name} to be deleted")

    async def _adopt_code(self, names: tuple[str, ...], makes_pods: bool) -> None:
        """Again before new pods, which would wait for a missing ConfigMap with their GPUs held."""
        if self._memory.adopted_code == names and not makes_pods:
            return
        for name in names:
            url = path("configmaps", self._job.metadata.namespace, name)
            try:
                await self._kube.patch_metadata(url, {"ownerReferences": [code.owner(self._job)]})
            except ApiError as error:
                if error.code != 404:
                    raise
                advice = "`oarlock submit --code DIR --dry-run` prints it, for kubectl apply"
                raise ApiError(404, f"the ConfigMap {name} of spec.code is missing; {advice}") from None
        self._memory.adopted_code = names

    async def _create_service(self) -> None:
        if controlling_job(await self._create_or_find("services", service(self._job))) != self._job.metadata.uid:
            raise ApiError(409, f"Service {self._job.metadata.name} exists and is not this job's")

    async def _create_agent(self) -> None:
        manifest = agent_config_map(self._job, _agent_sources())
        with ignoring(409):
            await self._call("POST", "configmaps", None, manifest, headers=ONLY_METADATA)

    async def _create_network_policy(self) -> None:
        if self._network is not None:
            with ignoring(409):
                await self._call("POST", "networkpolicies", None, network_policy(self._job, self._network))

    async def _create_pod(self, manifest: Json) -> None:
        try:
            found = await self._create_or_find("pods", manifest)
        except ApiError as error:
            if (changed := platforms.with_assigned_user(manifest, str(error))) is None:
                raise
            found = await self._create_or_find("pods", changed)
        if controlling_job(found) != self._job.metadata.uid:
            raise ApiError(409, f"pod {found['metadata']['name']} exists and is not this job's")
        self._cache.pods.put(found)

    async def _change(self, action: plan.Change) -> None:
        with ignoring(404, 409):  # it is gone, or is another object by now
            match action:
                case plan.SendOrder(target, order):
                    stamp = f"{order.sequence} {int(time.time())}"
                    await self._annotate(target, {ORDER_ANNOTATION: order.to_json(), ORDER_STAMP_ANNOTATION: stamp})
                case plan.NudgeKubelet(target):
                    await self._annotate(target, {})
                case plan.DeletePod(target, force):
                    grace = 0 if force else _IDLE_POD_GRACE_SECONDS
                    options = {"preconditions": {"uid": target.uid}, "gracePeriodSeconds": grace}
                    self._cache.pods.put(await self._call("DELETE", "pods", target.name, options), notify=False)
                case plan.SetClaimOwner(uid, owned):
                    await self._set_claim_owner(uid, owned)
                case plan.ResizeClaim(uid, size_bytes):
                    await self._resize_claim(uid, size_bytes)
                case plan.CreateQuarantine():
                    await self._create_quarantine(action)
                case plan.PatchPod():
                    await gangs.patch_pod(self._kube, self._job.metadata.namespace, action)
                case plan.ReleaseGang():
                    await gangs.release(self._kube, self._job.metadata.namespace, action)
                case plan.DeleteJob():
                    metadata = self._job.metadata
                    unchanged = {"uid": metadata.uid, "resourceVersion": metadata.resource_version}
                    await self._call("DELETE", PLURAL, metadata.name, {"preconditions": unchanged})
                case _:
                    assert_never(action)

    async def _create_quarantine(self, report: plan.CreateQuarantine) -> None:
        """Once, so that one which is lifted at once stays lifted."""
        hours = self._cache.health.quarantine.hours
        manifest = quarantine(self._job, report, hours)
        if (name := manifest["metadata"]["name"]) not in self._memory.quarantines:
            self._cache.quarantines.put(await self._call("POST", QUARANTINES, None, manifest))
            self._memory.quarantines.add(name)
            is_capped = any(one.name == name and not one.in_force for one in self._cache.all_quarantines())
            whom = " from this job alone, as the cap is reached" if is_capped else ""
            message = f"{report.node} is quarantined for {hours:g} h{whom}, for {report.fault}: {report.evidence}"
            self.events.append(plan.Event(f"NodeQuarantined/{name}", "NodeQuarantined", message, warning=True))

    async def _annotate(self, target: Pod, annotations: dict[str, str]) -> None:
        metadata: Json = {"uid": target.uid, "annotations": {**annotations, NUDGE_ANNOTATION: f"{time.time():.3f}"}}
        if self._job.spec.nodes >= _MANY_PODS:
            # This turns off the API server's tracking of who wrote each field, which is much of a patch's cost.
            metadata["managedFields"] = [{}]
        async with self._turns:
            answer = await self._kube.patch_metadata(path("pods", self._job.metadata.namespace, target.name), metadata)
        self._cache.pods.amend(answer, lambda view: dataclasses.replace(view, **order_fields(answer["metadata"])))

    async def _patch_claim(self, patch: Json) -> None:
        self._cache.claims.put(await self._call("PATCH", _CLAIMS, self._job.claim_name, patch))

    async def _set_claim_owner(self, uid: str, owned: bool) -> None:
        owners = [owner_reference(self._job)] if owned else None
        try:
            await self._patch_claim({"metadata": {"uid": uid, "ownerReferences": owners}})
        except ApiError as error:
            if error.code != 403:
                raise
            message = f"claim {self._job.claim_name} keeps its earlier retention: {error}"
            self.events.append(plan.Event(f"RetentionUnchanged/{owned}", "RetentionUnchanged", message, warning=True))

    async def _resize_claim(self, uid: str, size_bytes: int) -> None:
        """A refusal may not last: a quota can be raised, and a storage class can be allowed to expand."""
        size, name, now = format_bytes(size_bytes), self._job.claim_name, time.monotonic()
        if now < (again_at := self._memory.resize_again_at.get(size_bytes, 0)):
            self.retry_in = again_at - now
            return
        try:
            await self._patch_claim({"metadata": {"uid": uid}, "spec": {"resources": {"requests": {"storage": size}}}})
        except ApiError as error:
            if error.code not in (400, 403, 422):
                raise
            self._memory.resize_again_at, self.retry_in = {size_bytes: now + RESIZE_AGAIN_SECONDS}, RESIZE_AGAIN_SECONDS
            message = f"claim {name} cannot grow to {size}: {error}"
            self.events.append(plan.Event(f"VolumeCannotGrow/{size}", "VolumeCannotGrow", message, warning=True))
        else:
            self.events.append(plan.Event(f"VolumeGrowing/{size}", "VolumeGrowing", f"claim {name} grows to {size}"))


def _raise_the_first(results: "list[BaseException | None] | tuple[BaseException | None, ...]") -> None:
    for result in results:
        if result is not None:
            raise result
