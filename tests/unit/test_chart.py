"""The chart's values."""

import json
import re

import pytest
from kubernetes import client as kubernetes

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


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ("jobDefaults.podTemplate.spec.tolerationz[0].key=a", "tolerationz"),
        ("namespaceDefaults.a.podTemplate.spec.tolerations[0].efect=NoSchedule", "efect"),
        ("jobDefaults.podTemplate.spec.containers[0].securityContext.runAs=1", "runAs"),
        ("jobDefaults.podTemplate.spec.containers[0].name=main", "the main container is named trainer"),
        ("extraEnv[0].name=A,extraEnv[0].value=1", "extraEnv.0.value"),
        ("affinity.nodeAffinity.required=1", "required"),
        ("namespaceDefaults.a.checkpoint.storage.url=/runs", "storage.url"),
        ("namespaceDefaults.a.queue=research", "namespaceDefaults.a.queue needs gangScheduler"),
        ("namespaces={a},namespaceDefaults.b.activeDeadlineSeconds=1", "names b, which is not in namespaces"),
        ("imageRegistry=https://registry.example.com", "imageRegistry"),
        ("podLabels.app\\.kubernetes\\.io/name=other", "podLabels cannot set"),
        ("monitoring.jobLabels={a-b,a.b}", "would both become label_a_b"),
    ],
)
def test_a_slip_deep_in_a_value_or_between_two_is_refused(value, named):
    with pytest.raises(SandboxError, match=named):
        render(f"--set={value}")


def test_a_pod_template_may_have_every_field_that_kubernetes_has():
    definitions = json.loads((CHART / "values.schema.json").read_text())["definitions"]
    models = {name: getattr(kubernetes, f"V1{name}", None) for name in definitions if name[0].isupper()}
    known = {name: set(model.attribute_map.values()) for name, model in models.items() if model}

    assert {"PodSpec", "Container", "Toleration"} <= known.keys()
    assert {name: set(definitions[name]["properties"]) for name in known} == known


def test_defaults_and_the_operators_own_pod_settings_arrive():
    own = {"queue": "research", "ttlSecondsAfterFinished": None, "podTemplate": {"spec": {"nodeSelector": {"a": "$b"}}}}
    arguments = (
        "--set=gangScheduler=kueue,jobDefaults.ttlSecondsAfterFinished=0,jobDefaults.activeDeadlineSeconds=2592000",
        f"--set-json=namespaceDefaults={json.dumps({'team': own})}",
        "--set=imagePullSecrets[0].name=mirror,podLabels.cost=7,podAnnotations.note=a: b",
        "--set=extraEnv[0].name=TZ,extraEnv[0].value=UTC",
    )
    pod, settings = operator(*arguments)
    metadata = render(*arguments)["Deployment"]["spec"]["template"]["metadata"]

    assert settings.platform.spec_defaults == {"ttlSecondsAfterFinished": 0, "activeDeadlineSeconds": 2592000}
    defaults = settings.platform.defaults_for(job())
    assert defaults.spec == {"queue": "research", "activeDeadlineSeconds": 2592000}
    assert defaults.pod == {"spec": {"imagePullSecrets": [{"name": "mirror"}], "nodeSelector": {"a": "$b"}}}
    assert settings.job_labels == ("team",)
    assert (metadata["labels"]["cost"], metadata["annotations"]["note"]) == ("7", "a: b")
    assert pod["containers"][0]["env"] == [{"name": "TZ", "value": "UTC"}]


def test_the_charts_own_pods_stay_out_of_a_mesh_and_reach_openshifts_dns():
    objects = render("--set=networkPolicy.enabled=true")

    for pod in (objects["Deployment"]["spec"]["template"], objects["Pod"]):
        assert pod["metadata"]["labels"]["istio.io/dataplane-mode"] == "none"
        assert pod["metadata"]["annotations"]["sidecar.istio.io/inject"] == "false"
    ports = [port for rule in objects["NetworkPolicy"]["spec"]["egress"] for port in rule["ports"]]
    assert {port.get("protocol", "TCP") for port in ports if port["port"] == 5353} == {"UDP", "TCP"}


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

    assert pod["containers"][0]["image"] == f"mirror.example.com/ml/oarlock/operator:0.2.0@{DIGEST}"
    assert settings.platform.trainer_image == f"mirror.example.com/ml/oarlock/trainer:0.2.0@{DIGEST}"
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
    assert {(port["port"], port["protocol"]) for port in spec["egress"][1]["ports"]} == {
        (port, protocol) for port in (53, 5353) for protocol in ("UDP", "TCP")
    }
