"""The edit loop beside code that is in the image, and `oarlock upload` beside `kubectl cp`, on the sandbox.

python -m benchmarks.submit
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

from benchmarks.cli_start import compile_the_source
from benchmarks.figures import Figures
from sandbox.cluster import Cluster
from sandbox.jobs import Job, manifest
from sandbox.kubernetes import lifecycle
from sandbox.kubernetes.layout import State

EDITS, UPLOADS = 15, 3
UPLOAD_BYTES = 10**9
REQUIREMENTS = "tabulate\n"
SCRIPT = "import tabulate\nprint('edit', {number})\n"
IN_THE_IMAGE = ["torchrun", "-m", "this"]
"""A module of Python's own, which prints at once."""


def oarlock(cluster: Cluster, *arguments: str) -> str:
    command = [sys.executable, "-m", "oarlock.cli", f"--namespace={cluster.namespace}", *arguments]
    done = subprocess.run(command, env=cluster.environment, check=True, capture_output=True, text=True)
    return done.stdout + done.stderr


def printed_at(cluster: Cluster, name: str, text: str) -> float:
    """By the container runtime's stamp, so that looking for the line costs nothing."""
    cluster.kubectl("wait", "--for=condition=Complete", f"trainingjob/{name}", "--timeout=300s")
    [pod] = Job.existing(cluster, name).pod_names()
    line = next(line for line in cluster.kubectl("logs", pod, "--timestamps").splitlines() if text in line)
    return datetime.fromisoformat(line.split()[0]).timestamp()


def with_code(cluster: Cluster, folder: Path, number: int) -> tuple[float, str]:
    (folder / "train.py").write_text(SCRIPT.format(number=number))
    began = time.time()
    told = oarlock(cluster, "submit", f"--code={folder}", "--name=edited", "--replace", "--", "torchrun", "train.py")
    return printed_at(cluster, "edited", f"edit {number}") - began, told


def with_image(cluster: Cluster) -> float:
    """It pays nothing for building, pushing or pulling the image."""
    job = manifest("built", nodes=1, gpusPerNode=0, command=IN_THE_IMAGE, checkpoint={"volume": {"size": "20Gi"}})
    began = time.time()
    cluster.kubectl("delete", "trainingjob/built", "--ignore-not-found", "--wait=false")
    cluster.kubectl("create", "--filename=-", input=json.dumps(job))
    return printed_at(cluster, "built", "Beautiful is better") - began


def edit_loop(cluster: Cluster, folder: Path, figures: Figures) -> None:
    (folder / "requirements.txt").write_text(REQUIREMENTS)
    cluster.offer_packages(folder / "requirements.txt")
    figures.show("The first submit, which installs, to its output", [with_code(cluster, folder, 0)[0]], "s")
    with_image(cluster)
    turns = [(with_code(cluster, folder, number)[0], with_image(cluster)) for number in range(1, EDITS + 1)]
    ours = figures.show("An edited line to its output", [turn[0] for turn in turns], "s")
    theirs = figures.show("The same job with its code in the image", [turn[1] for turn in turns], "s")
    figures.check("Seconds more", ours - theirs, at_most=1.5)
    figures.check(
        "Uploads for unchanged code", int("nothing to upload" not in with_code(cluster, folder, EDITS)[1]), at_most=0
    )


def upload(cluster: Cluster, file: Path, figures: Figures) -> None:
    """`kubectl cp` is given a pod that is already running. `oarlock upload` pays for starting its own."""
    with file.open("wb") as output:
        for _ in range(UPLOAD_BYTES // 10**7):
            output.write(os.urandom(10**7))
    oarlock(cluster, "upload", __file__, "--claim=data", "--size=2Gi")
    container = {
        "name": "loader",
        "image": cluster.images["operator"],
        "command": ["sleep", "3600"],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }
    spec = {"containers": [container], "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
    cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "loader"}, "spec": spec})
    cluster.kubectl("wait", "--for=condition=Ready", "pod/loader", "--timeout=120s")
    ways = {
        "oarlock upload": lambda: oarlock(cluster, "upload", str(file), "--claim=data"),
        "kubectl cp": lambda: cluster.kubectl("cp", str(file), f"loader:/data/{file.name}"),
    }
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for name in [*ways] * UPLOADS:
        began = time.perf_counter()
        ways[name]()
        seconds[name].append(time.perf_counter() - began)
        (cluster.claim_path("data") / file.name).unlink()
    ours, theirs = (figures.show(f"{name} of 1 GB", values, "s") for name, values in seconds.items())
    figures.check("The ratio", ours / theirs, at_most=1)


def main() -> int:
    compile_the_source()
    figures, state = Figures(), State.default()
    with lifecycle.running(state) as images, tempfile.TemporaryDirectory() as scratch:
        cluster = Cluster(state, images, f"bench-{os.urandom(3).hex()}")
        cluster.create_namespace()
        try:
            (code := Path(scratch, "code")).mkdir()
            edit_loop(cluster, code, figures)
            upload(cluster, Path(scratch, "data.bin"), figures)
        finally:
            cluster.delete_namespace()
    return figures.missed


if __name__ == "__main__":
    sys.exit(bool(main()))
