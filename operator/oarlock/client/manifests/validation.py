"""Everything that would refuse a job, or fail it at once, and can be known without a cluster."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from oarlock.api.base import API_VERSION, GROUP, KIND, Json
from oarlock.api.job import TrainingJob
from oarlock.api.problems import find_problem
from oarlock.api.spec import TrainingJobSpec
from oarlock.api.trainer import Trainer
from oarlock.client.manifests import explanations, rules
from oarlock.client.manifests.documents import Document, FieldPath, Problem
from oarlock.client.manifests.schema import job_schema
from oarlock.client.messages import UserError, closest
from oarlock.formats import settings
from oarlock.formats.errors import Fatal

_METADATA_FIELDS = (
    *("name", "generateName", "namespace", "labels", "annotations", "finalizers", "ownerReferences", "uid"),
    *("resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
    *("managedFields", "selfLink"),
)
_GENERATED_SUFFIX = "local"
"""As long as the one that Kubernetes adds. It is fixed, so that `oarlock run` resumes under the same name."""
_ON_WHEN_PRESENT = (("checkpoint", "memory"), ("trainer", "lora"), ("trainer", "compile"), ("trainer", "profile"))
_MAX_PROBLEMS = 50
_LABEL_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = re.compile(rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_LABEL_WORD}")
_LABEL_VALUE = re.compile(f"({_LABEL_WORD})?")
_NAMESPACE = re.compile("([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?")
_FIELD_IN_MESSAGE = re.compile(r"([a-z]\w*(?:\.\w+)*):? (.*)", re.DOTALL)


@dataclass(frozen=True)
class Verdict:
    job: TrainingJob | None
    """None unless it is valid."""
    problems: list[Problem]


def jobs_among(documents: list[Document], file: str) -> list[Document]:
    """Those that were meant to be TrainingJobs, however they spell it."""
    found = [
        document
        for document in documents
        if document.kind.lower() == KIND.lower()
        or str(document.content.get("apiVersion")).startswith(GROUP)
        or document.content.get("kind") is None
    ]
    if found:
        return found
    kinds = sorted({document.kind for document in documents})
    advice = f": try `oarlock convert {file}`" if {"PyTorchJob", "TrainJob"} & set(kinds) else ""
    raise UserError(f"{file} holds no {KIND}{f', only {kinds[0]}' if len(kinds) == 1 else ''}{advice}")


def choose(jobs: list[Document], name: str | None) -> Document:
    chosen = [job for job in jobs if name in (None, job.name)]
    if len(chosen) != 1:
        raise UserError(f"choose one job with --job: {', '.join(job.name for job in jobs)}")
    return chosen[0]


def validate(document: Document) -> Verdict:
    content = rules.as_stored({name: part for name, part in document.content.items() if name != "status"}, job_schema())
    found, job = dict(_envelope_problems(content)), None
    if isinstance(metadata := content.get("metadata"), dict):
        content["metadata"] = metadata = _without_nulls(metadata)
        if not metadata.get("name") and isinstance(prefix := metadata.get("generateName"), str):
            metadata["name"] = prefix + _GENERATED_SUFFIX
    try:
        job = TrainingJob.model_validate_json(json.dumps(content), strict=True, by_alias=True, by_name=False)
    except ValidationError as error:
        found = explanations.explain(error.errors(), job_schema()) | found
    errors = [document.problem(path, message) for path, message in found.items()]
    if job is not None:
        broken = [_rule_problem(document, path, why) for path, why in rules.broken(content, job_schema())]
        errors += broken or [blame(document, message) for message in _later_problems(job.spec)]
    problems = sorted([*document.warnings, *_left_empty(document), *errors], key=lambda problem: problem.line)
    if (others := len(problems) - _MAX_PROBLEMS) > 0:
        last = Problem(document.file, problems[_MAX_PROBLEMS].line, "", f"and {others:,} more", warning=not errors)
        problems = [*problems[:_MAX_PROBLEMS], last]
    return Verdict(None if errors else job, problems)


def _left_empty(document: Document) -> Iterator[Problem]:
    """A section that `{}` turns on is off if nothing follows its name, and the API server says nothing."""
    spec = document.content.get("spec")
    for section, name in _ON_WHEN_PRESENT:
        if isinstance(spec, dict) and isinstance(part := spec.get(section), dict) and part.get(name, {}) is None:
            problem = document.problem(("spec", section, name), "has no value, and so is off; {} turns it on")
            yield replace(problem, warning=True)


def _rule_problem(document: Document, path: FieldPath, message: str) -> Problem:
    """The rule on the name stands at the object's root, where the API server allows it."""
    if not message.startswith("metadata.name "):
        return document.problem(path, message)
    if document.content["metadata"].get("name"):
        return document.problem(("metadata", "name"), message.removeprefix("metadata.name "))
    longer = f"with the {len(_GENERATED_SUFFIX)} characters that are added, it "
    return document.problem(("metadata", "generateName"), message.replace("metadata.name ", longer))


def blame(document: Document, message: str) -> Problem:
    """The operator's and the trainer's messages start with a field of the spec."""
    match = _FIELD_IN_MESSAGE.fullmatch(message)
    if match is None or match[1].partition(".")[0] not in document.content["spec"]:
        return document.problem(("spec",), message)
    return document.problem(("spec", *match[1].split(".")), match[2])


def effective_trainer(spec: TrainingJobSpec) -> Trainer:
    """With what its DeepSpeed config says, and a precision."""
    assert spec.trainer is not None
    return settings.reconciled(spec.trainer, "bf16" if spec.gpus_per_node else "fp32")


def _later_problems(spec: TrainingJobSpec) -> Iterator[str]:
    """What the API server lets through, and the operator or the trainer then fails the job for."""
    if problem := find_problem(spec):
        yield problem
    if spec.trainer is not None:
        try:
            effective_trainer(spec)
        except Fatal as error:
            yield str(error)


def _without_nulls(mapping: Json) -> Json:
    kept = {name: value for name, value in mapping.items() if value is not None}
    return {name: _without_nulls(value) if isinstance(value, dict) else value for name, value in kept.items()}


def _envelope_problems(content: Json) -> Iterator[tuple[FieldPath, str]]:
    """The parts that Kubernetes itself defines."""
    for name, right in (("apiVersion", API_VERSION), ("kind", KIND)):
        if content.get(name) != right:
            yield (name,), f"must be {right}" + (f", not {json.dumps(content[name])}" if name in content else "")
    metadata: Any = content.get("metadata")
    for name, value in metadata.items() if isinstance(metadata, dict) else ():
        if name not in _METADATA_FIELDS:
            yield ("metadata", name), explanations.unknown_field(closest(name, _METADATA_FIELDS))
        elif name in ("labels", "annotations") and isinstance(value, dict):
            for key, text in value.items():
                if problem := _tag_problem(name, key, text):
                    yield ("metadata", name, key), problem
        elif name == "namespace" and isinstance(value, str) and not _NAMESPACE.fullmatch(value):
            yield ("metadata", name), "must be at most 63 lower-case letters, digits and '-'"
        elif name == "annotations" and value is not None:
            yield ("metadata", name), "must be a mapping"


def _tag_problem(section: str, key: str, value: object) -> str | None:
    form = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
    if not isinstance(value, str | None):
        return f"must be text, and YAML reads this as {json.dumps(value)}: put it in quotes"
    if not _LABEL_KEY.fullmatch(key if section == "labels" else key.lower()):
        return f"the key must be {form}, after an optional prefix/"
    if section == "labels" and not _LABEL_VALUE.fullmatch(value or ""):
        return f"must be {form}"
    return None
