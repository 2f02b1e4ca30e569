"""A group as the decision sees it: its true size, its next node, its price, its members and whether it may grow."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from gpuscaler.decide.breaker import Breaker
from gpuscaler.decide.members import Member
from gpuscaler.decide.work import Work
from gpuscaler.model.group import Group, Instance, Mode
from gpuscaler.model.plan import Finding, GroupReport
from gpuscaler.model.settings import GroupSettings, Settings
from gpuscaler.model.shape import Shape
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.state import Backoff, Learned
from gpuscaler.model.why import Why
from gpuscaler.schedule.fit import Host, expected_host


@dataclass(frozen=True, eq=False)
class Pool:
    group: Group
    """With the size that it has once `cancelled` is taken back."""
    cancelled: int
    stuck: bool
    """Whether EC2 has failed to deliver what it still lacks."""
    settings: GroupSettings
    shape: Shape | None
    shapes: Mapping[str, Shape]
    """By instance type."""
    price: float | None
    members: tuple[Member, ...]
    learned: Learned | None
    breaker: Breaker
    cooling: bool
    shared_with_peer: bool
    """Whether a running Cluster Autoscaler also sets its size."""
    closed: Why | None
    """Why nothing can be launched here, whatever the pod. The message continues "the group ..."."""
    findings: tuple[Finding, ...]

    @property
    def name(self) -> str:
        return self.group.name

    @property
    def is_ours(self) -> bool:
        """Whether we may change its size."""
        return self.group.mode is Mode.SCALE and not self.shared_with_peer

    @cached_property
    def blank(self) -> Host:
        """Its next node with only its DaemonSets on it, to ask about and never to fill."""
        return self.expected(f"{self.name}#next", self.undelivered)

    def expected(self, name: str, place: int) -> Host:
        """The node that comes after `place` others. A group puts each in the zone where it has the fewest."""
        assert self.shape
        if len(self.group.zones) < 2:
            return expected_host(name, self.shape, self.name)
        counts = Counter(each.zone for each in self.group.instances if each.fills_a_place)
        turns = sorted((counts[zone] + turn, zone) for zone in self.group.zones for turn in range(place + 1))
        return expected_host(name, self.shape, self.name, turns[place][1])

    @cached_property
    def below_maximum(self) -> int:
        return max(0, self.group.maximum - self.group.size - sum(each.restarting for each in self.group.instances))

    @property
    def room(self) -> int:
        """How many more instances we may ask for."""
        if self.closed or not self.is_ours:
            return 0
        return min(self.below_maximum, 1) if self.breaker.half_open else self.below_maximum

    @cached_property
    def undelivered(self) -> int:
        """Instances that were asked for, and that can be expected."""
        return 0 if self.stuck or "Launch" in self.group.suspended or self.group.deleting else self.group.undelivered

    def shape_of(self, instance: Instance) -> Shape | None:
        return self.shapes.get(instance.type, self.shape)

    def report(self) -> GroupReport:
        group = self.group
        return GroupReport(
            group.name, group.mode, group.types, group.size + self.cancelled, group.maximum, self.price, self.shape
        )


@dataclass(frozen=True, slots=True)
class View:
    """A snapshot, and all that is worked out from it once for every part of the decision."""

    snapshot: Snapshot
    settings: Settings
    pools: tuple[Pool, ...]
    declared: frozenset[str]
    backoffs: Mapping[str, Backoff]
    work: Work

    @property
    def members(self) -> Iterator[Member]:
        return (member for pool in self.pools for member in pool.members)
