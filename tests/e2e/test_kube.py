"""The operator's client against the real API server."""

import asyncio
import contextlib

from oarlock.controller.kube import Kube, path


def test_a_metadata_patch_adds_annotations_and_can_end_field_tracking(cluster, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.state.kubeconfig))
    url, annotations = path("configmaps", cluster.namespace), {"old": "kept", "new": '{"$patch": "delete"}'}

    async def create_and_patch():
        async with contextlib.aclosing(await Kube.connect()) as kube:
            body = {"metadata": {"name": "some", "annotations": {"old": "kept"}}, "data": {"a": "b"}}
            assert (await kube.call("POST", url, body))["metadata"]["managedFields"]
            change = {"annotations": {"new": annotations["new"]}, "managedFields": [{}]}
            return await kube.patch_metadata(f"{url}/some", change), await kube.call("GET", f"{url}/some")

    answer, stored = asyncio.run(create_and_patch())
    assert (stored["metadata"]["annotations"], stored["data"]) == (annotations, {"a": "b"})
    assert "managedFields" not in stored["metadata"]
    assert "data" not in answer and answer["metadata"] == stored["metadata"]
