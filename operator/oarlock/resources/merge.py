"""Lays a pod template over a pod."""

from typing import Any

_KEYS = {"volumeMounts": "mountPath", "ports": "containerPort", "topologySpreadConstraints": "topologyKey"}
_APPENDED = ("tolerations", "envFrom", "preferredDuringSchedulingIgnoredDuringExecution")


def merge(base: Any, overlay: Any, field: str = "") -> Any:
    """Objects merge by field, and lists of named things by name. Null removes; anything else replaces."""
    if isinstance(base, dict) and isinstance(overlay, dict):
        merged = base | {name: merge(base.get(name), value, name) for name, value in overlay.items()}
        return {name: value for name, value in merged.items() if value is not None}
    if not (isinstance(base, list) and isinstance(overlay, list)):
        return overlay
    if field in _APPENDED:
        return base + [item for item in overlay if item not in base]
    key = _KEYS.get(field, "name")
    if not overlay or not all(
        isinstance(item, dict) and isinstance(item.get(key), str | int) for item in base + overlay
    ):
        return overlay
    by_key = {item[key]: item for item in base}
    for item in overlay:
        # A variable or volume has one source, so a second would make it invalid.
        replaces = field in ("env", "volumes") or item[key] not in by_key
        by_key[item[key]] = item if replaces else merge(by_key[item[key]], item)
    return list(by_key.values())
