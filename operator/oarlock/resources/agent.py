"""The ConfigMap that brings the agent into any image. It is immutable, so a job keeps one agent for life."""

from collections.abc import Mapping

from oarlock.api.base import Json
from oarlock.api.job import TrainingJob
from oarlock.resources.metadata import owned


def agent_config_map(job: TrainingJob, sources: Mapping[str, str]) -> Json:
    metadata = owned(job, job.agent_config_map_name)
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "immutable": True, "data": dict(sources)}
