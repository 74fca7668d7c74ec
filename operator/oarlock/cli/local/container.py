"""Stands in for what a kubelet gives a container: its volumes, and variables from ConfigMaps and Secrets.

Without root nothing can be mounted, so each mount path is replaced wherever the job's manifest names it.
"""

import base64
import hashlib
import os
import re
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from oarlock.api.base import Json
from oarlock.api.job import MAIN_CONTAINER
from oarlock.cli.local.machine import ADDRESS
from oarlock.client.manifests.documents import Document
from oarlock.client.messages import UserError
from oarlock_agent.launch import expand

LOCAL_DEFAULTS = {"checkpoint": {"volume": {"existingClaim": "local-disk"}}}
"""On this machine, a job with checkpoint.useDefault saves to a folder, as one with a volume does."""

_LEFT_ALONE = ("/dev/shm", "/oarlock/lib/oarlock_agent")
_NAME_FIELDS = {"persistentVolumeClaim": "claimName", "configMap": "name", "secret": "secretName"}


class ContainerSetup:
    """Of one pod. All that it writes goes under `scratch`."""

    def __init__(self, pod: Json, scratch: Path, documents: list[Document], given: dict[str, Path]) -> None:
        """`given` has folders by claim, ConfigMap or Secret name, or by mount path."""
        self._pod, self._scratch, self._documents, self._given = pod, scratch, documents, given
        self.container: Json = next(one for one in pod["spec"]["containers"] if one["name"] == MAIN_CONTAINER)
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        self._folders = {
            mount["mountPath"].rstrip("/"): self._folder(mount, volumes[mount["name"]])
            for mount in self.container["volumeMounts"]
            if mount["mountPath"] not in _LEFT_ALONE
        }
        paths = "|".join(map(re.escape, sorted(self._folders, key=len, reverse=True)))
        self._mount_path = re.compile(rf"(?<![\w./~)}}-])({paths or '(?!)'})(?![\w.-])")

    def localize(self, value: Any) -> Any:
        """Text, or JSON with text in it, with this machine's folders for the pod's."""
        if isinstance(value, dict):
            return {name: self.localize(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.localize(item) for item in value]
        if isinstance(value, str):
            return self._mount_path.sub(lambda match: self._spelling(self._folders[match[1]]), value)
        return value

    def _spelling(self, folder: Path) -> str:
        """A path may stand in a shell line or a glob, so one that would need quotes goes by a link."""
        if shlex.quote(str(folder)) == str(folder) or folder.is_relative_to(self._scratch):
            return str(folder)
        # The same in every run, since a model's path is a part of what makes two runs the same.
        links = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "oarlock" / "links"
        link = links / hashlib.sha256(bytes(folder)).hexdigest()[:16]
        links.mkdir(parents=True, exist_ok=True)
        if not link.is_symlink():
            link.symlink_to(folder)
        return str(link)

    def _folder(self, mount: Json, volume: Json) -> Path:
        path, inside = mount["mountPath"].rstrip("/"), str(mount.get("subPath", ""))
        kind = next((field for field in volume if field != "name"), "emptyDir")
        source: Json = volume.get(kind) or {}
        name: str = source.get(_NAME_FIELDS.get(kind, ""), "")
        if path in self._given:
            return self._given[path]
        if name in self._given:
            return self._given[name] / inside
        if kind in ("emptyDir", "downwardAPI"):
            return Path(tempfile.mkdtemp(dir=self._scratch))
        if kind in ("configMap", "secret") and (data := self._data(kind, name)) is not None:
            return self._write(data, source) / inside
        if kind == "hostPath":
            return Path(source["path"], inside)
        if os.path.exists(path) or source.get("optional"):
            return Path(path)
        what = f"{'claim' if kind == 'persistentVolumeClaim' else kind} {name or volume['name']}"
        raise UserError(
            f"the job mounts the {what} at {path}: name a folder for it, with --mount {name or path}=FOLDER"
        )

    def _write(self, data: dict[str, bytes], source: Json) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        for item in source.get("items") or [{"key": key, "path": key} for key in data]:
            file = (folder / item["path"]).resolve()
            if item["key"] not in data or not file.is_relative_to(folder.resolve()):
                raise UserError(f"cannot mount the key {item['key']} as {item['path']}")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data[item["key"]])
            file.chmod(item.get("mode", source.get("defaultMode", 0o644)))
        return folder

    def _data(self, kind: str, name: str | None) -> dict[str, bytes] | None:
        """Of the ConfigMap or Secret, if it is in the job's files."""
        document = next((one for one in self._documents if (one.kind.lower(), one.name) == (kind.lower(), name)), None)
        if document is None:
            return None
        encoded, plain = ("data", "stringData") if kind == "secret" else ("binaryData", "data")
        content = document.content
        try:
            data = {key: base64.b64decode(value) for key, value in (content.get(encoded) or {}).items()}
            return data | {key: value.encode() for key, value in (content.get(plain) or {}).items()}
        except (ValueError, TypeError, AttributeError):
            message = f"each value of {plain} must be text, and each of {encoded} base64"
            raise UserError(str(document.problem(("data",), message))) from None

    def variables(self) -> dict[str, str]:
        found = dict(self._imported())
        for variable in self.container["env"]:
            name = variable["name"]
            if source := variable.get("valueFrom"):
                value = self._look_up(name, source)
            else:
                value = expand(self.localize(variable.get("value", "")), found)
            if value is not None:
                found[name] = value
        return found

    def _imported(self) -> Iterator[tuple[str, str]]:
        for source in self.container.get("envFrom", ()):
            for kind in ("configMap", "secret"):
                data = self._data(kind, source.get(f"{kind}Ref", {}).get("name")) or {}
                yield from ((source.get("prefix", "") + key, os.fsdecode(value)) for key, value in data.items())

    def _look_up(self, name: str, source: Json) -> str | None:
        metadata = self._pod["metadata"]
        fields = {f"metadata.{field}": metadata[field] for field in ("name", "namespace", "uid")}
        fields |= {f"metadata.labels['{label}']": value for label, value in metadata["labels"].items()}
        fields |= {"status.podIP": ADDRESS, "status.hostIP": ADDRESS, "spec.nodeName": "localhost"}
        kind, reference = next(iter(source.items()))
        if (field := reference.get("fieldPath")) in fields:
            return str(fields[field])
        if name in os.environ:
            return os.environ[name]
        data = self._data(kind.removesuffix("KeyRef"), reference.get("name")) or {}
        if reference.get("key") in data:
            return os.fsdecode(data[reference["key"]])
        if reference.get("optional"):
            return None
        raise UserError(f"the job takes {name} from a {kind} that is not in its file: set {name} in your shell")
