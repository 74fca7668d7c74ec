"""The next status while the policies work on it, and each member as they see it."""

from dataclasses import dataclass

from oarlock.api.status import Attempt, Condition, Member, Phase
from oarlock.decisions.observation import Contact, Observation, Pod
from oarlock.decisions.plan import Event
from oarlock_agent.protocol import Outcome, Report, State


@dataclass(frozen=True, slots=True)
class Seat:
    """A member, its pod, and what its agent last said."""

    member: Member
    name: str
    pod: Pod | None
    contact: Contact | None
    attempt: int
    now: float

    @property
    def gone(self) -> bool:
        return self.member.uid is not None and self.pod is None

    @property
    def node(self) -> str | None:
        return self.pod.node if self.pod else None

    @property
    def report(self) -> Report | None:
        return self.contact.report if self.contact else None

    @property
    def news(self) -> Report | None:
        """The last report, if it is about the current attempt."""
        report = self.report
        return report if report is not None and report.attempt == self.attempt else None

    @property
    def answers(self) -> bool:
        alive = self.pod is not None and self.pod.ending is None
        return alive and self.contact is not None and self.contact.report is not None and not self.contact.error

    @property
    def has_unobeyed_order(self) -> bool:
        """Not without a report: an operator that has only just started has yet to hear what was obeyed."""
        return self.pod is not None and self.report is not None and self.report.sequence < self.pod.order_sequence

    @property
    def silent_seconds(self) -> float:
        return self.now - self.contact.failing_since if self.contact and self.contact.error else 0

    @property
    def idle(self) -> bool:
        return self.report is not None and self.report.state is State.IDLE

    @property
    def finished(self) -> bool:
        return self.idle and self.news is not None and self.news.outcome is Outcome.FINISHED


class Draft:
    def __init__(self, seen: Observation) -> None:
        self.seen = seen
        self.now = seen.now
        self.job = seen.job
        self.spec = seen.job.spec
        self.status = seen.job.status.model_copy(deep=True)
        self.group = self.status.group
        self.events: list[Event] = []

    @property
    def current(self) -> Attempt:
        assert self.group.current is not None, "only asked while an attempt runs or stops"
        return self.group.current

    def seats(self) -> list[Seat]:
        return [self._seat(member) for member in self.group.members]

    def ranks(self) -> list[Seat]:
        """The seats of the current attempt."""
        return [self._seat(member) for member in self.group.members if member.rank is not None]

    def own_pods(self) -> list[Pod]:
        return [pod for pod in self.seen.pods.values() if pod.job_uid == self.job.metadata.uid]

    def _seat(self, member: Member) -> Seat:
        name = self.job.pod_name(member)
        pod = self.seen.pods.get(name)
        if pod is not None and (pod.job_uid != self.job.metadata.uid or member.uid not in (None, pod.uid)):
            pod = None
        return Seat(member, name, pod, self.seen.contacts.get(name), self.status.attempt, self.now)

    def announce(self, reason: str, message: str, *, warning: bool = False, key: object = "") -> None:
        self.events.append(Event(f"{reason}/{self.status.attempt}/{key}", reason, message, warning))

    def set_condition(self, kind: str, holds: bool, reason: str, message: str = "") -> None:
        known = next((one for one in self.status.conditions if one.type == kind), None)
        if known is None:
            known = Condition(type=kind, status="False", reason=reason, last_transition_time=self.now)
            self.status.conditions.append(known)
        if (known.status == "True") != holds:
            known.status, known.last_transition_time = "True" if holds else "False", self.now
        known.reason, known.message = reason, message

    def end(self, phase: Phase, reason: str, message: str) -> None:
        self.status.phase, self.status.message, self.status.completion_time = phase, message, self.now
        self.set_condition("Running", False, reason)
        self.set_condition(phase.value, True, reason, message)
        self.announce(reason if phase is Phase.COMPLETE else "Failed", message, warning=phase is Phase.FAILED)

    def fail(self, reason: str, message: str) -> None:
        self.end(Phase.FAILED, reason, f"{reason}: {message}")
