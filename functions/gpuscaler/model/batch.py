"""What batch schedulers keep beside their pods."""

from dataclasses import dataclass

from gpuscaler.model.frozen import NOTHING, Frozen


@dataclass(frozen=True, slots=True)
class PodGroup:
    key: str
    minimum: int
    pending: bool = False
    """Of Volcano's, that means that its queue has not admitted it."""
    queue: str = "default"


@dataclass(frozen=True, slots=True)
class Queue:
    """Volcano's."""

    name: str
    closed: bool = False
    capability: Frozen[int] = NOTHING
    allocated: Frozen[int] = NOTHING
    parent: str = ""
