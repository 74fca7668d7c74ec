"""The output of all of a job's pods as one stream, and that of attempts whose pods are gone."""

import contextlib
import queue
import re
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import IO

from oarlock.api.base import Json
from oarlock.api.job import JOB_UID_LABEL, MAIN_CONTAINER
from oarlock.client import volume_access
from oarlock.client.jobs import failure_line, status_of
from oarlock.client.kubectl import JOBS, Kubectl
from oarlock.client.messages import UserError, printable, remark

_CALLS_AT_ONCE = 8
_MOST_STREAMS = 64
_NEW_PODS_SECONDS = 2
_FIRST_PODS_SECONDS = 0.5
_ATTEMPT_START = re.compile(r"\[oarlock\] attempt ([0-9]+) starts$")


@dataclass(frozen=True)
class Options:
    attempt: int | None = None
    failed: bool = False
    node: int | None = None
    tail: int | None = None
    whereabouts: volume_access.Whereabouts = field(default_factory=volume_access.Whereabouts)


@dataclass(frozen=True)
class Line:
    pod: str
    time: str
    """As the kubelet stamps it, which sorts. The volume keeps none."""
    text: str

    @property
    def node(self) -> int:
        return _index(self.pod)

    @property
    def shown(self) -> str:
        """A progress bar redraws its line after each carriage return."""
        return printable(self.text.rstrip().rpartition("\r")[2])


def _index(pod: str) -> int:
    return int(pod.split("-")[-3])


def _started_pods(kubectl: Kubectl, job: Json, options: Options) -> list[str]:
    pods = kubectl.items("pods", f"{JOB_UID_LABEL}={job['metadata']['uid']}")
    names = [pod["metadata"]["name"] for pod in pods if pod["status"].get("phase") != "Pending"]
    return sorted((name for name in names if options.node in (None, _index(name))), key=_index)


def _request(pod: str, *flags: str) -> list[str]:
    return ["logs", pod, f"--container={MAIN_CONTAINER}", "--timestamps", *flags]


def _parse(pod: str, raw: str) -> Line:
    stamp, _, text = raw.partition(" ")
    return Line(pod, stamp, text.rstrip("\r\n"))


def _read(kubectl: Kubectl, pods: list[str], tail: int | None) -> dict[str, list[Line]]:
    def read(pod: str) -> list[Line]:
        try:
            text = kubectl.call(*_request(pod, f"--tail={-1 if tail is None else tail}"))
        except UserError as error:  # One dead node must not hide the others.
            remark(f"No log of pod {pod}: {error}")
            return []
        return [_parse(pod, raw) for raw in text.split("\n") if raw]

    with ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
        return dict(zip(pods, pool.map(read, pods), strict=True))


def _merged(logs: dict[str, list[Line]], tail: int | None) -> list[Line]:
    kept = (lines if tail is None else lines[max(0, len(lines) - tail) :] for lines in logs.values())
    return sorted((line for lines in kept for line in lines), key=lambda line: line.time)


def of_attempt(lines: list[Line], attempt: int) -> list[Line]:
    current, found = None, []
    for line in lines:
        if match := _ATTEMPT_START.search(line.text):
            current = int(match[1])
        if current == attempt:
            found.append(line)
    return found


def so_far(kubectl: Kubectl, name: str, options: Options) -> list[Line]:
    job = None if options.whereabouts.url else kubectl.find(JOBS, name)
    if job is None:
        if not options.whereabouts.url:
            remark(f"There is no job {name}; looking for its volume.")
        logs = _from_volume(kubectl, name, options.attempt, None, options)
    else:
        logs = _from_job(kubectl, job, options)
    if not logs:
        attempt = f" of attempt {options.attempt}" if options.attempt else ""
        raise UserError(f"there is no output{attempt} in the job's pods or in its store")
    return _merged(logs, options.tail)


def _from_job(kubectl: Kubectl, job: Json, options: Options) -> dict[str, list[Line]]:
    name, status, attempt = job["metadata"]["name"], status_of(job), options.attempt
    if options.failed:
        if not status.recent_failures:
            raise UserError(f"no attempt of {name} has failed")
        attempt = status.recent_failures[-1].attempt
        remark(failure_line(status.recent_failures[-1]))
    pods = _started_pods(kubectl, job, options)
    if attempt is None and pods:
        return _read(kubectl, pods, options.tail)
    if attempt is None and not status.attempt:
        raise UserError(f"{name} has no output yet ({status.message or 'it is new'}); --follow waits for it")
    if not 0 < (attempt := attempt or status.attempt) <= status.attempt:
        raise UserError(f"{name} has had {status.attempt} attempts{f': {status.message}' if status.message else ''}")
    logs = {pod: part for pod, lines in _read(kubectl, pods, None).items() if (part := of_attempt(lines, attempt))}
    blamed = {one.pod for one in status.recent_failures if one.attempt == attempt and one.pod and options.node is None}
    whole = len(logs) >= (max(status.nodes, job["spec"]["nodes"]) if options.node is None else 1)
    if "checkpoint" in job["spec"] and not (whole and blamed <= logs.keys()):
        try:
            logs = _from_volume(kubectl, name, attempt, job["metadata"]["uid"], options) | logs
        except UserError as error:
            if not logs:
                raise
            remark(f"The logs of pods that are gone are missing: {error}")
    return logs


