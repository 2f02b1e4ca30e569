"""The actions that a plan can hold. Each carries its reason."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import ClassVar, TypeAlias

from gpuscaler.model.frozen import EMPTY, FrozenDict
from gpuscaler.model.why import Why


class Purpose(StrEnum):
    """Why a node is being removed. It is the value of the taint that marks the node."""

    IDLE = "idle"
    INTERRUPTED = "interrupted"
    RETIRING = "retiring"
    EXPIRING = "expiring"
    REPAIR = "repair"
    OUTDATED = "outdated"
    CONSOLIDATION = "consolidation"


SAVES_MONEY = (Purpose.IDLE, Purpose.CONSOLIDATION)
VOLUNTARY = (*SAVES_MONEY, Purpose.OUTDATED)


class Evidence(StrEnum):
    """What is known against a node. It decides which of the node's pods may be ended."""

    NONE = "none"
    """The removal only saves money."""
    FAULT = "fault"
    """The node is unusable for new pods."""
    INTERRUPTION = "interruption"
    """EC2 is about to take the instance."""
    OUTDATED = "outdated"
    """The node is outdated, and `replaceOutdated` lets its replicas move."""


@dataclass(frozen=True, slots=True)
class Grounds:
    """What a removal rests on. The last check before a termination judges the node's pods by it again."""

    evidence: Evidence = Evidence.NONE
    hardware_failed: datetime | None = None
    timed_out: frozenset[str] = frozenset()
    """The keys of gang members that were bound during an attempt whose deadline has passed."""
    moving: frozenset[str] = frozenset()
    """The keys of the pods that are to leave an outdated node now, or that `consolidate` lets move."""


class Step(StrEnum):
    """A step in removing, stopping or starting an instance.

    The step is chosen from what is observed, so any reconcile can take the next one.
    """

    TAINT = "taint"
    WAIT = "wait"
    EVICT = "evict"
    TERMINATE = "terminate"
    STANDBY = "standby"
    HALT = "halt"
    BOOT = "boot"
    REJOIN = "rejoin"
    SETTLE = "settle"


class _Action:
    __slots__ = ()

    @property
    def urgent(self) -> bool:
        """Whether a failure is retried within seconds, and not left to the next tick."""
        return False


class _UrgentAction(_Action):
    """An action that pods wait for."""

    __slots__ = ()

    @property
    def urgent(self) -> bool:
        return True


@dataclass(frozen=True, slots=True)
class Launch(_UrgentAction):
    """Raise a group's desired size."""

    kind: ClassVar[str] = "launch"
    group: str
    count: int
    size: int
    """The desired size that results."""
    why: Why
    cost: float | None
    """What these nodes cost an hour in all, if it is known."""


@dataclass(frozen=True, slots=True)
class Cancel(_UrgentAction):
    """Lower a group's desired size by instances that it has not launched."""

    kind: ClassVar[str] = "cancel"
    group: str
    count: int
    size: int
    protect: tuple[str, ...]
    """The live instances to protect from scale-in first."""
    why: Why


@dataclass(frozen=True, slots=True)
class Protect(_Action):
    """Protect instances from scale-in."""

    kind: ClassVar[str] = "protect"

    group: str
    instances: tuple[str, ...]
    why: Why


@dataclass(frozen=True, slots=True)
class Unprotect(_Action):
    """Lift the scale-in protection that gpuscaler set."""

    kind: ClassVar[str] = "unprotect"
    group: str
    instances: tuple[str, ...]
    why: Why


@dataclass(frozen=True, slots=True)
class InstanceStep(_Action):
    """One step in taking an instance out of service, or in returning it."""

    kind: ClassVar[str]
    group: str
    instance: str
    node: str | None
    step: Step
    why: Why
    purpose: Purpose = Purpose.IDLE
    evict: tuple[str, ...] = ()
    despite: tuple[str, ...] = ()
    """The pods that the decision knew to be there. Any other that is found on the node stops the step."""
    decrement: bool = True
    grounds: Grounds = Grounds()

    @property
    def urgent(self) -> bool:
        return self.step is Step.BOOT or (self.step is Step.TAINT and self.purpose not in SAVES_MONEY)


class Remove(InstanceStep):
    kind = "remove"


class Stop(InstanceStep):
    kind = "stop"


class Start(InstanceStep):
    kind = "start"


@dataclass(frozen=True, slots=True)
class Untaint(_UrgentAction):
    """Lift our taints, which undoes a removal that has not reached AWS."""

    kind: ClassVar[str] = "restore"
    group: str | None
    node: str
    why: Why


@dataclass(frozen=True, slots=True)
class Quarantine(_Action):
    """Keep new pods off a node that must stay for now."""

    kind: ClassVar[str] = "quarantine"
    group: str
    node: str
    evict: tuple[str, ...]
    why: Why


@dataclass(frozen=True, slots=True)
class SetSparseTaint(_Action):
    """Set or lift the taint that makes a node the scheduler's last choice."""

    kind: ClassVar[str] = "steer"
    group: str | None
    node: str
    away: bool
    why: Why


@dataclass(frozen=True, slots=True)
class DeletePod(_Action):
    kind: ClassVar[str] = "delete-pod"
    group: str
    pod: str
    why: Why


@dataclass(frozen=True, slots=True)
class DeleteNode(_Action):
    kind: ClassVar[str] = "delete-node"
    group: str | None
    node: str
    why: Why


@dataclass(frozen=True, slots=True)
class Tag(_Action):
    kind: ClassVar[str] = "tag"
    group: str
    set: FrozenDict[str]
    delete: tuple[str, ...]
    why: Why


@dataclass(frozen=True, slots=True)
class PatchNode(_Action):
    """Set labels and annotations on a Node. A value of None removes one."""

    kind: ClassVar[str] = "mark"
    group: str
    node: str
    why: Why
    labels: FrozenDict[str | None] = EMPTY
    annotations: FrozenDict[str | None] = EMPTY
    records_notice: bool = False
    """Whether it records a notice from AWS, which would be lost with the queue message that brought it."""

    @property
    def urgent(self) -> bool:
        return self.records_notice


Action: TypeAlias = (
    Launch
    | Cancel
    | Protect
    | Unprotect
    | InstanceStep
    | Untaint
    | Quarantine
    | SetSparseTaint
    | DeletePod
    | DeleteNode
    | Tag
    | PatchNode
)
