"""What batch schedulers keep beside their pods."""

from dataclasses import dataclass

from gpuscaler.model.frozen import EMPTY, FrozenDict


@dataclass(frozen=True, slots=True)
class PodGroup:
    key: str
    minimum: int
    pending: bool = False
    """Of Volcano's, that means that its queue has not admitted it."""
    queue: str = "default"


@dataclass(frozen=True, slots=True)
class VolcanoQueue:
    """Volcano's."""

    name: str
    closed: bool = False
    capability: FrozenDict[int] = EMPTY
    allocated: FrozenDict[int] = EMPTY
    parent: str = ""
