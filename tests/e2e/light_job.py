"""A TrainingJob that runs light.py."""

from pathlib import Path

from sandbox.jobs import SCRIPTS_DIR, Job, manifest, mount_scripts, variables
from tests.e2e import light

LIGHT_STEPS = 20
HOLD_AT = 12  # two steps past a checkpoint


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
