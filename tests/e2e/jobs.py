"""Builds TrainingJobs for the cluster tests, and follows them."""

from pathlib import Path

from tests.e2e import light

SCRIPTS_DIR = "/scripts"
LIGHT_STEPS = 20
HOLD_AT = 12  # two steps past a checkpoint


def manifest(name, labels=None, **spec):
    """Two CPU nodes, unless told otherwise. None removes a field."""
    spec = {"nodes": 2, "gpusPerNode": 0, **spec}
    return {
        "apiVersion": "oarlock.dev/v1alpha1",
        "kind": "TrainingJob",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": {field: value for field, value in spec.items() if value is not None},
    }


def variables(**values):
    return [{"name": name, "value": str(value)} for name, value in values.items()]


def mount_scripts(cluster, files, name="scripts"):
    """Puts {file name: text} in a ConfigMap, and returns the entry of `mounts` for it."""
    cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": files})
    return {"configMapName": name, "path": SCRIPTS_DIR}


class Job:
    def __init__(self, cluster, manifest):
        self.cluster, self.manifest, self.name = cluster, manifest, manifest["metadata"]["name"]
        cluster.apply(manifest)

    @property
    def status(self):
        return self.cluster.status(self.name)

    @property
    def volume(self):
        return self.cluster.claim_path(f"{self.name}-checkpoints")

    @property
    def failures(self):
        return self.status.get("recentFailures", [])

    def pods(self):
        """By index, without those on their way out."""
        return [pod for pod in self.cluster.pods(self.name) if "deletionTimestamp" not in pod["metadata"]]

    def pod_names(self):
        return [pod["metadata"]["name"] for pod in self.pods()]

    def nodes(self):
        return [pod["spec"].get("nodeName") for pod in self.pods()]

    def event_reasons(self):
        return [event["reason"] for event in self.cluster.events(self.name)]

    def scale(self, nodes):
        self.cluster.kubectl("scale", "tj", self.name, f"--replicas={nodes}")

    def patch(self, **spec):
        self.cluster.patch("tj", self.name, {"spec": spec})

    def wait_until(self, condition, description, timeout=300):
        """Returns the first status that meets the condition. A job that ends without meeting it fails the test."""

        def met():
            status = self.status
            ended = status.get("phase") in ("Complete", "Failed")
            try:
                holds = condition(status)
            except LookupError:
                holds = False
            assert holds or not ended, f"{self.name} ended before {description}: {status.get('message')}"
            return holds and status

        return self.cluster.wait_for(met, f"{self.name}: {description}", timeout)

    def wait_until_the_operator_acts(self):
        """Makes a change that restarts nothing, and waits for the operator to have seen it."""
        stored = self.cluster.get("tj", self.name)
        self.patch(recovery={"maxRestarts": stored["spec"]["recovery"]["maxRestarts"] + 1})
        self.wait_until(lambda status: status["observedGeneration"] > stored["metadata"]["generation"], "a change")

    def wait_for_phase(self, phase, timeout=300):
        return self.wait_until(lambda status: status["phase"] == phase, f"phase {phase}", timeout)

    def wait_for_message(self, text):
        return self.wait_until(lambda status: text in status["message"], f"a message with {text!r}")

    def wait_for_attempt(self, number):
        """Until its workers have reported progress."""
        return self.wait_until(
            lambda status: status["attempt"] >= number and "step" in status["group"]["current"], f"attempt {number}"
        )


class LightJob(Job):
    """Runs light.py. Unless `hold` is false, it stays at step HOLD_AT until `finish`."""

    def __init__(self, cluster, name="light", hold=True, env=(), labels=None, **spec):
        node = {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
        defaults = {
            "command": ["python3", f"{SCRIPTS_DIR}/light.py"],
            "mounts": [mount_scripts(cluster, {"light.py": Path(light.__file__).read_text()}, "light")],
            "checkpoint": {"volume": {"size": "16Mi"}},
            "env": [node, *variables(STEPS=LIGHT_STEPS, HOLD_AT=HOLD_AT if hold else -1), *env],
        }
        super().__init__(cluster, manifest(name, labels, **defaults | spec))

    def steps(self):
        """Every step that was done, repeats included."""
        return [int(line) for line in (self.volume / "steps").read_text().split()]

    def wait_until_held(self, attempt=1):
        self.wait_for_attempt(attempt)
        self.wait_until(lambda status: status["checkpoint"]["latestStep"] >= HOLD_AT - 2, "the checkpoint")
        self.cluster.wait_for(lambda: self.steps()[-1] == HOLD_AT, f"{self.name} to reach step {HOLD_AT}")
        return self

    def move_on_to(self, step):
        light.write(self.volume / "hold-at", str(step))

    def inject(self, fault, rank):
        light.write(self.volume / f"fault-{rank}", fault)

    def finish(self):
        """Lets it run to its end, checks its result against an undisturbed run's, and returns its status."""
        (self.volume / "release").touch()
        status = self.wait_for_phase("Complete")
        assert (self.volume / "result").read_text() == light.expected_result(LIGHT_STEPS)
        return status

    def lost_no_step(self):
        return self.steps() == list(range(1, LIGHT_STEPS + 1))
