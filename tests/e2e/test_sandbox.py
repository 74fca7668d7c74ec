"""The sandbox does what the other tests rely on."""

import pytest

from sandbox.cluster import ClusterError

RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}


def claim(name, size, **spec):
    spec |= {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": size}}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}


def pod(cluster, name, node, claim=None, limits=None):
    command = ["python3", "-m", "http.server", "8000"]
    container = {"name": "main", "image": cluster.trainer_image, "command": command, "securityContext": RESTRICTED}
    container["resources"] = {"limits": limits or {}}
    container["readinessProbe"] = {"tcpSocket": {"port": 8000}, "periodSeconds": 1}
    spec = {"containers": [container], "nodeSelector": {"kubernetes.io/hostname": node}, "restartPolicy": "Never"}
    spec |= {"hostname": name, "subdomain": "peers"}
    if claim:
        container["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
        spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": "peer"}}, "spec": spec}


def condition(status, kind):
    return next((c["status"] for c in status.get("conditions", []) if c["type"] == kind), None)


def start(cluster, *pods):
    cluster.apply(*pods)
    for name in (pod["metadata"]["name"] for pod in pods):
        cluster.wait_for(
            lambda name=name: condition(cluster.status(name, "pod"), "Ready") == "True", f"{name} to serve"
        )


def reaches(cluster, source, host, timeout=10):
    script = "import socket, sys; socket.create_connection((sys.argv[1], 8000), float(sys.argv[2]))"
    cluster.exec(source, "python3", "-c", script, host, str(timeout))
    return True


def wait_for_node(cluster, node, ready):
    cluster.wait_for(lambda: condition(cluster.status(node, "node"), "Ready") == ready, f"{node} to be Ready={ready}")


def test_a_claim_is_shared_holds_its_size_grows_and_goes(cluster):
    cluster.apply(claim("data", "4Mi"))
    start(cluster, pod(cluster, "a", "n1", "data"), pod(cluster, "b", "n2", "data"))
    write_six_mebibytes = ("dd", "if=/dev/zero", "of=/data/file", "bs=1M", "count=6")
    with pytest.raises(ClusterError, match="No space left on device"):
        cluster.exec("a", *write_six_mebibytes)

    cluster.patch("pvc", "data", {"spec": {"resources": {"requests": {"storage": "8Mi"}}}})
    cluster.wait_for(lambda: cluster.status("data", "pvc")["capacity"]["storage"] == "8Mi", "the claim to grow")
    cluster.exec("a", *write_six_mebibytes)
    files = cluster.claim_path("data")
    assert int(cluster.exec("b", "stat", "--format=%s", "/data/file")) == (files / "file").stat().st_size == 6 << 20

    cluster.kubectl("delete", "pod/a", "pod/b", "pvc/data", "--grace-period=1")
    cluster.wait_for(lambda: cluster.get("pv", files.name) is None, "the volume to be deleted")
    assert not files.exists()


def test_the_fixed_class_refuses_to_grow(cluster):
    cluster.apply(claim("data", "4Mi", storageClassName="sandbox-fixed"))
    cluster.wait_for(lambda: cluster.status("data", "pvc")["phase"] == "Bound", "the claim to be bound")
    with pytest.raises(ClusterError, match="must support resize"):
        cluster.patch("pvc", "data", {"spec": {"resources": {"requests": {"storage": "8Mi"}}}})


def test_pods_find_each_other_and_the_api_server(cluster):
    spec = {"clusterIP": "None", "selector": {"app": "peer"}}
    cluster.apply({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "peers"}, "spec": spec})
    start(cluster, pod(cluster, "a", "n1"), pod(cluster, "b", "n3", limits={"nvidia.com/gpu": 1}))
    cluster.wait_for(lambda: reaches(cluster, "a", "b.peers"), "a to reach b by name")
    script = """
import ssl, urllib.request
context = ssl.create_default_context(cafile="/var/run/secrets/kubernetes.io/serviceaccount/ca.crt")
print(urllib.request.urlopen("https://kubernetes.default.svc/livez", context=context).read().decode())
"""
    assert cluster.exec("a", "python3", "-c", script).strip() == "ok"


def test_the_trainer_image_is_ready_to_run_and_holds_nothing_of_the_build_host(cluster):
    start(cluster, pod(cluster, "a", "n2"))
    assert cluster.exec("a", "sh", "-c", "id -u; id -un; touch ~/file; command -v torchrun").split() == [
        "65532",
        "oarlock",
        "/opt/venv/bin/torchrun",
    ]
    script = """
import importlib.util, os
for name in ("oarlock", "oarlock_agent", "oarlock_trainer", "torch", "deepspeed"):
    assert os.path.exists(importlib.util.find_spec(name).cached), name
"""
    cluster.exec("a", "python3", "-c", script)
    assert cluster.exec("a", "pip", "config", "list") == ""
    assert cluster.exec("a", "ls", "/opt").split() == ["oarlock", "requirements.txt", "venv"]


@pytest.mark.exclusive
def test_a_cut_node_lives_on_and_a_killed_one_does_not(cluster):
    start(cluster, pod(cluster, "watcher", "n1"), pod(cluster, "cut", "n2"), pod(cluster, "killed", "n3"))
    addresses = {name: cluster.status(name, "pod")["podIP"] for name in ("cut", "killed")}
    assert all(reaches(cluster, "watcher", address) for address in addresses.values())

    cluster.cut("n2")
    cluster.kill("n3")
    for address in addresses.values():
        with pytest.raises(ClusterError, match="timed out"):
            reaches(cluster, "watcher", address, timeout=4)
    for node in ("n2", "n3"):
        wait_for_node(cluster, node, "Unknown")

    cluster.heal("n2")
    cluster.revive("n3")
    wait_for_node(cluster, "n2", "True")
    assert reaches(cluster, "watcher", addresses["cut"])
    cluster.wait_for(lambda: cluster.status("killed", "pod")["phase"] == "Failed", "the killed node's pod to fail")
    start(cluster, pod(cluster, "after", "n3", limits={"nvidia.com/gpu": 8, "sandbox.local/slot": 2}))


@pytest.mark.slow
@pytest.mark.exclusive
def test_pods_and_claims_outlast_the_api_server(cluster):
    start(cluster, pod(cluster, "before", "n1"))
    cluster.stop_api_server()
    with pytest.raises(ClusterError):
        cluster.get("pod", "before")
    cluster.start_api_server()
    cluster.apply(claim("data", "1Mi"))
    start(cluster, pod(cluster, "after", "n2", "data"))
    assert reaches(cluster, "after", cluster.status("before", "pod")["podIP"])
