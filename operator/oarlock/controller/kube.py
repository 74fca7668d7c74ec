"""Calls to the API server, in plain JSON. The client's typed methods refuse objects that the server accepts."""

import contextlib
import json
import os
import urllib.request
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

import aiohttp
from kubernetes.aio import client, config

from oarlock.api import quarantine
from oarlock.api.base import API_VERSION, PLURAL, Json
from oarlock.controller import own_metrics

_TIMEOUT_SECONDS = 20
_PAGE = 250
ONLY_METADATA = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
_ROOTS = {
    **dict.fromkeys((PLURAL, quarantine.PLURAL), f"/apis/{API_VERSION}"),
    "networkpolicies": "/apis/networking.k8s.io/v1",
}


class ApiError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code
        """0 if there was no answer."""

    @property
    def is_refusal(self) -> bool:
        """The server understood and said no, so asking again at once is pointless."""
        return self.code in (400, 403, 404, 409, 413, 422)


@contextlib.contextmanager
def ignoring(*codes: int) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.code not in codes:
            raise


def path(plural: str, namespace: str | None = None, name: str | None = None) -> str:
    root = _ROOTS.get(plural, "/api/v1")
    return "/".join([root, *(("namespaces", namespace) if namespace else ()), plural, *([name] if name else ())])


async def _log_in(configuration: Any) -> None:
    if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ:
        config.load_incluster_config(configuration)
    else:
        await config.load_kube_config(os.environ.get("KUBECONFIG"), client_configuration=configuration)


async def _refuse_redirect(*_: object) -> None:
    """Through pods/proxy, a pod could send the operator's credentials to an address of its choice."""
    raise aiohttp.ClientError("the answer is a redirect")


class Kube:
    def __init__(self, api: Any) -> None:
        self._api = api
        self.may_write: Callable[[], bool] = lambda: True
        """Asked before each write, so that a pass that was frozen midway stops when it wakes."""

    @classmethod
    async def connect(cls) -> "Kube":
        redirects = aiohttp.TraceConfig()
        redirects.on_request_redirect.append(_refuse_redirect)
        # Trusting the environment costs each call two trips to a thread, to look for a proxy and a .netrc.
        session = {"trust_env": "https" in urllib.request.getproxies()}
        configuration = client.Configuration(trace_configs=[redirects], client_session_kwargs=session)
        configuration.connection_pool_maxsize = 0  # no limit, or slow pods behind pods/proxy could hold every call up
        await _log_in(configuration)
        return cls(client.ApiClient(configuration))

    async def aclose(self) -> None:
        await self._api.close()

    async def open(
        self,
        method: str,
        url: str,
        body: Json | None = None,
        seconds: float = _TIMEOUT_SECONDS,
        headers: dict[str, str] | None = None,
        **query: object,
    ) -> aiohttp.ClientResponse:
        """The response with its body unread, whatever its status."""
        if method != "GET" and not url.startswith("/apis/coordination.k8s.io/") and not self.may_write():
            raise ApiError(0, "this replica no longer leads")
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = await self._api.param_serialize(
            method,
            url,
            query_params=[(name, value) for name, value in query.items() if value],
            header_params={"Accept": "application/json", "Content-Type": content_type, **(headers or {})},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            response: aiohttp.ClientResponse = (await self._api.call_api(*request, _request_timeout=seconds)).response
        except Exception:
            own_metrics.count_request(method, url, 0)
            raise
        own_metrics.count_request(method, url, response.status)
        if response.status == 401 and "/proxy/" not in url:
            await _log_in(self._api.configuration)  # for the next call
        return response

    async def call(self, method: str, url: str, body: Json | None = None, **query: Any) -> Json:
        try:
            async with await self.open(method, url, body, **query) as response:
                text = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise ApiError(0, f"{method} {url}: {error!r}") from error
        try:
            content: Json = json.loads(text)
        except ValueError:
            raise ApiError(response.status, f"{method} {url}: {text[:200].decode(errors='replace')}") from None
        if not response.ok:
            raise ApiError(response.status, content.get("message") or f"{method} {url}: {response.status}")
        return content

    async def patch_metadata(self, url: str, metadata: Json) -> Json:
        """Of a built-in kind, at the least cost to the API server. The answer has only the metadata."""
        headers = ONLY_METADATA | {"Content-Type": "application/strategic-merge-patch+json"}
        return await self.call("PATCH", url, {"metadata": metadata}, headers=headers, fieldValidation="Ignore")

    async def find(self, url: str) -> Json | None:
        try:
            return await self.call("GET", url)
        except ApiError as error:
            if error.code == 404:
                return None
            raise

    async def list(self, url: str, **query: Any) -> AsyncIterator[Json]:
        """A page at a time, so that a large cluster is never in memory whole."""
        query["limit"] = _PAGE
        while True:
            page = await self.call("GET", url, **query)
            for item in page["items"]:
                yield item
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return
