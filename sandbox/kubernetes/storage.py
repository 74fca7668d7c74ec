"""A volume provisioner: each claim is a tmpfs of its size that every node sees, and grows by a remount."""

import os
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from kubernetes.utils import parse_quantity

from .api import Api, Object
from .layout import State
from .system import run

PROVISIONER = "sandbox.local/tmpfs"
DEFAULT_CLASS = "sandbox"
FIXED_CLASS = "sandbox-fixed"
VOLUMES = "/api/v1/persistentvolumes"
RESYNC_SECONDS = 30


def share_with_nodes(state: State) -> None:
    """Call before any node starts: mounts made later under this folder then appear on all of them."""
    state.volume_mounts.mkdir()
    run("mount", "-t", "tmpfs", "--make-shared", "tmpfs", state.volume_mounts)


class Provisioner:
    def __init__(self, state: State, api: Api) -> None:
        self._folder = state.volume_mounts
        self._api = api

    def start(self) -> None:
        for name, is_default in ((DEFAULT_CLASS, True), (FIXED_CLASS, False)):
            annotations = {"storageclass.kubernetes.io/is-default-class": str(is_default).lower()}
            storage_class = {"metadata": {"name": name, "annotations": annotations}, "provisioner": PROVISIONER}
            storage_class["allowVolumeExpansion"] = is_default
            self._api.ensure("/apis/storage.k8s.io/v1/storageclasses", storage_class)
        for job in (("/api/v1/persistentvolumeclaims", self._serve_claim), (VOLUMES, self._reclaim)):
            threading.Thread(target=self._follow, args=job, daemon=True).start()

    def _follow(self, collection: str, handle: Callable[[Object], None]) -> None:
        while True:
            try:
                for change, item in self._api.watch(collection, RESYNC_SECONDS):
                    try:
                        if change != "DELETED":
                            handle(item)
                    except Exception:  # one bad claim must not hold up the rest; the next resync tries it again
                        traceback.print_exc()
            except OSError:  # the API server is away
                time.sleep(1)

    def _serve_claim(self, claim: Object) -> None:
        metadata, spec, status = claim["metadata"], claim["spec"], claim["status"]
        if metadata.get("annotations", {}).get("volume.kubernetes.io/storage-provisioner") != PROVISIONER:
            return
        name = f"pvc-{metadata['uid']}"
        size = spec["resources"]["requests"]["storage"]
        if not spec.get("volumeName") and "deletionTimestamp" not in metadata:
            self._mount(self._folder / name, size)
            self._api.ensure(VOLUMES, self._volume(name, claim, size))
        elif status.get("phase") == "Bound" and parse_quantity(size) > parse_quantity(status["capacity"]["storage"]):
            self._mount(self._folder / name, size)
            self._api.patch(f"{VOLUMES}/{name}", {"spec": {"capacity": {"storage": size}}})
            path = f"/api/v1/namespaces/{metadata['namespace']}/persistentvolumeclaims/{metadata['name']}/status"
            self._api.patch(path, {"status": {"capacity": {"storage": size}}})

    def _mount(self, folder: Path, size: str) -> None:
        folder.mkdir(exist_ok=True)
        options = f"size={int(parse_quantity(size))},{'remount' if os.path.ismount(folder) else 'mode=0777'}"
        run("mount", "-t", "tmpfs", "-o", options, "tmpfs", folder)

    def _volume(self, name: str, claim: Object, size: str) -> Object:
        return {
            "metadata": {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": PROVISIONER}},
            "spec": {
                "accessModes": claim["spec"]["accessModes"],
                "capacity": {"storage": size},
                "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
                "hostPath": {"path": str(self._folder / name), "type": "Directory"},
                "persistentVolumeReclaimPolicy": "Delete",
                "storageClassName": claim["spec"]["storageClassName"],
            },
        }

    def _reclaim(self, volume: Object) -> None:
        metadata = volume["metadata"]
        ours = metadata.get("annotations", {}).get("pv.kubernetes.io/provisioned-by") == PROVISIONER
        released = volume["status"].get("phase") == "Released"
        if ours and released and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete":
            folder = self._folder / metadata["name"]
            if os.path.ismount(folder):
                run("umount", "--lazy", folder)
            if folder.exists():
                folder.rmdir()
            self._api.delete(f"{VOLUMES}/{metadata['name']}")
