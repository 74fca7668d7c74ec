"""Each job's phase and progress, for Prometheus. Series are made at each scrape, so they go when the job does."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from oarlock.api.job import TrainingJob
from oarlock.api.status import Phase
from oarlock.controller.cache import Cache

_LABELS = ["namespace", "training_job"]


class JobCollector(Collector):
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def collect(self) -> Iterator[Metric]:
        phase = GaugeMetricFamily("oarlock_job_phase", "1 for the job's phase.", labels=[*_LABELS, "phase"])
        step = GaugeMetricFamily("oarlock_job_step", "Training steps done.", labels=_LABELS)
        loss = GaugeMetricFamily("oarlock_job_loss", "Training loss.", labels=_LABELS)
        for key, job in self._cache.jobs.items():
            if not isinstance(job, TrainingJob):
                continue
            for one in Phase:
                phase.add_metric([*key, one.value], job.status.phase is one)
            if progress := job.status.progress:
                step.add_metric(key, progress.step)
                if progress.loss is not None:
                    loss.add_metric(key, progress.loss)
        yield from (phase, step, loss)
