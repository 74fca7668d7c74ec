"""An API server in memory: it stores objects, checks versions, and refuses what a test tells it to."""

import copy
import itertools
import re

from oarlock.controller.kube import ApiError
from oarlock.resources.merge import merge


class ApiServer:
    """Stands in for `Kube`."""

    def __init__(self):
        self.objects, self.calls, self.refusals = {}, [], {}
        self._versions = itertools.count(1)

    def refuse(self, call, code):
        """`call` is a pattern, such as "POST .*/pods"."""
        self.refusals[call] = code

    def stored(self, plural):
        return [body for url, body in self.objects.items() if url.split("/")[-2] == plural]

    def count(self, call):
        return sum(bool(re.match(call, made)) for made in self.calls)

    def store(self, url, body):
        body = copy.deepcopy(body)
        version = str(next(self._versions))
        body["metadata"] = {
            "uid": f"uid-{version}",
            "namespace": "team",
            **body["metadata"],
            "resourceVersion": version,
        }
        self.objects[url] = body
        return copy.deepcopy(body)

    async def call(self, method, url, body=None, **_):
        self.calls.append(f"{method} {url}")
        for call, code in self.refusals.items():
            if re.match(call, self.calls[-1]):
                raise ApiError(code, f"refused with {code}")
        url = f"{url}/{body['metadata']['name']}" if method == "POST" else url.removesuffix("/status")
        known = self.objects.get(url)
        if (known is None) != (method == "POST"):
            raise ApiError(404 if known is None else 409, url)
        if method in ("GET", "DELETE"):
            return copy.deepcopy(known if method == "GET" else self.objects.pop(url))
        for field in ("uid", "resourceVersion") if known else ():
            if body.get("metadata", {}).get(field, known["metadata"][field]) != known["metadata"][field]:
                raise ApiError(409, f"another {field}")
        if method == "PUT":
            body = known | body | {"metadata": known["metadata"]}
        return self.store(url, merge(known, body) if method == "PATCH" else body)

    async def patch_metadata(self, url, metadata):
        return await self.call("PATCH", url, {"metadata": metadata})

    async def list(self, url, **_):
        for stored_at, body in self.objects.copy().items():
            if stored_at.rpartition("/")[0] == url:
                yield copy.deepcopy(body)