def _from_volume(
    kubectl: Kubectl, name: str, attempt: int | None, uid: str | None, options: Options
) -> dict[str, list[Line]]:
    """Jobs of one name share the volume and count attempts anew. Without a UID, the last to have it is meant."""
    if options.failed and uid is None:
        raise UserError("which attempt failed went with the job; choose one with --attempt")
    with volume_access.opened(kubectl, name, options.whereabouts) as reader:
        pattern = re.compile(rf"{re.escape(name)}-[0-9]+-[0-9]+-(\w{{5}})\.log")
        ours = [(number, match) for number, file in reader.ask("logs") if (match := pattern.fullmatch(file))]
        if uid is None:
            uids = [match[1] for number, match in ours if attempt in (None, number)]
            if not uids:
                return {}
            uid, (_, newest) = uids[-1], ours[-1]
            if uid != newest[1]:
                remark(f"The last job of this name had no attempt {attempt}. This is an earlier job's.")
        kept = [(number, match[0]) for number, match in ours if match[1] == uid[:5]]
        attempt = attempt or max((number for number, _ in kept), default=0)
        pods = sorted((file.removesuffix(".log") for number, file in kept if number == attempt), key=_index)
        pods = [pod for pod in pods if options.node in (None, _index(pod))]
        texts = reader.ask("texts", [f"attempts/{attempt}/{pod}.log" for pod in pods])
    return {pod: [Line(pod, "", line) for line in text.splitlines()] for pod, text in zip(pods, texts, strict=True)}


def follow(kubectl: Kubectl, name: str, options: Options) -> Iterator[Line]:
    """Until the job has ended. It takes in new pods, and picks up a broken stream where it stopped."""
    job: Json | None = kubectl.job(name)
    assert job is not None
    if job["spec"]["nodes"] > _MOST_STREAMS and options.node is None:
        raise UserError(f"following takes a connection for each node, and at most {_MOST_STREAMS}: choose with --node")
    uid, pods = job["metadata"]["uid"], _started_pods(kubectl, job, options)
    if not pods and status_of(job).has_ended:
        yield from so_far(kubectl, name, options)
        return
    began = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime())
    history = _read(kubectl, pods, options.tail)
    yield from _merged(history, None)
    newest = {pod: lines[-1].time if lines else began if options.tail == 0 else "" for pod, lines in history.items()}
    with contextlib.closing(_Streams(kubectl, newest)) as streams:
        while job is not None and job["metadata"]["uid"] == uid and not status_of(job).has_ended:
            yield from streams.lines(pods, _NEW_PODS_SECONDS if pods else _FIRST_PODS_SECONDS)
            with contextlib.suppress(UserError):  # The API server may be away for a while.
                pods, job = _started_pods(kubectl, job, options), kubectl.find(JOBS, name)
        yield from streams.rest(_started_pods(kubectl, job, options) if job else [])


class _Streams:
    def __init__(self, kubectl: Kubectl, newest: dict[str, str]) -> None:
        self._kubectl, self._newest = kubectl, newest
        self._lines: queue.SimpleQueue[Line] = queue.SimpleQueue()
        self._running: dict[str, tuple[subprocess.Popen[bytes], threading.Thread]] = {}

    def lines(self, pods: list[str], seconds: float) -> Iterable[Line]:
        self._open(pods, "--follow")
        deadline = time.monotonic() + seconds
        with contextlib.suppress(queue.Empty):
            while (left := deadline - time.monotonic()) > 0:
                yield self._lines.get(timeout=left)

    def rest(self, pods: list[str]) -> list[Line]:
        self.close()
        self._open(pods)
        for _, copier in self._running.values():
            copier.join()
        return [self._lines.get() for _ in range(self._lines.qsize())]

    def close(self) -> None:
        for process, copier in self._running.values():
            process.kill()
            copier.join()

    def _open(self, pods: list[str], *flags: str) -> None:
        for pod in pods:
            if pod not in self._running or not self._running[pod][1].is_alive():
                since = [f"--since-time={self._newest[pod][:19]}Z"] if self._newest.get(pod) else []
                command = self._kubectl.command(*_request(pod, *flags, *since))
                process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
                copier = threading.Thread(target=self._copy, args=(pod, process, process.stdout), daemon=True)
                self._running[pod] = process, copier
                copier.start()

    def _copy(self, pod: str, process: subprocess.Popen[bytes], output: IO[bytes]) -> None:
        shown = self._newest.get(pod, "")
        with process:
            for line in (_parse(pod, raw.decode(errors="replace")) for raw in output if raw.endswith(b"\n")):
                if line.time > shown and line.time[:4].isdecimal():
                    self._newest[pod] = line.time
                    self._lines.put(line)
