"""`--set path=value`: a change to one field of a job."""

import re
from dataclasses import dataclass
from typing import Any, Self

from oarlock.api.base import Json
from oarlock.client.manifests import documents, rules
from oarlock.client.manifests.documents import FieldPath, dotted
from oarlock.client.manifests.schema import job_schema
from oarlock.client.messages import UserError

_NAME = r"(?:[^.\[\]\\\s]|\\\.)+"
_PATH = re.compile(rf"{_NAME}(?:\.{_NAME}|\[[0-9]{{1,6}}\])*")
_STEP = re.compile(rf"({_NAME})|\[([0-9]+)\]")
_MAX_STEPS = 32


@dataclass(frozen=True)
class Change:
    path: FieldPath
    """From the object's root."""
    value: Any
    """None removes the field."""

    @classmethod
    def of(cls, path: str, value: Any) -> Self:
        if not _PATH.fullmatch(path) or len(found := _STEP.findall(path)) > _MAX_STEPS:
            raise UserError(f"cannot set {path!r}: write a path as in trainer.optimizer.learningRate or args[0]")
        steps = tuple(name.replace("\\.", ".") if name else int(index) for name, index in found)
        steps = steps if steps[0] in ("spec", "metadata") else ("spec", *steps)
        return cls(steps, _as_text(value) if _is_variable(steps) else value)

    @classmethod
    def parse(cls, setting: str) -> Self:
        """The value is YAML, unless the field takes only text."""
        path, equals, text = setting.partition("=")
        if not equals:
            raise UserError(f"--set {setting} has no value: write it as in --set nodes=2")
        steps = cls.of(path, None).path
        if text != "null" and _takes_text(steps):
            return cls(steps, text)
        if not text.strip():  # as from a shell variable that is not set
            raise UserError(f"--set {setting} has no value; {path}=null removes the field")
        try:
            return cls(steps, documents.value_of(text))
        except documents.Unreadable as error:
            raise UserError(f"--set {path}: {error.problem.message}") from None
        except RecursionError:
            raise UserError(f"--set {path}: it is nested too deeply") from None

    def apply(self, job: Json) -> None:
        if _is_variable(self.path):
            return self._set_variable(job)
        parent: Any = job
        for depth, step in enumerate(self.path[:-1]):
            if self._child(parent, depth) is None:
                if self.value is None:
                    return None
                _put(parent, step, [] if isinstance(self.path[depth + 1], int) else {})
            parent = parent[step]
        is_there = self._child(parent, len(self.path) - 1) is not None
        if self.value is not None:
            _put(parent, self.path[-1], self.value)
        elif is_there:
            del parent[self.path[-1]]
        return None

    def _child(self, parent: Any, depth: int) -> Any:
        step, above = self.path[depth], dotted(self.path[:depth])
        if isinstance(parent, dict) and isinstance(step, str):
            return parent.get(step)
        if isinstance(parent, list) and isinstance(step, int) and step <= len(parent):
            return parent[step] if step < len(parent) else None
        if isinstance(parent, list):
            raise UserError(f"cannot set {dotted(self.path)}: {above} is a list, and its next item is [{len(parent)}]")
        kind = "has no items" if isinstance(step, int) else "has no fields"
        raise UserError(f"cannot set {dotted(self.path)}: {above} {kind}")

    def _set_variable(self, job: Json) -> None:
        spec, name = job.get("spec"), self.path[2]
        variables = (spec.get("env") or []) if isinstance(spec, dict) else []
        if not isinstance(variables, list):
            raise UserError(f"cannot set {dotted(self.path)}: spec.env must be a list")
        # In its old place, since a later variable may refer to it.
        names = [one.get("name") if isinstance(one, dict) else None for one in variables]
        at = names.index(name) if name in names else len(names)
        others = [one for one, its_name in zip(variables, names, strict=True) if its_name != name]
        new = [] if self.value is None else [{"name": name, "value": self.value}]
        Change(("spec", "env"), [*others[:at], *new, *others[at:]] or None).apply(job)


def _put(parent: Any, step: str | int, value: Any) -> None:
    parent[slice(step, step + 1) if isinstance(step, int) else step] = [value] if isinstance(step, int) else value


def _is_variable(path: FieldPath) -> bool:
    return len(path) == 3 and path[:2] == ("spec", "env") and isinstance(path[2], str)


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _takes_text(path: FieldPath) -> bool:
    if _is_variable(path) or (path[0] == "metadata" and len(path) == 3) or path[-2:-1] == ("nodeSelector",):
        return True
    schema = job_schema()
    for step in path:
        schema = rules.schema_of(step, schema)
    return schema.get("type") == "string"
