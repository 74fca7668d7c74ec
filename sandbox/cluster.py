"""One namespace of the sandbox's cluster, with plain dicts in and out."""

import json
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import requests

from oarlock.api.base import Json
from sandbox import buckets
from sandbox.kubernetes import chart, control, images, lifecycle, packages, tools
from sandbox.kubernetes.layout import NODES, OPERATOR_NAMESPACE, RELEASE, S3_ENDPOINT, State

Objects = list[Json]

_COLLECTIONS: dict[str, str] = {}  # from each name of a resource type to its path
_SIGNAL_WORKER = """
import json, os, pathlib, signal, sys, time
def number(path):
    return int(path.stem.rpartition("-")[2])
attempt = max(pathlib.Path(os.environ["OARLOCK_STATE_DIR"]).glob("attempt-*"), key=number)
worker = json.loads(min(attempt.glob("worker-*.json"), key=number).read_text())
os.kill(worker["pid"], signal.Signals[sys.argv[1]])
print(time.time())
"""


class ClusterError(Exception):
    """kubectl, helm or the API server said no; the message is theirs."""


class WaitTimeout(AssertionError):
    pass


class Cluster:
    """Safe to use from several threads. A `kind` is anything that kubectl takes: pod, pods, pvc, tj, TrainingJob."""

    nodes = NODES

    def __init__(self, state: State, images: dict[str, str], namespace: str, exclusive: bool = False) -> None:
        self.state = state
        self.images = images
        self.trainer_image = images["trainer"]
        self.operator_image = images["operator"]
        self.namespace = namespace
        self.environment = tools.environment() | {"KUBECONFIG": str(state.kubeconfig)}
        self.server = json.loads(state.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
        self._exclusive = exclusive
        self.chart_changed = False

    def in_namespace(self, namespace: str) -> "Cluster":
        return Cluster(self.state, self.images, namespace, self._exclusive)

    def create_namespace(self) -> None:
        self.request("POST", "/api/v1/namespaces", json={"metadata": {"name": self.namespace}}).raise_for_status()
        self.wait_for(lambda: self.get("serviceaccount", "default"), "the namespace's service account")

    def delete_namespace(self) -> None:
        """Pods get no grace, and are gone on return, so that the next test finds the CPUs and slots free."""
        path = f"/api/v1/namespaces/{self.namespace}"
        self.request("DELETE", path)

        def emptied() -> bool:
            self.request("DELETE", f"{path}/pods", params={"gracePeriodSeconds": 1})
            return not self.list("pods")

        self.wait_for(emptied, f"the pods in {self.namespace} to end")

    # Changes go through the user's own tools.

    def _run(self, *command: str, input: str | None = None, timeout: float = 300) -> str:
        result = subprocess.run(
            command,
            input=input or "",
            capture_output=True,
            text=True,
            errors="replace",
            env=self.environment,
            timeout=timeout,
        )
        if result.returncode:
            raise ClusterError(result.stderr.strip() or result.stdout.strip() or f"exit code {result.returncode}")
        return result.stdout

    def kubectl(self, *arguments: str, **options: Any) -> str:
        cache = self.state.run / "kubectl"
        return self._run("kubectl", f"--cache-dir={cache}", f"--namespace={self.namespace}", *arguments, **options)

    def helm(self, *arguments: str) -> str:
        return self._run("helm", *arguments)

    def upgrade_chart(self, *arguments: str) -> None:
        """`helm upgrade` with the sandbox's values and these arguments; with none, it puts the release back."""
        self._require_exclusive()
        self.chart_changed = True
        self.helm(*chart.install_arguments(self.images), "--wait", *arguments)

    def install_from(self, source: Path) -> dict[str, str]:
        """Build the images of another checkout, and go over to them and to its chart. Returns their names."""
        self._require_exclusive()
        self.chart_changed = True
        theirs = images.build_another(source, self.images["trainer"])
        lifecycle.load_images(self.state, self.images | {f"other-{role}": name for role, name in theirs.items()})
        self.helm(*chart.install_arguments(theirs, source / "charts/oarlock"), "--wait")
        return theirs

    def apply(self, *objects: Json, dry_run: bool = False) -> Any:
        """Returns the stored object, or a list of them if given several."""
        manifest = "\n".join(map(json.dumps, objects))
        options = ["--dry-run=server"] if dry_run else []
        stored = json.loads(self.kubectl("apply", "--filename=-", "--output=json", *options, input=manifest))
        return stored["items"] if len(objects) > 1 else stored

    def patch(self, kind: str, name: str, patch: Json, *options: str, type: str = "merge") -> Any:
        command = ("patch", kind, name, f"--type={type}", f"--patch={json.dumps(patch)}", "--output=json")
        return json.loads(self.kubectl(*command, *options))

    def delete(self, kind: str, name: str, *options: str, wait: bool = False) -> None:
        self.kubectl("delete", kind, name, "--ignore-not-found", f"--wait={str(wait).lower()}", *options)

    def evict(self, pod: str) -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        url = f"/api/v1/namespaces/{self.namespace}/pods/{pod}/eviction"
        self.request("POST", url, json=eviction).raise_for_status()

    def exec(self, pod: str, *command: str, container: str | None = None, input: str | None = None) -> str:
        options = [f"--container={container}"] if container else []
        return self.kubectl("exec", pod, *options, *(["--stdin"] if input else []), "--", *command, input=input)

    def logs(self, pod: str, container: str | None = None, tail: int = -1) -> str:
        return self.kubectl(
            "logs", pod, f"--tail={tail}", f"--container={container}" if container else "--all-containers"
        )

    def signal_worker(self, pod: str, signal: str = "SIGKILL") -> float:
        """Signal the lowest rank of a training pod's newest attempt. Returns the time of it, in Unix seconds."""
        return float(self.exec(pod, "python3", "-IS", "-c", _SIGNAL_WORKER, signal, container="trainer"))

    # Reads are polled, so they skip the cost of starting kubectl.

    def request(self, method: str, path: str, **options: Any) -> requests.Response:
        """A raw call as the administrator. Returns the response, whatever its status."""
        with requests.Session() as session:
            session.trust_env = False
            pki = self.state.pki
            credentials = {"verify": str(pki / "ca.crt"), "cert": (str(pki / "admin.crt"), str(pki / "admin.key"))}
            try:
                return session.request(method, self.server + path, timeout=60, **credentials, **options)
            except requests.RequestException as error:
                raise ClusterError(f"the API server does not answer: {error}") from None

    def _read(self, path: str, **query: str) -> requests.Response:
        response = self.request("GET", path, params=query)
        if not response.ok:
            raise ClusterError(f"GET {path}: {response.status_code} {response.text}")
        return response

    def _collection(self, kind: str) -> str:
        if kind.lower() not in _COLLECTIONS:
            self._discover()
        if kind.lower() not in _COLLECTIONS:
            raise ClusterError(f"the server has no resource type {kind!r}")
        return _COLLECTIONS[kind.lower()].format(namespace=self.namespace)

    def _discover(self) -> None:
        groups = [
            f"/apis/{group['preferredVersion']['groupVersion']}" for group in self._read("/apis").json()["groups"]
        ]
        for prefix in ("/api/v1", *groups):
            for resource in self._read(prefix).json()["resources"]:
                if "/" not in resource["name"]:
                    scope = "/namespaces/{namespace}" if resource["namespaced"] else ""
                    for alias in (resource["name"], resource["kind"].lower(), *resource.get("shortNames", [])):
                        _COLLECTIONS.setdefault(alias, f"{prefix}{scope}/{resource['name']}")

    def get(self, kind: str, name: str) -> Any:
        """The object, or None if there is none."""
        response = self.request("GET", f"{self._collection(kind)}/{name}")
        if response.status_code == 404:
            return None
        if not response.ok:
            raise ClusterError(f"{kind} {name}: {response.status_code} {response.text}")
        return response.json()

    def status(self, name: str, kind: str = "trainingjob") -> Any:
        """The object's status; empty until there is one."""
        return (self.get(kind, name) or {}).get("status", {})

    def list(self, kind: str, selector: str = "") -> Objects:
        return self._read(self._collection(kind), labelSelector=selector).json()["items"]

    def pods(self, job: str) -> Objects:
        """A job's pods, by index, terminating ones included."""
        pods = self.list("pods", f"oarlock.dev/job={job}")
        return sorted(pods, key=lambda pod: int(pod["metadata"]["labels"].get("oarlock.dev/index", 0)))

    def events(self, name: str | None = None) -> Objects:
        """Oldest first; those about one object if it is named."""
        events = [event for event in self.list("events") if name in (None, event["involvedObject"].get("name"))]
        return sorted(events, key=lambda event: int(event["metadata"]["resourceVersion"]))

    def claim_path(self, claim: str) -> Path:
        """The claim's files. The path leads through /proc into the sandbox, so never `resolve()` it."""
        volume = self.wait_for(lambda: self.get("pvc", claim)["spec"]["volumeName"], f"claim {claim} to be bound")
        return self.state.volumes / volume

    def make_bucket(self) -> dict[str, str]:
        """One that is named after the namespace, and the Secret `bucket-keys`. Returns this machine's credentials."""
        (self.state.buckets / self.namespace).mkdir()
        secret = {"metadata": {"name": "bucket-keys"}, "stringData": buckets.credentials(S3_ENDPOINT)}
        self.apply({"apiVersion": "v1", "kind": "Secret", **secret})
        return buckets.credentials(self.server.replace("https:", "http:"))

    def set_bucket(self, condition: str) -> None:
        """Well, flaky or cut."""
        control.ask(self.state, "bucket", self.namespace, condition)

    def offer_packages(self, requirements: Path) -> None:
        """Lets pods install what the file names."""
        packages.offer(self.state, requirements)

    def operator_pods(self) -> Objects:
        operator = self.in_namespace(OPERATOR_NAMESPACE)
        labels = operator.get("deployment", RELEASE)["spec"]["selector"]["matchLabels"]
        pods = operator.list("pods", ",".join(f"{name}={value}" for name, value in labels.items()))
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def metrics(self) -> str:
        """The text of the operator's /metrics: the leader's, if there are several replicas, as it has most to say."""
        pods = [pod["metadata"]["name"] for pod in self.operator_pods() if pod["status"]["phase"] == "Running"]
        if not pods:
            raise ClusterError("no operator pod is running")
        paths = [f"/api/v1/namespaces/{OPERATOR_NAMESPACE}/pods/{pod}:8080/proxy/metrics" for pod in pods]
        return max((self._read(path).text for path in paths), key=len)

    def wait_for(self, condition: Callable[[], Any], description: str, timeout: float = 180) -> Any:
        """Returns the condition's first true value. A missing key or object, or an absent API server, means not yet."""
        deadline = time.monotonic() + timeout
        while True:
            try:
                if last := condition():
                    return last
            except (ClusterError, LookupError, TypeError, FileNotFoundError) as error:
                last = error
            if time.monotonic() > deadline:
                raise WaitTimeout(f"waited {timeout} s for {description}; last saw {last!r}\n\n{self.describe()}")
            time.sleep(0.25)

    def wait_for_crds(self) -> None:
        """kubectl's own wait fails on a CRD so new that it has no conditions."""
        self.wait_for(lambda: self.kubectl("wait", "--for=condition=Established", "crd", "--all"), "the CRDs")

    def describe(self) -> str:
        """All that helps to understand a failure."""
        sections = {
            "jobs": lambda: json.dumps({j["metadata"]["name"]: j.get("status") for j in self.list("tj")}, indent=1),
            "objects": lambda: self.kubectl("get", "nodes,pods,pvc", "--output=wide"),
            "events": lambda: "\n".join(
                f"{event['involvedObject'].get('name')}: {event.get('reason')}: {event.get('message')}"
                for event in self.events()[-40:]
            ),
        }
        for cluster in (self, self.in_namespace(OPERATOR_NAMESPACE)):
            with suppress(ClusterError):
                for name in [pod["metadata"]["name"] for pod in cluster.list("pods")][:8]:
                    command = ("logs", name, "--tail=40", "--all-containers", "--request-timeout=5s")
                    sections[f"log of {name}"] = lambda cluster=cluster, command=command: cluster.kubectl(*command)
        lines = []
        for title, read in sections.items():
            try:
                lines.append(f"--- {title}\n{read().rstrip()}")
            except ClusterError as error:
                lines.append(f"--- {title}: {error}")
        return "\n".join(lines)

    # Faults. They hit every namespace, so the test must be marked `exclusive`; its teardown undoes them.

    def cut(self, node: str) -> None:
        self._fault("cut", node)

    def slow_down(self, node: str) -> None:
        self._fault("slow", node)

    def sever(self, node: str) -> None:
        self._fault("sever", node)

    def heal(self, node: str) -> None:
        self._fault("heal", node)

    def kill(self, node: str) -> None:
        self._fault("kill", node)

    def revive(self, node: str) -> None:
        """Returns once the node is ready."""
        self._fault("revive", node)

    def stop_api_server(self) -> None:
        self._fault("stop-api")

    def start_api_server(self) -> None:
        self._fault("start-api")

    def _fault(self, *words: str) -> None:
        self._require_exclusive()
        control.ask(self.state, *words)

    def _require_exclusive(self) -> None:
        assert self._exclusive, "this disturbs tests that share the sandbox: mark the test @pytest.mark.exclusive"
