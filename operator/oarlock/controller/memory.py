"""What the operator keeps about a job between passes. Losing it costs a few calls, never a wrong decision."""

from dataclasses import dataclass, field

from oarlock.controller.agents import Poller
from oarlock.decisions.observation import Contact
from oarlock.decisions.plan import SyncPodGroup


@dataclass
class Memory:
    job_uid: str
    pollers: dict[str, Poller] = field(default_factory=dict)
    confirmed_gone: set[str] = field(default_factory=set)
    pods_listed_at: float = 0
    refusal: str | None = None
    refused_claim_sizes: set[int] = field(default_factory=set)
    warnings: dict[str, str] = field(default_factory=dict)
    warnings_read_at: float | None = None
    pod_group: SyncPodGroup | None = None
    queued_since: float | None = None
    queue_news: str | None = None
    queue_news_due: float = 0
    announced: dict[str, None] = field(default_factory=dict)
    """Keys of Events, oldest first."""
    announced_at: list[float] = field(default_factory=list)

    def contacts(self) -> dict[str, Contact]:
        return {name: poller.contact for name, poller in self.pollers.items()}

    def close(self) -> None:
        for poller in self.pollers.values():
            poller.stop()
