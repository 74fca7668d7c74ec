"""`make demo`: trains examples/tiny.yaml on the sandbox, kills a worker midway, and shows how the job recovers."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

import psutil
import yaml

from oarlock.api.base import Json
from sandbox.cluster import Cluster, ClusterError, WaitTimeout
from sandbox.kubernetes import lifecycle, tools
from sandbox.kubernetes.layout import REPOSITORY, State
from sandbox.kubernetes.system import SandboxError

EXAMPLE = REPOSITORY / "examples/tiny.yaml"
PATIENCE_SECONDS = 600
STEPS_PER_LINE = 10


def steps_in(volume: Path) -> list[Json]:
    metrics = volume / "metrics.jsonl"
    *whole_lines, _ = (metrics.read_text() if metrics.exists() else "").split("\n")
    return [line for line in map(json.loads, whole_lines) if "loss" in line]


def midway_step(job: Json) -> int:
    """A little past a checkpoint."""
    return job["spec"]["trainer"]["steps"] // 2 + job["spec"]["checkpoint"]["everySteps"] // 4


def summarize(steps: list[Json], killed_attempt: int, killed_at: float) -> None:
    resumed = [step for step in steps if step["attempt"] > killed_attempt]
    if not resumed:
        raise SandboxError("the job ended before the kill reached it")
    first, last = steps[0]["loss"], fmean(step["loss"] for step in steps[-10:])
    print(
        f"Recovery  training again {resumed[0]['time'] - killed_at:.1f} s after the kill,"
        f" from the checkpoint of step {resumed[0]['step'] - 1}"
    )
    print(f"Loss      {first:.2f} at first, {last:.2f} over the last ten steps: {1 - last / first:.0%} lower")


class Training:
    """Follows a job through its status and its metrics.jsonl, and prints what is new."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        self._cluster = cluster
        self._name = name
        self._started = time.monotonic()
        self._phase = None
        self.status = {}
        self.steps = []
        self.volume = None

    def say(self, text: str) -> None:
        print(f"  {time.monotonic() - self._started:5.1f} s  {text}", flush=True)

    def follow_until(self, condition: Callable[[], object], description: str) -> None:
        def reached() -> object:
            self._read_status()
            self._read_steps()
            return condition() or self.status.get("phase") in ("Complete", "Failed")

        self._cluster.wait_for(reached, description, PATIENCE_SECONDS)
        if self.status.get("phase") == "Failed":
            raise SandboxError(f"the job failed: {self.status.get('message')}\n\n{self._cluster.describe()}")

    def _read_status(self) -> None:
        self.status = self._cluster.status(self._name)
        phase = ": ".join(filter(None, (self.status.get("phase"), self.status.get("message"))))
        if phase and phase != self._phase:
            self._phase = phase
            self.say(phase)

    def _read_steps(self) -> None:
        if not self.status.get("attempt"):
            return
        self.volume = self.volume or self._cluster.claim_path(f"{self._name}-checkpoints")
        for step in steps_in(self.volume)[len(self.steps) :]:
            opens_attempt = not self.steps or self.steps[-1]["attempt"] != step["attempt"]
            self.steps.append(step)
            if opens_attempt or step["step"] % STEPS_PER_LINE == 0:
                bar = "#" * round(8 * step["loss"])
                self.say(f"attempt {step['attempt']}  step {step['step']:3}  loss {step['loss']:5.2f}  {bar}")


def demonstrate(cluster: Cluster) -> None:
    job = yaml.safe_load(EXAMPLE.read_text())
    name, total = job["metadata"]["name"], job["spec"]["trainer"]["steps"]
    print(f"\n==> kubectl apply -f {EXAMPLE.relative_to(REPOSITORY)}")
    cluster.kubectl("apply", f"--filename={EXAMPLE}")
    training = Training(cluster, name)

    midway = midway_step(job)
    training.follow_until(lambda: training.steps and training.steps[-1]["step"] >= midway, f"step {midway}")
    pods = cluster.pods(name)
    victim = pods[-1]["metadata"]["name"]
    killed_attempt = training.steps[-1]["attempt"]
    killed_at = cluster.signal_worker(victim)
    training.say(f"*** kill -9 of the worker in pod {victim}, on node {pods[-1]['spec']['nodeName']} ***")
    training.follow_until(lambda: False, "the job to end")

    print(f"\n==> kubectl get trainingjobs\n{cluster.kubectl('get', 'trainingjobs')}")
    model = cluster.state.root / "demo-model"
    shutil.rmtree(model, ignore_errors=True)
    shutil.copytree(training.volume / "final", model)
    failure = training.status["recentFailures"][-1]
    nodes = " and ".join(pod["spec"]["nodeName"] for pod in pods)
    print(f"Job       {total} steps on nodes {nodes}")
    print(f"Failure   {failure['reason']}: rank {failure.get('rank')} in pod {failure.get('pod')}")
    summarize(training.steps, killed_attempt, killed_at)
    print(f"Model     final/ on the claim {name}-checkpoints, copied to {os.path.relpath(model)}")
    print(f'          AutoModelForCausalLM.from_pretrained("{os.path.relpath(model)}") loads it')


def demonstrate_without_a_cluster(reason: str) -> None:
    print(f"The local cluster cannot run here: {reason}.\nFalling back to `oarlock run`, with processes for pods.")
    subprocess.run(["make", "--no-print-directory", "venv-trainer"], cwd=REPOSITORY, check=True)
    job = yaml.safe_load(EXAMPLE.read_text())
    folder = Path(tempfile.mkdtemp(prefix="oarlock-demo-"))
    print(f"\n==> oarlock run {EXAMPLE.relative_to(REPOSITORY)} --dir {folder} --quiet")
    print(f"    At step {midway_step(job)}, the last rank's worker gets kill -9.\n", flush=True)
    command = [sys.executable, "-m", "oarlock.cli", "run", EXAMPLE, "--dir", folder, "--quiet"]
    with subprocess.Popen(command) as run:
        try:
            while run.poll() is None and not any(step["step"] >= midway_step(job) for step in steps_in(folder)):
                time.sleep(0.1)
            if run.poll() is None:
                killed_attempt, killed_at = steps_in(folder)[-1]["attempt"], time.time()
                last_worker(run.pid).kill()
        finally:
            run.wait()  # Ctrl-C reaches it too, and it saves.
    if run.returncode:
        sys.exit(run.returncode)
    print(f"\nJob       {job['spec']['trainer']['steps']} steps on this machine")
    summarize(steps_in(folder), killed_attempt, killed_at)
    print(f'Model     AutoModelForCausalLM.from_pretrained("{folder / "final"}") loads it')


def last_worker(run_pid: int) -> psutil.Process:
    """Of the last node's agent, by the record that it keeps of each."""
    agent = psutil.Process(run_pid).children()[-1]
    records = Path(agent.environ()["OARLOCK_STATE_DIR"]).glob("attempt-*/worker-[0-9]*.json")
    return psutil.Process(json.loads(max(records).read_text())["pid"])


def main() -> None:
    if reason := tools.why_unsupported():
        demonstrate_without_a_cluster(reason)
        return
    state = State.default()
    with ExitStack() as cleanup:
        images = cleanup.enter_context(lifecycle.running(state))
        cluster = Cluster(state, images, f"demo-{os.urandom(3).hex()}")
        cluster.create_namespace()
        cleanup.callback(cluster.delete_namespace)
        demonstrate(cluster)
    print("\nFor jobs of your own: make up, then . .sandbox/env")


if __name__ == "__main__":
    try:
        main()
    except (SandboxError, ClusterError, WaitTimeout, PermissionError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
