"""A Node as the cluster reports it."""

from dataclasses import dataclass
from datetime import datetime

from gpuscaler.model.constraints import Taint
from gpuscaler.model.dra import NodeDevices
from gpuscaler.model.frozen import EMPTY, FrozenDict


@dataclass(frozen=True, slots=True)
class Condition:
    """One condition in a Node's status."""

    type: str
    status: str
    reason: str = ""
    message: str = ""
    since: datetime | None = None
    all_reasons: tuple[str, ...] = ()
    """The reasons of the findings that the node monitoring agent has joined in the message."""


@dataclass(frozen=True, slots=True)
class Node:
    """The fields of a Kubernetes Node that gpuscaler uses."""

    name: str
    instance: str = ""
    internal_ip: str = ""
    other_addresses: tuple[str, ...] = ()
    """Further addresses, which are read only if the Node has no instance id."""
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
    """The Kubernetes minor version of its kubelet."""
    kernel: str = ""
    devices: NodeDevices | None = None
    """What its ResourceSlices publish. None if it has none."""

    @property
    def driver(self) -> str:
        return self.labels.get("nvidia.com/cuda.driver-version.full", "")

    def condition(self, kind: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == kind), None)

    @property
    def ready(self) -> bool:
        condition = self.condition("Ready")
        return condition is not None and condition.status == "True"

    @property
    def complaints(self) -> list[Condition]:
        """Return the conditions that report resource pressure, or a fault found by a health agent."""
        return [
            condition
            for condition in self.conditions
            if (condition.status == "True" and condition.type.endswith("Pressure"))
            or (condition.status == "False" and condition.type.endswith("Ready"))
        ]
