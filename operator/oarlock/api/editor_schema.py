"""The JSON Schema with which an editor completes and checks a job file."""

import json

from oarlock.api import crd
from oarlock.api.base import API_VERSION, KIND, Json


def text() -> str:
    schema = _plain(crd.job_schema())
    schema["properties"] |= {
        "apiVersion": {"const": API_VERSION},
        "kind": {"const": KIND},
        "metadata": {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]},
        "status": {"type": "object"},
    }
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": KIND}
    return json.dumps(head | schema | {"required": ["apiVersion", "kind", "metadata", "spec"]}, indent=2) + "\n"


def _plain(node: Json) -> Json:
    """From Kubernetes' dialect of OpenAPI."""
    schema = {key: value for key, value in node.items() if not key.startswith("x-")}
    if crd.DEFAULT_KEY in node:
        schema["default"] = node[crd.DEFAULT_KEY]
    if node.get("x-kubernetes-int-or-string"):
        schema["type"] = ["integer", "string"]
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if exclusive in node:
            schema[exclusive] = schema.pop(bound)
    schema |= {key: _plain(node[key]) for key in ("items", "additionalProperties") if key in node}
    if "properties" in node:
        schema["properties"] = {name: _plain(field) for name, field in node["properties"].items()}
        schema["additionalProperties"] = False
    return schema
