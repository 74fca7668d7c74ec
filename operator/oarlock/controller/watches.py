"""Feeds the cache: kopf's watches for speed, and periodic lists for what a watch can miss."""

import asyncio
import dataclasses
import logging
import os
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import kopf

from oarlock.api.base import GROUP, PLURAL, VERSION
from oarlock.api.job import JOB_LABEL, JOB_UID_LABEL
from oarlock.controller.cache import Cache, Store
from oarlock.controller.kube import ApiError, Kube, path
from oarlock.controller.metrics import own

logger = logging.getLogger(__name__)

_RESYNC_SECONDS = 60
_LOGIN_LIFETIME = timedelta(minutes=10)


@dataclass(frozen=True)
class _Source:
    group: str
    version: str
    plural: str
    store: Store[Any]
    selector: str = ""


class Watches:
    def __init__(self, kube: Kube, cache: Cache, namespaces: tuple[str, ...]) -> None:
        self._kube, self._namespaces = kube, namespaces
        self._sources = [
            _Source("", "v1", "pods", cache.pods, JOB_UID_LABEL),
            _Source("", "v1", "persistentvolumeclaims", cache.claims, JOB_LABEL),
            _Source(GROUP, VERSION, PLURAL, cache.jobs),
        ]
        if not namespaces:
            self._sources.append(_Source("", "v1", "nodes", cache.unready_nodes))

    async def list_all(self) -> None:
        for source in self._sources:
            for namespace in self._namespaces or (None,):
                listing = self._kube.list(path(source.plural, namespace), labelSelector=source.selector)
                await source.store.replace(listing, lambda key, only=namespace: only in (None, key[0]))  # type: ignore[misc]
            own.LAST_LIST.labels(source.plural).set_to_current_time()

    async def keep_listing(self) -> None:
        while True:
            await asyncio.sleep(_RESYNC_SECONDS)
            try:
                await self.list_all()
            except ApiError as error:
                logger.warning("cannot list: %s", error)

    async def keep_watching(self) -> None:
        """Returns on SIGTERM, which kopf takes over, and raises when a watch cannot go on."""
        registry, settings = kopf.OperatorRegistry(), _kopf_settings()
        kopf.on.login(registry=registry)(_login)
        for source in self._sources:
            resource = (source.group, source.version, source.plural)
            kopf.on.event(*resource, registry=registry, id=source.plural, param=source.store)(_on_event)
            if source.selector:
                settings.watching.label_selectors[resource] = source.selector
        await kopf.operator(
            registry=registry,
            settings=settings,
            standalone=True,
            clusterwide=not self._namespaces,
            namespaces=self._namespaces,
        )


async def _on_event(*, event: kopf.RawEvent, resource: kopf.Resource, param: Any = None, **_: Any) -> None:
    own.LAST_WATCH_EVENT.labels(resource.plural).set_to_current_time()
    (param.remove if event["type"] == "DELETED" else param.put)(event["object"])


def _login(**given: Any) -> kopf.ConnectionInfo | None:
    in_cluster = None if "KUBECONFIG" in os.environ else kopf.login_with_service_account(**given)
    info = in_cluster or kopf.login_with_kubeconfig(**given)
    # kopf never reuses credentials that once met a 401. The expiry makes each login's differ.
    return info and dataclasses.replace(info, expiration=datetime.now(UTC) + _LOGIN_LIFETIME)


def _kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # it would need to read CRDs and namespaces
    settings.persistence.finalizer = f"{GROUP}/never-set"  # kopf strips its finalizer from all that it watches
    settings.watching.server_timeout = 120
    settings.watching.client_timeout = 150
    settings.watching.connect_timeout = 10
    settings.watching.chunk_size = 250
    settings.queueing.idle_timeout = 0.5
    return settings
