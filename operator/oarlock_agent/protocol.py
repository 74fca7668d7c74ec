"""What the operator and an agent say to each other.

A job keeps its agent while the operator is upgraded, so this only grows: a new field has a default,
and each side passes over fields that it does not know. A change that the other side would misread, such as a new
action or state, takes the next VERSION. The operator writes each order in the version that the agent reports.
"""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

VERSION = 2
REPORT_PATH = "/report"
MAX_REPORT_BYTES = 256 * 1024
MAX_MESSAGE_CHARS = 2000
MAX_FIGURE = 2**63 - 1
"""JSON has no limit on a whole number, and the status and the metrics do."""
FATAL_REASONS = ("InvalidConfig", "InvalidData", "CheckpointUnusable", "Diverged")

CODE_FOLDER = ".oarlock-code"
"""In a job's store: its large snapshots, and its installed requirements."""
MAX_PINS = 1000

EXIT_COMPLETE = 0
EXIT_FAILED = 1
EXIT_TERMINATED = 143


class Action(str, Enum):
    """In the order in which one attempt can meet them."""

    RUN = "Run"
    SAVE = "Save"
    DUMP = "Dump"
    KILL = "Kill"
    EXIT = "Exit"
    INSTALL = "Install"
    """Before a pod's first attempt, and only for an agent that reports a setup."""
    PROBE = "Probe"
    """Between attempts, from version 2 on."""


RESOLVE_SEQUENCE = 1
PINNED_SEQUENCE = 2
"""Of the two orders to install, which sort before those of any attempt."""
MOST_PROBES = 50
"""After one attempt. Their orders sort between its last and the order to exit."""

_PLACES = {Action.RUN: 0, Action.SAVE: 10, Action.DUMP: 20, Action.KILL: 30, Action.PROBE: 40, Action.EXIT: 99}


def sequence_of(attempt: int, action: Action) -> int:
    """Orders sort by attempt and then by action, so the operator needs no counter of its own."""
    return attempt * 100 + _PLACES[action]


