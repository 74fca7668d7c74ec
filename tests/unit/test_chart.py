"""The chart's values."""

import json
import re

import pytest

from oarlock.controller.settings import parse_arguments
from oarlock.resources.network_policy import network_policy
from sandbox.kubernetes.chart import CHART, render
from sandbox.kubernetes.system import SandboxError
from tests.unit.builders import job

DIGEST = "sha256:" + "1" * 64


def operator(*arguments):
    """Its pod's spec, and the settings that it would start with."""
    pod = render(*arguments)["Deployment"]["spec"]["template"]["spec"]
    return pod, parse_arguments([word.replace("$$", "$") for word in pod["containers"][0]["args"]])


@pytest.mark.parametrize(
    "value", ["replica=2", "image.tags=1", "monitoring.rules.enable=true", "logLevel=loud", "image.digest=latest"]
)
def test_a_wrong_value_is_refused_by_name(value):
    with pytest.raises(SandboxError, match=value.partition("=")[0].rpartition(".")[2]):
        render(f"--set={value}")


def test_every_value_has_a_comment():
    lines = (CHART / "values.yaml").read_text().splitlines()
    keys = [at for at, line in enumerate(lines) if re.match(r" *(?!requests|limits)\w+:", line)]
    assert keys and [lines[at] for at in keys if not lines[at - 1].lstrip().startswith("#")] == []


def test_an_air_gapped_site_sets_registry_digests_and_pull_secrets():
    defaults = {"spec": {"containers": [{"name": "trainer", "env": [{"name": "A", "value": "$(B) 'c'"}]}]}}
    pod, settings = operator(
        f"--set=imageRegistry=mirror.example.com/ml/,image.digest={DIGEST},trainerImage.digest={DIGEST}",
        "--set=imagePullSecrets[0].name=mirror",
        f"--set-json=jobDefaults.podTemplate={json.dumps(defaults)}",
    )

    assert pod["containers"][0]["image"] == f"mirror.example.com/ml/oarlock/operator:0.1.0@{DIGEST}"
    assert settings.platform.trainer_image == f"mirror.example.com/ml/oarlock/trainer:0.1.0@{DIGEST}"
    assert pod["imagePullSecrets"] == [{"name": "mirror"}]
    assert settings.platform.pod_defaults == {"spec": defaults["spec"] | {"imagePullSecrets": [{"name": "mirror"}]}}


def test_a_list_of_namespaces_needs_nothing_cluster_wide():
    arguments = ("--set=namespaces={a,b},aggregateRoles=false,installCRD=false",)
    assert not any(kind.startswith("Cluster") for kind in render(*arguments))
    assert operator(*arguments)[1].namespaces == ("a", "b")


def test_isolated_egress_leaves_peers_and_dns():
    _, settings = operator("--set=networkPolicy.enabled=true,networkPolicy.isolateEgress=true")
    spec = network_policy(job(), settings.network_policy)["spec"]

    assert spec["policyTypes"] == ["Ingress", "Egress"]
    assert spec["egress"][0] == {"to": [{"podSelector": spec["podSelector"]}]}
    assert {port["port"] for port in spec["egress"][1]["ports"]} == {53}
