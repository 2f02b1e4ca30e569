"""What a reconcile will do and why. Logs, Events and the CLI only render this."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import TypedDict

from gpuscaler.model.actions import Action, Launch
from gpuscaler.model.group import Mode
from gpuscaler.model.metrics import Metric
from gpuscaler.model.node_template import NodeTemplate
from gpuscaler.model.state import (
    Backoff,
    GangRecord,
    LaunchCount,
    LaunchHistory,
    Learned,
    PlannedPods,
    SchedulerMismatch,
)
from gpuscaler.model.why import Why


class Verdict(StrEnum):
    LAUNCH = "launch"
    WAIT = "wait"
    FITS = "fits"
    BLOCKED = "blocked"
    IGNORED = "ignored"


class NodeState(StrEnum):
    STARTING = "starting"
    READY = "ready"
    IDLE = "idle"
    UNHEALTHY = "unhealthy"
    MAINTENANCE = "maintenance"
    LEAVING = "leaving"
    STOPPED = "stopped"


class Severity(StrEnum):
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


@dataclass(frozen=True, slots=True)
class GroupReport:
    name: str
    mode: Mode
    types: tuple[str, ...]
    size: int
    maximum: int
    hourly_price: float | None
    node_template: NodeTemplate | None


@dataclass(frozen=True, slots=True)
class PodReport:
    name: str
    verdict: Verdict
    why: Why
    group: str | None = None
    node: str | None = None
    """The node, or the instance, that it fits or waits for."""
    cause: str = ""
    """The message without the pod's name and verdict, which pods that are told the same thing share."""


@dataclass(frozen=True, slots=True)
class NodeReport:
    instance: str
    name: str | None
    group: str
    state: NodeState
    why: Why


@dataclass(frozen=True, slots=True)
class Finding:
    subject: str
    severity: Severity
    why: Why


@dataclass(frozen=True, slots=True)
class KubeEvent:
    """A Kubernetes Event, which is posted unless its subject has been told the same gist."""

    kind: str
    name: str
    uid: str
    reason: str
    message: str
    warning: bool
    dedupe_key: str
    topic: str = ""
    """A subject is told of each topic apart."""

    @property
    def key(self) -> str:
        return self.uid + self.topic


class Memory(TypedDict, total=False):
    """The fields of the state that the decision owns, as they are to be stored once its actions are taken."""

    planned_pods: Mapping[str, tuple[PlannedPods, ...]]
    learned: Mapping[str, Learned]
    backoffs: Mapping[str, Backoff]
    scheduler_mismatches: Mapping[str, SchedulerMismatch]
    launch_histories: Mapping[str, LaunchHistory]
    gangs: Mapping[str, GangRecord]
    protected: tuple[str, ...]
    launch_counts: Mapping[str, LaunchCount]
    launched: Mapping[str, datetime]
    leaving: Mapping[str, datetime]


@dataclass(frozen=True, slots=True)
class Plan:
    groups: tuple[GroupReport, ...] = ()
    actions: tuple[Action, ...] = ()
    pods: tuple[PodReport, ...] = ()
    nodes: tuple[NodeReport, ...] = ()
    findings: tuple[Finding, ...] = ()
    events: tuple[KubeEvent, ...] = ()
    metrics: Mapping[Metric, tuple[float, ...]] = field(default_factory=dict)
    memory: Memory = field(default_factory=Memory)
    next_due: datetime | None = None
    """When the decision may next change with no event to say so."""

    @property
    def launches(self) -> dict[str, int]:
        return {action.group: action.count for action in self.actions if isinstance(action, Launch)}

    def pod(self, name: str) -> PodReport:
        """By `namespace/name`, or by its name alone."""
        return {key: pod for pod in self.pods for key in (pod.name, pod.name.partition("/")[2])}[name]

    def verdict(self, name: str) -> Verdict:
        return self.pod(name).verdict
