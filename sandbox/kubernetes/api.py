"""The few API calls that the supervisor makes, from inside the hub."""

import json
from collections.abc import Iterator
from typing import Any

import requests

from .layout import HUB_ADDRESS, State

Object = dict[str, Any]


class Api:
    def __init__(self, state: State) -> None:
        self._pki = state.pki

    def _request(self, method: str, path: str, timeout: float = 30, **options: Any) -> requests.Response:
        session = requests.Session()
        session.trust_env = False  # the host's proxy and CA bundle mean nothing in here
        session.verify = str(self._pki / "ca.crt")
        session.cert = (str(self._pki / "admin.crt"), str(self._pki / "admin.key"))
        return session.request(method, f"https://{HUB_ADDRESS}{path}", timeout=timeout, **options)

    def find(self, path: str) -> Object | None:
        """The object, or None while it or the API server is not there."""
        try:
            response = self._request("GET", path)
        except requests.RequestException:
            return None
        return response.json() if response.ok else None

    def is_ready(self) -> bool:
        try:
            return self._request("GET", "/readyz").ok
        except requests.RequestException:
            return False

    def ensure(self, collection: str, body: Object) -> None:
        response = self._request("POST", collection, json=body)
        if response.status_code != 409:
            response.raise_for_status()

    def patch(self, path: str, body: Object) -> None:
        headers = {"Content-Type": "application/merge-patch+json"}
        self._request("PATCH", path, data=json.dumps(body), headers=headers).raise_for_status()

    def delete(self, path: str) -> None:
        response = self._request("DELETE", path)
        if response.status_code != 404:
            response.raise_for_status()

    def watch(self, collection: str, seconds: int) -> Iterator[tuple[str, Object]]:
        """Every object as it is now, then each change for a while."""
        # With no version named, the server waits for a sign of life that an etcd before 3.4.31 never gives.
        query = {"watch": "1", "timeoutSeconds": seconds, "resourceVersion": "0"}
        with self._request("GET", collection, timeout=seconds + 30, params=query, stream=True) as response:
            response.raise_for_status()
            for line in response.iter_lines(chunk_size=None):
                if line and (event := json.loads(line))["type"] != "ERROR":
                    yield event["type"], event["object"]
