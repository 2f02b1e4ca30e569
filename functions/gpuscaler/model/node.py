"""A Node as the cluster reports it."""

from dataclasses import dataclass
from datetime import datetime

from gpuscaler.model.constraints import Taint
from gpuscaler.model.frozen import EMPTY, FrozenDict


@dataclass(frozen=True, slots=True)
class Condition:
    type: str
    status: str
    reason: str = ""
    message: str = ""
    since: datetime | None = None


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    instance: str = ""
    internal_ip: str = ""
    other_addresses: tuple[str, ...] = ()
    """Read only of a Node that names no instance."""
    labels: FrozenDict[str] = EMPTY
    annotations: FrozenDict[str] = EMPTY
    taints: tuple[Taint, ...] = ()
    allocatable: FrozenDict[int] = EMPTY
    capacity: FrozenDict[int] = EMPTY
    conditions: tuple[Condition, ...] = ()
    created: datetime | None = None
    cordoned: bool = False
    deleting: bool = False
    minor_version: int = 0
    """Of its kubelet."""
    kernel: str = ""

    @property
    def driver(self) -> str:
        return self.labels.get("nvidia.com/cuda.driver-version.full", "")

    def condition(self, kind: str) -> Condition | None:
        return next((each for each in self.conditions if each.type == kind), None)

    @property
    def ready(self) -> bool:
        condition = self.condition("Ready")
        return condition is not None and condition.status == "True"

    @property
    def complaints(self) -> list[Condition]:
        """Pressure that it is under, and faults that a health agent reports."""
        return [
            each
            for each in self.conditions
            if (each.status == "True" and each.type.endswith("Pressure"))
            or (each.status == "False" and each.type.endswith("Ready"))
        ]
