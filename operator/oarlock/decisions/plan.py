"""What a decision consists of. The status is stored first; only then do the actions run."""

from dataclasses import dataclass

from oarlock.api.status import Member, TrainingJobStatus
from oarlock.decisions.observation import Pod
from oarlock_agent.protocol import Order


@dataclass(frozen=True)
class CreateClaim:
    pass


@dataclass(frozen=True)
class ResizeClaim:
    uid: str
    size_bytes: int


@dataclass(frozen=True)
class SetClaimOwner:
    uid: str
    owned: bool
    """An owned claim is deleted with the job."""


@dataclass(frozen=True)
class CreatePod:
    member: Member


@dataclass(frozen=True)
class SendOrder:
    pod: Pod
    order: Order


@dataclass(frozen=True)
class NudgeKubelet:
    """A kubelet can miss a change to a pod until the next one, or until its periodic sync a minute later."""

    pod: Pod


@dataclass(frozen=True)
class DeletePod:
    pod: Pod
    force: bool = False
    """Do not wait for a kubelet that may never answer."""


@dataclass(frozen=True)
class DeleteJob:
    pass


@dataclass(frozen=True)
class SyncPodGroup:
    """Leave the job with only this PodGroup, or with none."""

    name: str | None
    min_members: int


@dataclass(frozen=True)
class DeleteWorkload:
    """Kueue frees the gang's quota, and lets its pods go."""

    name: str
    pods: tuple[Pod, ...]


@dataclass(frozen=True)
class EndWorkload:
    """Kueue frees the gang's quota once its pods have ended. They stay, with their logs."""

    pod: Pod


@dataclass(frozen=True)
class TakePodFromKueue:
    """No kubelet will report its end, and until then Kueue would accept no replacement."""

    pod: Pod


KueueAction = DeleteWorkload | EndWorkload | TakePodFromKueue
_ClaimAction = CreateClaim | ResizeClaim | SetClaimOwner
Action = _ClaimAction | CreatePod | SendOrder | NudgeKubelet | DeletePod | DeleteJob | SyncPodGroup | KueueAction


@dataclass(frozen=True)
class Event:
    key: str
    """An Event is made once for each key, however often it is decided."""
    reason: str
    message: str
    warning: bool = False


@dataclass(frozen=True)
class Decision:
    status: TrainingJobStatus
    actions: list[Action]
    events: list[Event]
    look_again_in: float | None
    """Seconds until time alone could change the decision."""
