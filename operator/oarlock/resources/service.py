"""The headless Service that gives each pod the name `<job>-<index>.<job>`."""

from oarlock.api.base import Json
from oarlock.api.job import JOB_UID_LABEL, TrainingJob
from oarlock.resources.metadata import owned


def service(job: TrainingJob) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": owned(job, job.metadata.name),
        "spec": {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {JOB_UID_LABEL: job.metadata.uid}},
    }
