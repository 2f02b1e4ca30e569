"""What the instances of the opted-in groups cost, and who holds their devices."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class Market(StrEnum):
    """How an instance is paid for."""

    ON_DEMAND = "on-demand"
    SPOT = "spot"
    RESERVED = "reserved"
    MIXED = "mixed"
    """Of a group that launches in more than one market."""


@dataclass(frozen=True, slots=True)
class Usage:
    """What a pod or a namespace holds, and its part of the price."""

    hourly: float = 0
    """In USD."""
    devices: float = 0
    """In physical accelerators, so that a time slice, a MIG slice or a Neuron core is a fraction of one."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.hourly + other.hourly, self.devices + other.devices)

    @staticmethod
    def total(parts: Collection["Usage"]) -> "Usage":
        return Usage(sum(part.hourly for part in parts), sum(part.devices for part in parts))


@dataclass(frozen=True, slots=True)
class NodeCost:
    """One instance's price, split by the share of its devices that each pod holds."""

    market: Market = Market.ON_DEMAND
    hourly: float | None = None
    """0 if it is stopped or prepaid, and None if its price is unknown."""
    devices: int = 0
    """Its physical accelerators. An instance that is stopped or terminated has none."""
    pods: Mapping[str, Usage] = field(default_factory=dict)
    """By `namespace/name`."""
    stand_in: str = ""
    """Which price stands in for its own, if one does."""

    @property
    def held(self) -> Usage:
        return Usage.total(self.pods.values())

    @property
    def unallocated(self) -> Usage:
        held = self.held
        return Usage(max(0, (self.hourly or 0) - held.hourly), max(0, self.devices - held.devices))


@dataclass(frozen=True, slots=True)
class Costs:
    """USD an hour before the plan's actions. `unallocated` and the namespaces add up to `hourly`."""

    hourly: float = 0
    unallocated: float = 0
    namespaces: Mapping[str, Usage] = field(default_factory=dict)
    devices: int = 0
    """The physical accelerators of the running instances."""
    unpriced: int = 0
    """How many running instances have no known price, and so add nothing to `hourly`."""

    @property
    def devices_in_use(self) -> float:
        return sum(usage.devices for usage in self.namespaces.values())
