"""Runs a real Kueue beside the sandbox's API server."""

import base64
import contextlib
import json
import os
import shutil

import yaml

from sandbox.kubernetes import control
from sandbox.kubernetes.layout import OPERATOR_NAMESPACE
from sandbox.kubernetes.system import last_lines, spawn
from tests.e2e.room import SLOT

API_VERSION = "kueue.x-k8s.io/v1beta2"
_WEBHOOK_PORT = 9443  # in the sandbox's own network namespace


def _object(kind, name, **spec):
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


@contextlib.contextmanager
def running(cluster, checkout):
    with contextlib.ExitStack() as cleanup:
        for crd in _crds(checkout):
            url = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
            cluster.request("POST", url, json=crd).raise_for_status()
            cleanup.callback(cluster.request, "DELETE", f"{url}/{crd['metadata']['name']}")
        cluster.wait_for_crds()
        log = cluster.state.logs / "kueue.log"
        manager = cleanup.enter_context(_start(cluster.state, checkout, log))
        cleanup.callback(manager.kill)
        for webhooks in _webhooks(cluster.state, checkout):
            cluster.apply(webhooks)
            cleanup.callback(cluster.delete, webhooks["kind"], webhooks["metadata"]["name"])

        def answers():
            assert manager.poll() is None, f"Kueue ended:\n{last_lines(log.read_text())}"
            return cluster.apply(_object("ResourceFlavor", "any"))

        cluster.wait_for(answers, "Kueue's webhooks")
        cleanup.callback(cluster.kubectl, "delete", "clusterqueues,resourceflavors", "--all", "--timeout=120s")
        yield


def make_queue(cluster, name, slots):
    """A LocalQueue, and a ClusterQueue that is named after the namespace."""
    flavor = {"name": "any", "resources": [{"name": SLOT, "nominalQuota": slots}]}
    spec = {
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": [SLOT], "flavors": [flavor]}],
    }
    local = _object("LocalQueue", name, clusterQueue=cluster.namespace)
    cluster.apply(_object("ClusterQueue", cluster.namespace, **spec), local)


def slots_in_use(cluster):
    return int(cluster.status(cluster.namespace, "clusterqueue")["flavorsReservation"][0]["resources"][0]["total"])


def _crds(checkout):
    for file in sorted(checkout.glob("config/components/crd/bases/*.yaml")):
        crd = yaml.load(file.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        # With one version, no conversion webhook is needed.
        crd["spec"]["versions"] = [version for version in crd["spec"]["versions"] if version["storage"]]
        yield crd


def _start(state, checkout, log):
    folder = state.run / "kueue"
    folder.mkdir(exist_ok=True)
    for suffix in ("crt", "key"):
        shutil.copy(state.pki / f"api.{suffix}", folder / f"tls.{suffix}")
    configuration = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "namespace": "default",
        "webhook": {"host": "127.0.0.1", "port": _WEBHOOK_PORT, "certDir": str(folder)},
        "metrics": {"bindAddress": "0"},
        "health": {"healthProbeBindAddress": "0"},
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
        "integrations": {"frameworks": ["pod"]},
        "featureGates": {"VisibilityOnDemand": False, "MultiKueue": False},
    }
    (folder / "config.yaml").write_text(json.dumps(configuration))
    # Kueue insists on a certificate for its metrics at a fixed path, so it gets an /etc of its own.
    script = (
        'mount -t tmpfs tmpfs /etc && mkdir -p /etc/kueue/metrics && ln -s "$0" /etc/kueue/metrics/certs && exec "$@"'
    )
    command = [
        *("setpriv", "--pdeathsig=KILL", "nsenter", f"--target={control.supervisor_pid(state)}", "--net"),
        *("unshare", "--mount", "sh", "-c", script, folder),
        *(checkout / "bin/manager", f"--config={folder / 'config.yaml'}", "--zap-log-level=2"),
    ]
    env = {"PATH": os.environ["PATH"], "USER": "kueue", "HOME": str(folder), "KUBECONFIG": str(state.inner_kubeconfig)}
    return spawn(command, log, env=env)


def _webhooks(state, checkout):
    authority = base64.b64encode((state.pki / "ca.crt").read_bytes()).decode()
    ours = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [OPERATOR_NAMESPACE, "kube-system"]}
    for webhooks in yaml.safe_load_all((checkout / "config/components/webhook/manifests.yaml").read_text()):
        needed = []
        for hook in webhooks["webhooks"]:
            path = hook["clientConfig"]["service"]["path"]
            if path.endswith("--v1-pod") or "-kueue-x-k8s-io-" in path:
                reach = {"url": f"https://127.0.0.1:{_WEBHOOK_PORT}{path}", "caBundle": authority}
                needed.append(hook | {"clientConfig": reach, "namespaceSelector": {"matchExpressions": [ours]}})
        yield webhooks | {"metadata": {"name": "kueue"}, "webhooks": needed}
