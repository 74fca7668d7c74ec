"""`spec.scheduling`: how the job competes for room, and the gang schedulers that can decide it."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from oarlock.api.base import GROUP, ApiModel, ObjectName

GANG_LABEL = f"{GROUP}/gang"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
"""On a job, it names the queue under any scheduler."""


class GangScheduler(StrEnum):
    NONE = "none"
    KUEUE = "kueue"
    VOLCANO = "volcano"
    COSCHEDULING = "coscheduling"


class Scheduling(ApiModel):
    """How the job competes for room."""

    queue: Annotated[ObjectName, Field(max_length=63)] | None = None
    """Kueue's LocalQueue, or Volcano's Queue. If left out, the job's label `kueue.x-k8s.io/queue-name`."""
    priority_class_name: ObjectName | None = None
    """The PriorityClass of the job's pods."""
    placement_timeout_seconds: Annotated[int, Field(ge=0)] = 600
    """A group that is only partly placed after this long gives its pods back and tries again. 0 waits for ever."""
