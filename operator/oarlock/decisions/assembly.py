"""Between attempts: bring the members in line with the spec, and start when they are ready."""

from oarlock.api import additions
from oarlock.api.job import RENDEZVOUS_PORTS
from oarlock.api.problems import find_problem
from oarlock.api.status import Attempt, Stage
from oarlock.decisions import deadlines, elasticity, gangs, gpu_memory, members, placement, revisions
from oarlock.decisions.draft import Draft, Seat
from oarlock.decisions.observation import Pod


def is_suspended(draft: Draft) -> bool:
    return draft.spec.suspend or draft.group.held_at_generation == draft.job.metadata.generation


def predecessors(draft: Draft) -> list[Pod]:
    """Pods of a deleted job with this name, which may still be saving to the same volume."""
    return [
        pod
        for pod in draft.seen.pods.values()
        if pod.job_uid != draft.job.metadata.uid and pod.started_at and not (pod.ending or pod.node_unready)
    ]


def warn_of_unknown_fields(draft: Draft) -> None:
    if unknown := ", ".join(".".join(path) for path, _ in additions.unknown(draft.spec)):
        message = f"this operator does not know {unknown}: it passes the trainer's fields on, and ignores the others"
        draft.announce("SettingIgnored", message, warning=True, key=unknown)


def assemble(draft: Draft) -> None:
    group = draft.group
    if missed := deadlines.missed_deadline(draft):
        return draft.fail("DeadlineExceeded", missed)
    if is_suspended(draft):
        group.members, group.startable_since, group.partly_placed_since, group.setback = [], None, None, None
        return None
    if problem := find_problem(draft.spec):
        return draft.fail("InvalidConfig", problem)
    _take_up_spec(draft)
    gangs.take_up(draft)
    if draft.status.has_ended:
        return None
    members.fit_to_spec(draft)
    seats = draft.seats()
    chosen = elasticity.choose_ranks(draft, seats, [seat for seat in seats if members.is_ready(seat)])
    if not chosen:
        placement.give_back_if_stuck(draft, seats)
    elif draft.now >= (group.next_attempt_at or 0) and not predecessors(draft):
        _start_attempt(draft, chosen)
    return None


def _take_up_spec(draft: Draft) -> None:
    group, status, platform = draft.group, draft.status, draft.seen.platform
    if status.start_time is None:
        # Pinned, so that upgrading the operator cannot give one job two versions of its code.
        status.start_time, group.default_image = draft.now, platform.trainer_image
        group.pod_defaults, group.default_image_revision = platform.pod_defaults, additions.REVISION
    if group.held_at_generation is not None:
        group.held_at_generation, status.restarts = None, 0
        group.next_attempt_at, group.fruitless_attempts = None, 0
    if draft.spec.image not in (None, status.image):
        group.image_revision = additions.REVISION
    status.image = draft.spec.image or group.default_image
    gpu_memory.yield_to_the_user(draft)
    hashes = revisions.pod_hash(draft.spec), revisions.run_hash(draft.spec)
    if hashes[0] != group.pod_hash:
        group.members, group.setback = [], None
    if hashes != (group.pod_hash, group.run_hash):
        group.pod_hash, group.run_hash = hashes
        group.same_spec_since_attempt, status.adjustments = status.attempt + 1, None
        group.next_attempt_at, group.fruitless_attempts = None, 0


def _start_attempt(draft: Draft, chosen: list[Seat]) -> None:
    group, status, first = draft.group, draft.status, chosen[0].pod
    assert first is not None and first.address is not None, "a pod that answers has an address"
    status.attempt += 1
    if status.nodes != len(chosen):
        group.same_spec_since_attempt = status.attempt  # memory per rank changes with the size
    status.nodes = len(chosen)
    for rank, seat in enumerate(chosen):
        seat.member.rank, seat.member.stillbirths = rank, None
    group.stage = Stage.RUNNING
    group.current = Attempt(
        start_time=draft.now,
        nodes_wanted=draft.spec.nodes,
        master_address=first.address,
        master_port=first.agent_port + 1 + status.attempt % RENDEZVOUS_PORTS,
    )
    group.startable_since = group.next_attempt_at = group.partly_placed_since = group.setback = None
    group.placement_retries = 0
    draft.announce("AttemptStarted", f"attempt {status.attempt} started on {len(chosen)} of {draft.spec.nodes} nodes")
