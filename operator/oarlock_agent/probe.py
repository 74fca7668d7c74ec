"""The preflight's process, in the job's own Python. It takes a request on each line of its input.

It never starts CUDA itself. For each link it forks a worker for each device, so that it can outlive any that hangs.
"""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import http.client
import json
import multiprocessing
import os
import signal
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Callable, Iterator

from oarlock_agent.protocol import PARTNER_BUSY, REPORT_PATH, Fault, Finding, Link, Probe

_UNREACHABLE_SECONDS = 5
_PARTNER_SECONDS = 300
"""It may still be importing torch from a slow disk, or be busy with its other links."""
_DEVICE_SECONDS = 120


class Workers:
    def __init__(self, count: int, work: Callable[[int, Connection], None]) -> None:
        context = multiprocessing.get_context("fork")
        self._pipes, self._processes = [], []
        for index in range(count):
            ours, theirs = context.Pipe()
            self._pipes.append(ours)
            self._processes.append(context.Process(target=work, args=(index, theirs)))
            self._processes[-1].start()
            theirs.close()

    def tell(self, message: object) -> None:
        for pipe in self._pipes:
            with contextlib.suppress(OSError):
                pipe.send(message)

    def answers(self, seconds: float) -> Iterator[dict[str, Any]]:
        deadline = time.monotonic() + seconds
        for pipe in self._pipes:
            try:
                is_there = pipe.poll(max(0.0, deadline - time.monotonic()))
                yield pipe.recv() if is_there else {"error": f"no answer in {seconds:.0f} s"}
            except (EOFError, OSError):
                yield {"error": "its process died"}

    def close(self) -> None:
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.join(5)


class Round:
    def __init__(self, request: dict[str, Any], file: Path) -> None:
        self._request, self._file, self._probe = request, file, Probe(request["sequence"])

    def run(self, without_torch: str) -> None:
        self._update(findings=self._ask_nvml(), skipped=without_torch)
        for link in self._request["links"]:
            if not self._probe.findings and not without_torch:
                self._try(link)
        self._update(done=True)

    def _update(self, **fields: Any) -> None:
        self._probe = dataclasses.replace(self._probe, **fields)
        draft = self._file.with_suffix(".draft")
        draft.write_text(json.dumps(dataclasses.asdict(self._probe)))
        draft.replace(self._file)
        os.kill(os.getppid(), signal.SIGCHLD)  # so that the agent looks now

    def _ask_nvml(self) -> list[Finding]:
        def look(_: int, pipe: Connection) -> None:
            from oarlock_agent import nvml

            pipe.send({"findings": nvml.look(self._request["gpus"], is_idle=True)})

        if not self._request["gpus"]:
            return []
        with contextlib.closing(Workers(1, look)) as worker:
            [answer] = worker.answers(_DEVICE_SECONDS)
        found = answer.get("findings", [Finding(Fault.UNUSABLE_GPU, f"NVML: {answer.get('error')}")])
        return [one for one in found if one.fault not in self._request["ignored"]]

    def _try(self, link: dict[str, Any]) -> None:
        from oarlock_agent import probe_worker

        request, log = self._request, self._file.with_name("nccl.log")
        count = probe_worker.count(request["gpus"])
        with contextlib.closing(Workers(count, lambda at, pipe: probe_worker.run(at, pipe, request, log))) as workers:
            answers = list(workers.answers(_DEVICE_SECONDS))
            findings = [
                Finding(
                    answer.get("fault", Fault.UNUSABLE_GPU), f"{answer.get('name', f'GPU {at}')}: {answer['error']}"
                )
                for at, answer in enumerate(answers)
                if "error" in answer
            ]
            if findings:
                return self._update(findings=findings[:8])
            speed = min(answer["teraflops"] for answer in answers)
            self._update(device=answers[0]["device"], teraflops=speed, ready_for=link["partner"])
            result: dict[str, Any] = {"error": self._wait_for(link)} if link["partner"] else {}
            if not result.get("error") and (link["partner"] or count > 1):
                workers.tell(link)
                answers = list(workers.answers(2 * probe_worker.link_seconds(request)))
                result = next((answer for answer in answers if "error" in answer), answers[0])
        return self._update(links=[*self._probe.links, Link(link["partner"], **result)], ready_for=None)

    def _wait_for(self, link: dict[str, Any]) -> str | None:
        """Until the partner's agent says that it is ready too, so that only a dead link takes a timeout to tell."""
        began = heard_at = time.monotonic()
        while time.monotonic() < began + _PARTNER_SECONDS:
            try:
                with contextlib.closing(
                    http.client.HTTPConnection(link["address"], link["agent_port"], timeout=2)
                ) as it:
                    it.request("GET", REPORT_PATH)
                    theirs = json.load(it.getresponse())["probe"]
                heard_at = time.monotonic()
            except (OSError, ValueError, http.client.HTTPException) as error:
                theirs = None
                if time.monotonic() > heard_at + _UNREACHABLE_SECONDS:
                    return f"it cannot be reached: {error}"
            if theirs and theirs["sequence"] == self._probe.sequence:
                if theirs["ready_for"] == self._request["pod"]:
                    return None
                if theirs["done"] or any(one["partner"] == self._request["pod"] for one in theirs["links"]):
                    return "it has given up"
            time.sleep(0.02 if time.monotonic() < began + 2 else 0.1)
        return PARTNER_BUSY


def main(file: str) -> None:
    without_torch = ""
    gc.disable()  # Looking for garbage would take a fifth of the imports' time.
    try:
        from oarlock_agent import probe_worker

        without_torch = probe_worker.why_useless()
    except ModuleNotFoundError as error:
        without_torch = f"the image has no {error.name}"
    except Exception as error:
        without_torch = f"torch cannot be imported: {error}"[:300]
    for line in sys.stdin:
        Round(json.loads(line), Path(file)).run(without_torch)
