"""A real Prometheus, as a pod in the sandbox. It finds the operator through the API server, and runs the alerts."""

import json
from typing import Any, Self

from oarlock.api.base import Json
from sandbox.cluster import Cluster, ClusterError
from sandbox.kubernetes import lifecycle, tools
from sandbox.kubernetes.chart import ALL_MONITORING, render
from sandbox.kubernetes.layout import State

NAME = "prometheus"
_POD = "__meta_kubernetes_pod_"
_TARGET_LABELS = [
    {"source_labels": ["__meta_kubernetes_namespace"], "target_label": "namespace"},
    {"source_labels": [f"{_POD}name"], "target_label": "pod"},
    {"source_labels": [f"{_POD}node_name"], "target_label": "node"},
]


def _keep(label: str, value: str) -> Json:
    return {"action": "keep", "source_labels": [_POD + label.replace(".", "_").replace("/", "_")], "regex": value}


def _by_monitor(monitor: Json) -> Json:
    """What prometheus-operator makes of a PodMonitor."""
    (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
    selector = [_keep(f"label_{name}", value) for name, value in monitor["spec"]["selector"]["matchLabels"].items()]
    return {
        "job_name": "monitor",
        "kubernetes_sd_configs": [{"role": "pod", "namespaces": {"names": [monitor["metadata"]["namespace"]]}}],
        "metrics_path": endpoint["path"],
        "honor_labels": endpoint.get("honorLabels", False),
        "relabel_configs": [*selector, _keep("container_port_name", endpoint["port"]), *_TARGET_LABELS],
    }


def _by_annotations() -> Json:
    annotation = f"{_POD}annotation_prometheus_io_"
    return {
        "job_name": "annotations",
        "kubernetes_sd_configs": [{"role": "pod"}],
        "honor_labels": True,
        "relabel_configs": [
            _keep("annotation_prometheus.io/scrape", "true"),
            _keep("phase", "Running"),
            {"source_labels": [f"{annotation}path"], "target_label": "__metrics_path__"},
            {"source_labels": [f"{_POD}ip", f"{annotation}port"], "separator": ":", "target_label": "__address__"},
            *_TARGET_LABELS,
        ],
    }


def _objects(cluster: Cluster, node: str | None) -> list[Json]:
    chart = render(*ALL_MONITORING)
    settings = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": ["rules.yaml"],
        # Both at once, so every series comes twice, and a query that counts it twice shows.
        "scrape_configs": [_by_monitor(chart["PodMonitor"]), _by_annotations()],
    }
    files = {"prometheus.yaml": json.dumps(settings), "rules.yaml": json.dumps(chart["PrometheusRule"]["spec"])}
    volumes = {
        "prometheus": {"hostPath": {"path": str(tools.PROMETHEUS / "bin/prometheus"), "type": "File"}},
        "settings": {"configMap": {"name": NAME}},
        "data": {"emptyDir": {}},
    }
    container = {
        "name": NAME,
        "image": cluster.operator_image,
        "command": ["/prometheus", "--config.file=/settings/prometheus.yaml", "--storage.tsdb.path=/data"],
        "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in volumes],
    }
    pod = {
        "nodeName": node,
        "serviceAccountName": NAME,
        "containers": [container],
        "volumes": [{"name": name, **source} for name, source in volumes.items()],
    }
    role = f"{NAME}-{cluster.namespace}"
    uid = cluster.get("namespace", cluster.namespace)["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "Namespace", "name": cluster.namespace, "uid": uid}
    core = {"apiVersion": "v1", "metadata": {"name": NAME}}
    access = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": role, "ownerReferences": [owner]}}
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": cluster.namespace}],
    }
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]}
    return [
        {**core, "kind": "ServiceAccount"},
        {**access, "kind": "ClusterRole", "rules": [rule]},
        {**access, "kind": "ClusterRoleBinding", **binding},
        {**core, "kind": "ConfigMap", "data": files},
        {**core, "kind": "Pod", "spec": pod},
    ]


class Prometheus:
    """It lives in the cluster's namespace, and goes with it."""

    def __init__(self, cluster: Cluster, node: str | None = None) -> None:
        self._cluster, self.namespace = cluster, cluster.namespace
        tools.install_from_conda_forge(tools.PROMETHEUS)
        cluster.apply(*_objects(cluster, node))

    def wait_until_scraping(self) -> Self:
        self._cluster.wait_for(lambda: self.value("count(max by (job) (up) == 1)") == 2, "Prometheus to scrape")
        return self

    def ask(self, endpoint: str, **parameters: object) -> Any:
        url = f"/api/v1/namespaces/{self.namespace}/pods/{NAME}:9090/proxy/api/v1/{endpoint}"
        response = self._cluster.request("GET", url, params=parameters)
        if not response.ok:
            raise ClusterError(f"Prometheus: {response.text} ({parameters})")
        return response.json()["data"]

    def query(self, query: str, **parameters: object) -> list[tuple[Json, float]]:
        """Pairs of labels and value."""
        return [
            (one["metric"], float(one["value"][1])) for one in self.ask("query", query=query, **parameters)["result"]
        ]

    def by(self, label: str, query: str) -> dict[str, float]:
        return {labels[label]: value for labels, value in self.query(query)}

    def value(self, query: str) -> float | None:
        """None unless there is exactly one."""
        found = self.query(query)
        return found[0][1] if len(found) == 1 else None

    def history(
        self, query: str, start: float, end: float, step: float = 1
    ) -> list[tuple[Json, list[tuple[float, float]]]]:
        """Pairs of labels and [(time, value)]."""
        found = self.ask("query_range", query=query, start=start, end=end, step=step)["result"]
        return [(one["metric"], [(at, float(value)) for at, value in one["values"]]) for one in found]


def main() -> None:
    state = State.default()
    with lifecycle.running(state) as images:
        cluster = Cluster(state, images, "monitoring")
        if not cluster.get("namespace", cluster.namespace):
            cluster.create_namespace()
        cluster.delete("pod", NAME, wait=True)
        Prometheus(cluster).wait_until_scraping()
    print(f"For http://localhost:9090, run: kubectl --namespace {cluster.namespace} port-forward {NAME} 9090")


if __name__ == "__main__":
    main()
