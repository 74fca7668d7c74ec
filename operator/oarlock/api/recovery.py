"""`spec.recovery`: what counts as a failure, and how often to try again."""

from typing import Annotated, Literal

from pydantic import Field

from oarlock.api.base import ApiModel, Rule

ModuleName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$", max_length=256)]


class Recovery(ApiModel):
    """What counts as a failure, and how often to try again."""

    max_restarts: Annotated[int, Field(ge=0)] = 3
    """Restarts allowed since the last checkpoint. Evictions, lost nodes and planned stops do not count."""
    on_exhausted: Literal["Fail", "Suspend"] = "Fail"
    """What to do when no restart is left. Suspend frees the pods and goes on at the next change to the spec."""
    fatal_exit_codes: Annotated[list[Annotated[int, Field(ge=1, le=255)]], Field(max_length=255)] = []
    """A worker that exits with one of these fails the job at once."""
    hang_timeout_seconds: Annotated[int, Field(ge=0)] = 300
    """Restart after this long without progress. Armed by an attempt's first progress report; 0 turns it off."""
    startup_timeout_seconds: Annotated[int, Field(ge=0)] = 1800
    """Restart a job that reports progress if an attempt shows no life for this long before its first step.
    0 turns it off."""
    grace_period_seconds: Annotated[int, Field(ge=1, le=86400)] = 120
    """How long workers get to save when a pod is evicted or the job is stopped."""
    progress_pattern: Annotated[str, Field(min_length=1, max_length=1024)] | None = None
    """A Python regular expression that finds progress in an unchanged script's output.
    It has the named group step, and may have loss and total."""
    preload: Annotated[list[ModuleName], Field(max_length=64)] | None = None
    """Libraries that a warm standby in each pod imports once, so that a torchrun command restarts in a moment.
    The trainer has a standby without this. An empty list turns the standby off."""

    rules = (
        Rule(
            "!has(self.progressPattern) || self.progressPattern.contains('(?P<step>')",
            "progressPattern needs a group named step, as in: step (?P<step>[0-9]+)",
            ".progressPattern",
        ),
    )
