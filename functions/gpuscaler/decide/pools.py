"""A group as the decision sees it: its true size, its next node, its price, its members and whether it may grow."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpuscaler.decide.members import Member
from gpuscaler.model.group import Group, Instance, Mode
from gpuscaler.model.plan import Finding, GroupReport
from gpuscaler.model.pod import Pod
from gpuscaler.model.settings import GroupSettings, Settings
from gpuscaler.model.shape import Shape
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.state import Learned
from gpuscaler.model.why import Why


@dataclass(frozen=True, slots=True, eq=False)
class Pool:
    group: Group
    settings: GroupSettings
    shape: Shape | None
    shapes: Mapping[str, Shape]
    """By instance type."""
    price: float | None
    members: tuple[Member, ...]
    learned: Learned | None
    shared_with_peer: bool
    """Whether a running Cluster Autoscaler also sets its size."""
    closed: Why | None
    """Why nothing can be launched here, whatever the pod. The message continues "the group ..."."""
    findings: tuple[Finding, ...]

    @property
    def name(self) -> str:
        return self.group.name

    @property
    def room(self) -> int:
        """How many more instances we may ask for."""
        if self.closed or self.group.mode is not Mode.SCALE:
            return 0
        return max(0, self.group.maximum - self.group.size)

    @property
    def undelivered(self) -> int:
        """Instances that were asked for, and that can be expected."""
        return 0 if "Launch" in self.group.suspended or self.group.deleting else self.group.undelivered

    def shape_of(self, instance: Instance) -> Shape | None:
        return self.shapes.get(instance.type, self.shape)

    def report(self) -> GroupReport:
        group = self.group
        return GroupReport(group.name, group.mode, group.types, group.size, group.maximum, self.price, self.shape)


@dataclass(frozen=True, slots=True)
class View:
    """A snapshot, and all that is worked out from it once for every part of the decision."""

    snapshot: Snapshot
    settings: Settings
    pools: tuple[Pool, ...]
    bound: Mapping[str, Sequence[Pod]]
    """Unfinished pods, by node."""
    declared: frozenset[str]

    @property
    def members(self) -> Iterator[Member]:
        return (member for pool in self.pools for member in pool.members)
