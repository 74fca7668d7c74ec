"""The labels and owner that mark an object as a job's."""

from oarlock.api.base import API_VERSION, KIND, Json
from oarlock.api.job import JOB_LABEL, JOB_UID_LABEL, TrainingJob

MANAGED_BY = {"app.kubernetes.io/managed-by": "oarlock"}


def owner_reference(job: TrainingJob) -> Json:
    return {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "name": job.metadata.name,
        "uid": job.metadata.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }


def owned(job: TrainingJob, name: str) -> Json:
    return {
        "name": name,
        "namespace": job.metadata.namespace,
        "labels": {**MANAGED_BY, JOB_LABEL: job.metadata.name, JOB_UID_LABEL: job.metadata.uid},
        "ownerReferences": [owner_reference(job)],
    }
