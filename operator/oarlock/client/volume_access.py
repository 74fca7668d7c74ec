"""Reaches a job's volume or bucket, as a rule through a short-lived pod that only reads."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from oarlock.api.base import Json
from oarlock.api.job import CHECKPOINT_DIR, JOB_LABEL, JOB_UID_LABEL, TrainingJob
from oarlock.client import helper_pod, jobs
from oarlock.client.kubectl import CLAIMS, JOBS, Kubectl
from oarlock.client.messages import UserError, closest
from oarlock.client.volume import Volume, on_this_machine
from oarlock.resources import helper

_FALLBACK_IMAGE = "docker.io/library/python:3.11-slim-bookworm"


@dataclass(frozen=True)
class Whereabouts:
    """What the user says of the store, where the job no longer can."""

    claim: str | None = None
    sub_path: str | None = None
    image: str | None = None
    url: str | None = None


def _running_pod(kubectl: Kubectl, job: Json) -> Json | None:
    pods = kubectl.items("pods", f"{JOB_UID_LABEL}={job['metadata']['uid']}")
    return next((pod for pod in pods if pod["status"].get("phase") == "Running"), None)


def through_training_pod(kubectl: Kubectl, job: Json) -> Volume | None:
    """For a quick look. A training pod may end at any moment, and its memory is the job's."""
    pod = _running_pod(kubectl, job)
    root = jobs.model_of(job).spec.storage_url or CHECKPOINT_DIR
    return Volume(helper_pod.python_in(kubectl, pod["metadata"]["name"]), root, "the store") if pod else None


@contextlib.contextmanager
def opened(kubectl: Kubectl, name: str, told: Whereabouts) -> Iterator[Volume]:
    if told.url:
        yield on_this_machine(told.url)
        return
    stored = kubectl.find(JOBS, name)
    job = jobs.model_of(stored) if stored is not None and told.claim is None else None
    if job is not None and (url := job.spec.storage_url):
        # A command's own image need not hold the code that reads a bucket.
        image = told.image or (job.status.image if job.spec.trainer else job.status.group.default_image)
        if image is None:
            raise UserError(f"the job {name} has not started; --url {url} reads its bucket from this machine")
        manifest, root, description = helper.for_bucket(job, image), url, url
        advice = f"--url {url} reads the bucket from this machine"
    else:
        manifest, claim = _reader_pod(kubectl, name, told, stored, job)
        root, description = CHECKPOINT_DIR, f"claim {claim}"
        advice = "--image names any image with python3"
    with helper_pod.started(kubectl, manifest, advice) as python:
        yield Volume(python, root, description, None if told.sub_path else job)


def _reader_pod(
    kubectl: Kubectl, name: str, told: Whereabouts, stored: Json | None, job: TrainingJob | None
) -> tuple[Json, str]:
    claim_name, sub_path, access = told.claim or f"{name}-checkpoints", told.sub_path, None
    if job is not None:
        if job.spec.volume is None or job.claim_name is None:
            raise UserError(f"the job {name} has no checkpoint.volume or checkpoint.storage")
        claim_name, sub_path = job.claim_name, sub_path or job.spec.volume.sub_path
        access = helper.access(job) if job.status.image else None
    claim = kubectl.find(CLAIMS, claim_name)
    if claim is None:
        raise _no_claim(kubectl, name, claim_name, advise=stored is None and told.claim is None)
    if claim["status"].get("phase") != "Bound" or "deletionTimestamp" in claim["metadata"]:
        raise UserError(f"the claim {claim_name} is not bound to a volume, or is being deleted")
    access = access or helper.recorded_access(claim) or helper.restricted_access(_FALLBACK_IMAGE)
    access |= {"image": told.image} if told.image else {}
    return helper.for_claim(name, claim_name, sub_path, access, helper_pod.beside_its_users(kubectl, claim)), claim_name


def _no_claim(kubectl: Kubectl, name: str, claim: str, advise: bool) -> UserError:
    if not advise:
        return UserError(f"there is no claim {claim}")
    known = {one["metadata"]["labels"][JOB_LABEL] for one in kubectl.items(CLAIMS, JOB_LABEL)}
    meant = closest(name, known)
    elsewhere = "for a job that used a bucket, give --url, and for one that used existingClaim, --claim and --sub-path"
    advice = f"did you mean {meant}?" if meant else elsewhere
    return UserError(f"there is no job {name} and no claim {claim}; {advice}")
