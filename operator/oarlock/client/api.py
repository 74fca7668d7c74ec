"""`from oarlock import Client`: all that the command line does with a cluster, for programs."""

import builtins
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from oarlock.api.base import Json
from oarlock.api.job import TrainingJob
from oarlock.api.status import Phase, TrainingJobStatus
from oarlock.client import download, jobs, logs, metrics, volume_access
from oarlock.client.kubectl import JOBS, Kubectl
from oarlock.client.messages import UserError
from oarlock.client.submitting import submit
from oarlock.client.submitting.changes import Change
from oarlock.client.submitting.drafts import Request, Source
from oarlock.client.submitting.earlier import Wish
from oarlock.client.uploading import upload
from oarlock.client.uploading.files import Uploaded
from oarlock.client.uploading.to_claim import Options

__all__ = ["Client", "Job", "JobFailed", "TrainingJob", "UserError"]

FilePath = str | os.PathLike[str]


class JobFailed(UserError):
    def __init__(self, name: str, status: TrainingJobStatus) -> None:
        super().__init__(name, status)
        self.name, self.status = name, status

    def __str__(self) -> str:
        return f"the job {self.name} failed: {self.status.message}"


class Job:
    """One TrainingJob. A later job of the same name is another."""

    def __init__(self, kubectl: Kubectl, stored: Json) -> None:
        self.name: str = stored["metadata"]["name"]
        self.namespace: str = stored["metadata"]["namespace"]
        self._uid, self._kubectl = stored["metadata"]["uid"], replace(kubectl, namespace=self.namespace)

    def __repr__(self) -> str:
        return f"<Job {self.namespace}/{self.name}>"

    def manifest(self) -> TrainingJob:
        return jobs.model_of(self._current())

    def status(self) -> TrainingJobStatus:
        return jobs.status_of(self._current())

    def watch(self, timeout: float | None = None) -> Iterator[TrainingJobStatus]:
        """The status now, and at each change until the job has ended."""
        for status in map(jobs.status_of, jobs.versions(self._kubectl, self._current(), timeout)):
            yield status
            if status.has_ended:
                return

    def wait(self, timeout: float | None = None, *, check: bool = True) -> TrainingJobStatus:
        """Until it has ended. Raises JobFailed unless it is Complete or `check` is off, and TimeoutError."""
        status = next(status for status in self.watch(timeout) if status.has_ended)
        if check and status.phase is not Phase.COMPLETE:
            raise JobFailed(self.name, status)
        return status

    def logs(
        self, *, follow: bool = False, attempt: int | None = None, node: int | None = None, tail: int | None = None
    ) -> Iterator[str]:
        """All nodes' lines, as `oarlock logs` prints them."""
        if follow and attempt is not None:
            raise UserError("give only one of follow and attempt")
        self._refuse_a_successor()
        read = logs.follow if follow else logs.so_far
        lines = read(self._kubectl, self.name, logs.Options(attempt, False, node, tail))
        return (f"[{self.name}-{line.node}] {line.shown}" for line in lines)

    def metrics(self) -> list[dict[str, Any]]:
        """The records of metrics.jsonl, in the order of their steps."""
        self._refuse_a_successor()
        return metrics.read(self._kubectl, self.name)

    def suspend(self, *, wait: bool = True, timeout: float | None = None) -> TrainingJobStatus:
        self._refuse_a_successor()
        return jobs.status_of(jobs.suspend(self._kubectl, self.name, wait, timeout))

    def resume(self) -> None:
        self._refuse_a_successor()
        jobs.resume(self._kubectl, self.name)

    def download(
        self,
        to: FilePath | None = None,
        *,
        step: Literal["final", "latest", "best"] | int | None = None,
        path: str | None = None,
    ) -> Path:
        """The model, a checkpoint, or any `path` in the job's store. Gives where it now is."""
        if step is not None and path:
            raise UserError("give only one of step and path")
        self._refuse_a_successor()
        with volume_access.opened(self._kubectl, self.name, volume_access.Whereabouts()) as opened:
            return download.download(opened, None if step is None else str(step), path, Path(to or self.name))[0]

    def delete(self) -> None:
        """A running job saves first. Its claim stays, unless its retention is Delete."""
        if (found := self._kubectl.find(JOBS, self.name)) and found["metadata"]["uid"] == self._uid:
            jobs.delete(self._kubectl, found)

    def _current(self) -> Json:
        if (found := self._refuse_a_successor()) is None:
            raise UserError(f"the job {self.name} was deleted")
        return found

    def _refuse_a_successor(self) -> Json | None:
        found = self._kubectl.find(JOBS, self.name)
        if found is not None and found["metadata"]["uid"] != self._uid:
            raise UserError(f"the job {self.name} was replaced by another of that name")
        return found


class Client:
    """Reaches the cluster through the `kubectl` on the PATH, with its defaults for what is left out."""

    def __init__(
        self, namespace: str | None = None, *, context: str | None = None, kubeconfig: FilePath | None = None
    ) -> None:
        self._kubectl = Kubectl(namespace, context, None if kubeconfig is None else os.fspath(kubeconfig))

    def submit(
        self,
        job: Source | None = None,
        *,
        command: Sequence[str] = (),
        code: FilePath | None = None,
        requirements: str | bool = True,
        name: str | None = None,
        set: Mapping[str, Any] | None = None,
        replace: bool = False,
        resume: bool = False,
        fresh: bool = False,
    ) -> Job:
        """`job` is a file, a dict or a TrainingJob. The rest are as the flags of `oarlock submit`."""
        request = _request(job, command, code, requirements, name, set)
        return Job(self._kubectl, submit.submit(self._kubectl, request, Wish.of(replace, resume, fresh)).job)

    def dry_run(
        self,
        job: Source | None = None,
        *,
        command: Sequence[str] = (),
        code: FilePath | None = None,
        requirements: str | bool = True,
        name: str | None = None,
        set: Mapping[str, Any] | None = None,
    ) -> builtins.list[dict[str, Any]]:
        """The objects that `submit` would create."""
        return submit.objects(_request(job, command, code, requirements, name, set), self._kubectl.namespace)

    def get(self, name: str) -> Job:
        return Job(self._kubectl, self._kubectl.job(name))

    def list(self, selector: str = "") -> builtins.list[Job]:
        """The namespace's jobs, oldest first. `selector` is one of labels."""
        return [Job(self._kubectl, stored) for stored in jobs.listed(self._kubectl, selector, everywhere=False)]

    def upload(
        self,
        *sources: FilePath,
        to: str = "/",
        claim: str | None = None,
        overwrite: bool = False,
        size: str | None = None,
        storage_class: str | None = None,
        access_mode: Literal["ReadWriteMany", "ReadWriteOnce"] = "ReadWriteMany",
        image: str | None = None,
        user: int | None = None,
    ) -> Uploaded:
        """Into a claim, or with a URL as `to` into a bucket. The rest are as the flags of `oarlock upload`."""
        options = Options(overwrite, size, storage_class, access_mode, image, user)
        return upload.upload(self._kubectl, [Path(source) for source in sources], claim, to, options)


def _request(
    job: Source | None,
    command: Sequence[str],
    code: FilePath | None,
    requirements: str | bool,
    name: str | None,
    values: Mapping[str, Any] | None,
) -> Request:
    if isinstance(command, str):
        raise UserError(f"command is a list of words, as in {json.dumps(command.split())}")
    changes = [Change.of(path, value) for path, value in (values or {}).items()]
    folder = None if code is None else Path(code)
    return Request(job, command, name=name, changes=changes, code=folder, requirements=requirements)
