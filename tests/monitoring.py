"""What tests need of the chart's monitoring: its rendered objects, its dashboards' queries, and promtool."""

import functools
import json
import os
import re

import pytest
import yaml

from tests.sandbox import tools
from tests.sandbox.chart import CHART
from tests.sandbox.layout import OPERATOR_NAMESPACE, RELEASE
from tests.sandbox.system import SandboxError, run

ALL_ON = tuple(f"--set=monitoring.{part}.enabled=true" for part in ("podMonitor", "rules", "dashboards"))
DASHBOARDS = {
    name: json.loads((CHART / f"files/dashboards/oarlock-{name}.json").read_text()) for name in ("fleet", "job")
}


@functools.cache
def render(*arguments):
    """The chart's objects, by kind."""
    tools.install_from_conda_forge(tools.HELM)
    command = ("template", RELEASE, CHART, f"--namespace={OPERATOR_NAMESPACE}", "--kube-version=1.34.0", *arguments)
    documents = run(tools.find("helm"), *command).split("\n---\n")
    wanted = (text for text in documents if "kind: CustomResourceDefinition" not in text)  # slow to parse
    return {one["kind"]: one for one in map(yaml.safe_load, wanted) if one}


def promtool(*arguments, **options):
    try:
        program = tools.promtool()
    except SandboxError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    return run(program, *arguments, **options)


def panels(dashboard):
    return {panel["title"]: panel for panel in DASHBOARDS[dashboard]["panels"] if panel["type"] != "row"}


def interpolate(query, **variables):
    """As Grafana does. A variable that is not given is an error."""
    return re.sub(r"\$([a-z_]+)", lambda match: str(variables[match[1]]), query)
