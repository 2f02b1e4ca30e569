"""What a reconcile will do and why. Logs, Events and the CLI only render this."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import TypedDict

from gpuscaler.model.actions import Action, Launch
from gpuscaler.model.bus_event import BusEvent
from gpuscaler.model.costs import Costs, Market, NodeCost
from gpuscaler.model.group import Mode
from gpuscaler.model.metrics import Metric
from gpuscaler.model.node_template import NodeTemplate
from gpuscaler.model.pause import Pause
from gpuscaler.model.state import (
    Backoff,
    FailedNode,
    GangRecord,
    LaunchCount,
    LaunchHistory,
    Learned,
    Move,
    PlannedPods,
    RequestProgress,
    SchedulerMismatch,
    Surge,
    Tally,
    Trial,
)
from gpuscaler.model.why import Why


class Verdict(StrEnum):
    """What the plan does about a pending pod."""

    LAUNCH = "launch"
    WAIT = "wait"
    FITS = "fits"
    BLOCKED = "blocked"
    IGNORED = "ignored"


class NodeState(StrEnum):
    """The state of an instance and its Node."""

    STARTING = "starting"
    READY = "ready"
    IDLE = "idle"
    UNHEALTHY = "unhealthy"
    MAINTENANCE = "maintenance"
    LEAVING = "leaving"
    STOPPED = "stopped"


class Severity(StrEnum):
    """How serious a finding is."""

    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


@dataclass(frozen=True, slots=True)
class GroupReport:
    """A group's row in the plan."""

    name: str
    mode: Mode
    types: tuple[str, ...]
    size: int
    maximum: int
    hourly_price: float | None
    node_template: NodeTemplate | None
    market: Market = Market.ON_DEMAND
    stand_in: str = ""
    """Which price stands in for its own, if one does."""


@dataclass(frozen=True, slots=True)
class PodReport:
    """A pending pod's row in the plan."""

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
    """An instance's row in the plan."""

    instance: str
    name: str | None
    group: str
    state: NodeState
    why: Why
    outdated: str = ""
    """What makes it outdated, if it is. The text continues "the node ..."."""
    cost: NodeCost = field(default_factory=NodeCost)


@dataclass(frozen=True, slots=True)
class Finding:
    """Something about a group, a node or another object that an operator should know."""

    subject: str
    severity: Severity
    why: Why


@dataclass(frozen=True, slots=True)
class KubeEvent:
    """A Kubernetes Event, which is posted unless the last one for its object had the same `dedupe_key`."""

    kind: str
    name: str
    uid: str
    reason: str
    message: str
    warning: bool
    dedupe_key: str
    topic: str = ""
    """Events of different topics about one object are deduplicated separately."""

    @property
    def key(self) -> str:
        return self.uid + self.topic


class Memory(TypedDict, total=False):
    """The fields of the state that the decision owns, as they are to be stored once its actions are taken."""

    planned_pods: Mapping[str, tuple[PlannedPods, ...]]
    deferred_at: datetime | None
    learned: Mapping[str, Learned]
    backoffs: Mapping[str, Backoff]
    scheduler_mismatches: Mapping[str, SchedulerMismatch]
    launch_histories: Mapping[str, LaunchHistory]
    failed_nodes: Mapping[str, FailedNode]
    paused: bool
    resumed_at: datetime | None
    in_shortage: tuple[str, ...]
    gangs: Mapping[str, GangRecord]
    trials: Mapping[str, Trial]
    surge: Surge | None
    move: Move | None
    searched_at: datetime | None
    moved: Mapping[str, Tally]
    failed_moves: Mapping[str, Tally]
    requests: Mapping[str, RequestProgress]
    protected: tuple[str, ...]
    launch_counts: Mapping[str, LaunchCount]
    launched: Mapping[str, datetime]
    leaving: Mapping[str, datetime]


@dataclass(frozen=True, slots=True)
class Plan:
    """The result of one decision: the actions, the reports, and the state to store."""

    groups: tuple[GroupReport, ...] = ()
    actions: tuple[Action, ...] = ()
    pods: tuple[PodReport, ...] = ()
    nodes: tuple[NodeReport, ...] = ()
    findings: tuple[Finding, ...] = ()
    events: tuple[KubeEvent, ...] = ()
    bus_events: tuple[BusEvent, ...] = ()
    """What holds now, and goes to EventBridge unless it has gone already. An action makes its own, once taken."""
    metrics: Mapping[Metric, tuple[float, ...]] = field(default_factory=dict)
    memory: Memory = field(default_factory=Memory)
    pause: Pause | None = None
    """The pause that is in force."""
    next_due: datetime | None = None
    """When the decision may next change with no event to say so."""
    costs: Costs = field(default_factory=Costs)

    @property
    def launches(self) -> dict[str, int]:
        return {action.group: action.count for action in self.actions if isinstance(action, Launch)}

    def pod(self, name: str) -> PodReport:
        """Return a pod's report, by `namespace/name` or by name alone."""
        return {key: pod for pod in self.pods for key in (pod.name, pod.name.partition("/")[2])}[name]

    def verdict(self, name: str) -> Verdict:
        return self.pod(name).verdict
