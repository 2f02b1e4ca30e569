"""The prediction of a group's next node."""

from dataclasses import dataclass

from gpuscaler.model.constraints import Taint
from gpuscaler.model.frozen import NOTHING, Frozen


@dataclass(frozen=True, slots=True)
class Shape:
    allocatable: Frozen[int]
    """Once it is fully up, before DaemonSets take their share."""
    variants: tuple[Frozen[str], ...]
    """Its labels, for each instance type and zone that the group may pick."""
    taints: tuple[Taint, ...] = ()
    notes: Frozen[str] = NOTHING
    """By resource, where the figure came from."""

    @property
    def labels(self) -> Frozen[str]:
        """The labels that it has whatever the group picks."""
        first, *others = self.variants
        return Frozen({key: value for key, value in first.items() if all(each.get(key) == value for each in others)})
