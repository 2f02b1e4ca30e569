"""The PodGroups and queues of batch schedulers."""

from dataclasses import dataclass

from gpuscaler.model.frozen import EMPTY, FrozenDict


@dataclass(frozen=True, slots=True)
class PodGroup:
    """A PodGroup of Volcano or of the coscheduling plugin."""

    key: str
    minimum: int
    pending: bool = False
    """Whether its phase is Pending. In Volcano, that means that its queue has not admitted it."""
    queue: str = "default"


@dataclass(frozen=True, slots=True)
class VolcanoQueue:
    """A Volcano queue, with its limit and what it has allocated."""

    name: str
    closed: bool = False
    capability: FrozenDict[int] = EMPTY
    allocated: FrozenDict[int] = EMPTY
    parent: str = ""