@dataclass(frozen=True)
class Order:
    """The whole state that the operator wants of one agent."""

    job_uid: str
    sequence: int
    attempt: int
    action: Action
    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    job_file: dict[str, Any] | None = None
    progress_pattern: str | None = None
    repeat_until_step: int = 0
    """The highest step of earlier attempts."""
    exit_code: int = EXIT_FAILED
    pins: list[str] | None = None
    """What to install. Without them, the agent resolves the requirements."""
    probe: dict[str, Any] | None = None
    """A request for `probe.py`."""
    watch: dict[str, str] = field(default_factory=dict)
    """The addresses of the pods whose silence it is to report, by node rank."""
    version: int = VERSION

    def to_json(self) -> str:
        return json.dumps(vars(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Order:
        """Raises ValueError, with the reason, for anything but a well-formed order."""
        try:
            content = json.loads(text)
            known = {f.name: content[f.name] for f in dataclasses.fields(cls) if f.name in content}
            order = cls(**{**known, "action": Action(known["action"])})
        except (KeyError, TypeError, RecursionError) as error:
            raise ValueError(f"not an order: {error!r}") from error
        well_formed = {
            "sequence": type(order.sequence) is int,
            "attempt": type(order.attempt) is int,
            "repeat_until_step": type(order.repeat_until_step) is int,
            "exit_code": type(order.exit_code) is int and 0 <= order.exit_code < 256,
            "command": isinstance(order.command, list)
            and all(isinstance(word, str) for word in order.command)
            and (bool(order.command) or order.action is not Action.RUN),
            "env": isinstance(order.env, dict) and all(isinstance(value, str) for value in order.env.values()),
            "watch": isinstance(order.watch, dict)
            and all(rank.isdecimal() and isinstance(address, str) for rank, address in order.watch.items()),
            "job_file": order.job_file is None or isinstance(order.job_file, dict),
            "probe": order.probe is None or isinstance(order.probe, dict),
            "progress_pattern": order.progress_pattern is None or isinstance(order.progress_pattern, str),
            "pins": order.pins is None
            or (isinstance(order.pins, list) and all(isinstance(pin, str) for pin in order.pins)),
        }
        wrong = [name for name, right in well_formed.items() if not right]
        if wrong:
            raise ValueError(f"malformed {', '.join(wrong)}")
        return order


class State(str, Enum):
    IDLE = "Idle"  # nothing of any attempt is alive in this pod
    RUNNING = "Running"
    STOPPING = "Stopping"
    BROKEN = "Broken"  # a process outlived SIGKILL


class Outcome(str, Enum):
    FINISHED = "Finished"
    STOPPED = "Stopped"
    FAILED = "Failed"


@dataclass(frozen=True)
class WorkerFailure:
    reason: str
    message: str
    rank: int | None = None
    exit_code: int | None = None
    secondary: bool = False
    """It looks like the effect of a fault elsewhere, such as "connection reset"."""
    seconds_ago: float = 0.0


class Fault:
    """What can be wrong with a node. As text, so that either side can pass over one that it does not know."""

    BROKEN_GPU = "BrokenGPU"
    CONTAINED_ERROR = "ContainedError"
    MISSING_GPU = "MissingGPU"
    UNUSABLE_GPU = "UnusableGPU"
    OLD_DRIVER = "OldDriver"
    HELD_MEMORY = "HeldMemory"
    WRONG_PRODUCT = "WrongProduct"
    THROTTLED_GPU = "ThrottledGPU"
    BROKEN_CARD = "BrokenNetworkCard"
    DEAD_LINK = "DeadLink"
    SLOW_LINK = "SlowLink"
    SLOW_COMPUTE = "SlowCompute"


@dataclass(frozen=True)
class Finding:
    fault: str
    message: str


CPU = "CPU"
"""In the place of a GPU's name."""
PARTNER_BUSY = "it was not ready in time"
"""The one error of a link that says nothing of it."""


@dataclass(frozen=True)
class Link:
    """An all-reduce with another pod, or with no partner among the pod's own GPUs."""

    partner: str
    error: str | None = None
    seconds: float | None = None
    size_bytes: int = 0
    transport: str = ""


@dataclass(frozen=True)
class Probe:
    """How far a pod is with one round of the preflight."""

    sequence: int
    done: bool = False
    ready_for: str | None = None
    """The partner that it waits for, or is at work with."""
    skipped: str = ""
    """Why torch was not tried."""
    findings: list[Finding] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    device: str = ""
    teraflops: float | None = None
    """Of its slowest device."""


@dataclass(frozen=True)
class Progress:
    step: int
    total_steps: int | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    """The last value of each, which may be from an earlier step."""
    loss_step: int | None = None


@dataclass(frozen=True)
class StepTime:
    """The time from an attempt's first progress report to its last, in three parts."""

    productive_seconds: float = 0.0
    repeated_seconds: float = 0.0
    stall_seconds: float = 0.0
    seconds_ago: float = 0.0
    """Since the last report."""
    seconds_per_step: float | None = None


@dataclass(frozen=True)
class ComputeTime:
    """The quartiles of one rank's own time for a step, lately."""

    rank: int
    low_seconds: float
    median_seconds: float
    high_seconds: float
    work: float = 0.0
    """How much it usually had to do in that time, in any unit that all ranks share."""
    stage: int = 0
    """Ranks of one pipeline stage do the same kind of work."""


@dataclass(frozen=True)
class CheckpointReport:
    step: int | None = None
    best_step: int | None = None
    size_bytes: int | None = None
    seconds_ago: float | None = None
    error: str | None = None
    failures: int = 0
    needed_bytes: int | None = None


class Tier:
    """Where an attempt has got its state from."""

    MEMORY = "Memory"
    PEER = "Peer"
    STORE = "Store"
    START = "Start"
    ALL = (MEMORY, PEER, STORE, START)


@dataclass(frozen=True)
class Resume:
    tier: str
    step: int


@dataclass(frozen=True)
class Result:
    step: int
    is_exported: bool = False
    url: str | None = None
    hub_url: str | None = None
    eval_loss: float | None = None
    best_step: int | None = None
    best_eval_loss: float | None = None
    stopped_at_step: int | None = None


@dataclass(frozen=True)
class SilentPeer:
    """One of the pods that an agent was told to watch, and cannot reach."""

    node_rank: int
    seconds: float


@dataclass(frozen=True)
class VolumeUse:
    used_bytes: int
    capacity_bytes: int


@dataclass(frozen=True)
class WorkerEvent:
    id: str
    reason: str
    message: str
    warning: bool = True


@dataclass(frozen=True)
class Collective:
    """Where a rank stands in one process group, by torch's flight recorder."""

    group: str
    number: int
    name: str
    pending: bool
    last_number: int
    """NCCL lets a rank issue more while one is pending."""


@dataclass(frozen=True)
class RankStack:
    """Where one rank stood when the job hung."""

    rank: int
    frozen: bool = False
    """Stopped by a signal or a debugger."""
    waiting: bool = False
    """Inside a collective, and so waiting for another rank."""
    top: str = ""
    collectives: list[Collective] | None = None


@dataclass(frozen=True)
class Setup:
    """How far a pod is with `spec.code`. With no field set, it waits for an order to install."""

    activity: str = ""
    pins: list[str] | None = None
    """Once it is done: each package that the requirements added, as `name==version`."""
    error: str | None = None
    lasting: bool = False
    """Whether another pod would meet the same error."""


@dataclass(frozen=True)
class Report:
    """All that an agent knows. Everything from `outcome` on is about `attempt`."""

    pod_uid: str
    state: State = State.IDLE
    sequence: int = 0
    """Of the newest order carried out."""
    revision: int = 0
    """Grows with every change that should not wait for the end of a long poll."""
    terminating: bool = False
    warming: bool = False
    """Whether its standby is still at its imports."""
    setup: Setup | None = None
    """Until the pod's first attempt."""
    probe: Probe | None = None
    """Until the next attempt."""
    findings: list[Finding] = field(default_factory=list)
    """What NVML says of the pod's GPUs."""
    attempt: int = 0
    outcome: Outcome | None = None
    failure: WorkerFailure | None = None
    progress: Progress | None = None
    activity: str = ""
    quiet_seconds: float = 0.0
    """Since the launch, or the last step or heartbeat."""
    idle_seconds: float | None = None
    """The same, but output and work on the GPUs count too."""
    checkpoint: CheckpointReport | None = None
    snapshot_step: int | None = None
    resume: Resume | None = None
    result: Result | None = None
    silent_peers: list[SilentPeer] = field(default_factory=list)
    volume: VolumeUse | None = None
    events: list[WorkerEvent] = field(default_factory=list)
    stacks: list[RankStack] = field(default_factory=list)
    step_time: StepTime | None = None
    compute_times: list[ComputeTime] = field(default_factory=list)
    stop_left_to_script: bool = False
    """It was asked to save through the client, and got no signal."""
    version: int = VERSION

    def to_json(self) -> str:
        """The operator reads no more than MAX_REPORT_BYTES, and the stacks of many ranks can take that alone."""
        content = dataclasses.asdict(self)
        text = json.dumps(content, separators=(",", ":"))
        if len(text) > MAX_REPORT_BYTES:  # They are in the pod's log too.
            text = json.dumps({**content, "stacks": [], "events": []}, separators=(",", ":"))
        return text
