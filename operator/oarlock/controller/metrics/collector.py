"""Makes the jobs' series afresh at each scrape, so that they go when a job or pod does."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from oarlock.api.job import TrainingJob
from oarlock.controller.cache import Cache, Key
from oarlock.controller.memory import Memory
from oarlock.controller.metrics import catalog, samples
from oarlock.decisions.draft import MemberView


class JobCollector(Collector):
    """Tells of the jobs that this process has made a pass over, so a replica that stands by tells of none."""

    def __init__(self, cache: Cache, memories: Mapping[Key, Memory], clock: Callable[[], float] = time.time) -> None:
        self._cache, self._memories, self._clock = cache, memories, clock
        self._gpu_seconds: dict[str, float] = {}

    def collect(self) -> Iterator[Metric]:
        families = {definition: _family(definition) for definition in catalog.ALL}
        now, shown, self._gpu_seconds = self._clock(), self._gpu_seconds, {}
        for key, memory in self._memories.items():
            job = self._cache.jobs.get(key, key[1])
            if not isinstance(job, TrainingJob) or job.metadata.uid != memory.job_uid:
                continue
            for definition, value, *labels in samples.of_job(job, self._participants(key, job, memory, now), now):
                if value is None:
                    continue
                if definition is catalog.GPU_SECONDS:
                    # A scrape just before GPUs are booked as released counts too far, and a dip would read as a reset.
                    value = self._gpu_seconds[memory.job_uid] = max(value, shown.get(memory.job_uid, 0))
                with contextlib.suppress(OverflowError):  # a report's whole numbers can be of any size
                    families[definition].add_metric([*key, *labels], float(value))
        yield from families.values()

    def _participants(self, key: Key, job: TrainingJob, memory: Memory, now: float) -> list[MemberView]:
        status = job.status
        if status.group.current is None:
            return []
        pods, contacts = self._cache.pods.group(key), memory.contacts()
        named = {job.pod_name(member): member for member in status.group.members if member.rank is not None}
        return [
            MemberView(member, name, pods.get(name), contacts.get(name), status.attempt, now)
            for name, member in named.items()
        ]


def _family(definition: catalog.Definition) -> CounterMetricFamily | GaugeMetricFamily:
    kind = CounterMetricFamily if definition.name.endswith("_total") else GaugeMetricFamily
    return kind(definition.name, definition.help, labels=[*catalog.JOB_LABELS, *definition.labels])
