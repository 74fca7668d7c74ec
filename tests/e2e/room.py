"""Scarce room on the sandbox, and who gets which part of it."""

import contextlib

SLOT = "sandbox.local/slot"


def slots(count):
    """The fields of a spec whose pods each take this many of a node's two slots."""
    return {"resources": {"limits": {SLOT: count}}}


def priority_class(cluster, name, value):
    cluster.apply(
        {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value}
    )
    return name


def limit_slots(cluster, count):
    hard = {f"requests.{SLOT}": str(count)}
    cluster.apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "quota"}, "spec": {"hard": hard}})
    cluster.wait_for(lambda: cluster.status("quota", "resourcequota")["hard"] == hard, "the quota to be in force")


@contextlib.contextmanager
def cordoned(cluster, *nodes):
    cluster.kubectl("cordon", *nodes)
    yield
    cluster.kubectl("uncordon", *nodes)


def place(job, nodes):
    """Does the scheduler's work for the job's first pods, in a cluster that is cordoned."""
    cluster = job.cluster
    cluster.wait_for(lambda: len(job.pods()) == job.manifest["spec"]["nodes"], f"the pods of {job.name}")
    for pod, node in zip(job.pod_names(), nodes, strict=False):
        binding = {"metadata": {"name": pod}, "target": {"kind": "Node", "name": node}}
        url = f"/api/v1/namespaces/{cluster.namespace}/pods/{pod}/binding"
        cluster.request("POST", url, json=binding).raise_for_status()
