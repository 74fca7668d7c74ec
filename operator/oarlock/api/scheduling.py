"""`spec.scheduling`: how the job competes for room."""

from typing import Annotated

from pydantic import Field

from oarlock.api.base import ApiModel, ObjectName


class Scheduling(ApiModel):
    """How the job competes for room."""

    priority_class_name: ObjectName | None = None
    """The PriorityClass of the job's pods."""
    placement_timeout_seconds: Annotated[int, Field(ge=0)] = 600
    """A group that is only partly placed after this long gives its pods back and tries again. 0 waits for ever."""
