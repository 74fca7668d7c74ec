"""Spec fields that were added after the first release. While one is at its default, older code never sees it.

A job keeps its trainer while the operator moves on, an old operator runs beside a new CRD during an upgrade, and a
checkpoint outlives both.
"""

import functools
import typing
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import GetJsonSchemaHandler
from pydantic.fields import FieldInfo

from oarlock.api.base import ApiModel, Json

REVISION = 2
"""Of this code's spec. The first release has 1, and each release that adds a field takes the next number."""
SCHEMA_KEY = "x-added"


@dataclass(frozen=True)
class Added:
    """Marks a field, as in `Annotated[bool, Added(2)]`."""

    revision: int

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> Json:
        return {**handler(schema), SCHEMA_KEY: self.revision}


def _revision_of(field: FieldInfo) -> int | None:
    return next((mark.revision for mark in field.metadata if isinstance(mark, Added)), None)


def declared(model: type[ApiModel]) -> Iterator[tuple[tuple[str, ...], FieldInfo, int]]:
    """Each added field in and below `model`, with its path in JSON and its revision."""
    for field in model.model_fields.values():
        name = str(field.alias)
        if revision := _revision_of(field):
            yield (name,), field, revision
        for kind in typing.get_args(field.annotation) or [field.annotation]:
            if isinstance(kind, type) and issubclass(kind, ApiModel):
                yield from (((name, *path), *rest) for path, *rest in declared(kind))  # type: ignore[misc]


def unused(model: ApiModel) -> dict[str, Any]:
    """The added fields that are at their defaults, in the form of pydantic's `exclude`."""
    found: dict[str, Any] = {}
    for name, field in type(model).model_fields.items():
        value = getattr(model, name)
        if _revision_of(field) and value == field.get_default(call_default_factory=True):
            found[name] = True
        elif isinstance(value, ApiModel):
            found[name] = unused(value)
    return found


def unknown(part: object, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The fields that a later release added, with their values, where a model was read with them allowed."""
    if isinstance(part, list):
        for item in part:
            yield from unknown(item, path)
    elif isinstance(part, ApiModel):
        yield from (((*path, name), value) for name, value in (part.model_extra or {}).items())
        for name, field in type(part).model_fields.items():
            yield from unknown(getattr(part, name), (*path, str(field.alias)))


def for_other_revisions(model: ApiModel) -> Json:
    """As written, without what an older reader would refuse for nothing, and with what only a newer one knows."""
    content = model.as_written(exclude=unused(model))
    for (*sections, name), value in unknown(model):
        functools.reduce(dict.__getitem__, sections, content)[name] = value
    return content
