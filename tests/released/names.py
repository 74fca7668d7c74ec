"""The names that users write in their files, scripts and queries, read from the code that serves them."""

import contextlib
import inspect
import io
import json
import re
from importlib import import_module
from pathlib import Path

import typer.main
from prometheus_client.metrics import MetricWrapperBase

import oarlock
from oarlock.api import crd
from oarlock.cli.app import app
from oarlock.controller import own_metrics
from oarlock.controller.metrics import catalog
from oarlock.controller.settings import parse_arguments
from oarlock.resources.pod import pod
from tests.unit.builders import job
from tests.unit.simulation import World

CHART = Path(oarlock.__file__).parents[2] / "charts/oarlock"
PYTHON = {
    "oarlock_agent.client": None,
    "oarlock_agent.huggingface": None,
    "oarlock_trainer.checkpoints.store": ["history"],
}


def fields_of(schema, path=""):
    for name, field in schema.get("properties", {}).items():
        yield f"{path}{name}", field
        yield from fields_of(field.get("items", field), f"{path}{name}.")


def with_choices(schema):
    for name, field in fields_of(schema):
        yield name
        yield from (f"{name}={choice}" for choice in field.get("enum", ()))


def commands():
    root = typer.main.get_command(app)
    for name, command in {"": root, **root.commands}.items():
        yield name
        for parameter in command.params:
            yield from (f"{name} {flag}".strip() for flag in (*parameter.opts, *parameter.secondary_opts))


def operator_flags():
    with contextlib.redirect_stdout(io.StringIO()) as usage, contextlib.suppress(SystemExit):
        parse_arguments(["--help"])
    return re.findall(r"--[a-z-]+", usage.getvalue())


def metrics():
    of_jobs = [(one.name, (*catalog.JOB_LABELS, *one.labels)) for one in catalog.ALL]
    of_itself = [
        (one._name, one._labelnames) for one in vars(own_metrics).values() if isinstance(one, MetricWrapperBase)
    ]
    for name, labels in of_jobs + of_itself:
        yield name
        yield from (f"{name}{{{label}}}" for label in labels)


def variables():
    world = World(job(checkpoint={"volume": {"size": "1Gi"}})).run_to_step(1)
    (container,) = pod(world.job, world.status.group.members[0])["spec"]["containers"]
    return [*world.member(0).order.env, *(variable["name"] for variable in container["env"])]


def functions():
    for name, chosen in PYTHON.items():
        module = import_module(name)
        for title, function in inspect.getmembers(module, lambda one: inspect.isfunction(one) or inspect.isclass(one)):
            if title in chosen if chosen else function.__module__ == name and not title.startswith("_"):
                parameters = list(inspect.signature(function).parameters)
                yield from (f"{name}.{title}({', '.join(parameters[:count])})" for count in range(len(parameters) + 1))


def public_names():
    rules = "".join(path.read_text() for path in CHART.rglob("*.yaml"))
    kinds = {
        "fields": with_choices(crd.job_schema()),
        "commands": commands(),
        "operatorFlags": operator_flags(),
        "chartValues": with_choices(json.loads((CHART / "values.schema.json").read_text())),
        "metrics": metrics(),
        "alerts": re.findall(r"alert: (\w+)", rules),
        "variables": variables(),
        "functions": functions(),
    }
    return {kind: sorted(set(names) - {""}) for kind, names in kinds.items()}
