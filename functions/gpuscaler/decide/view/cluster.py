"""The cluster and its groups as the decision sees them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from gpuscaler.decide.view.breaker import Breaker
from gpuscaler.decide.view.node import NodeView
from gpuscaler.decide.view.pricing import group_market, stand_in
from gpuscaler.decide.view.work import Work
from gpuscaler.model.costs import Market
from gpuscaler.model.group import Group, Instance, Mode
from gpuscaler.model.node_template import NodeTemplate
from gpuscaler.model.plan import Finding, GroupReport
from gpuscaler.model.settings import GroupSettings, Settings
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.state import Backoff, Learned
from gpuscaler.model.why import Why
from gpuscaler.schedule.filters import NodeInfo, expected_node_info


@dataclass(frozen=True, eq=False)
class GroupView:
    """An Auto Scaling group with its nodes, its predicted next node, its price, and whether it may grow."""

    asg: Group
    """The group, with `cancelled` already subtracted from its size."""
    cancelled: int
    """How many requested instances are cancelled because EC2 cannot deliver them."""
    stuck: bool
    """Whether EC2 has failed to deliver the instances that the group still lacks."""
    settings: GroupSettings
    node_template: NodeTemplate | None
    node_templates: Mapping[str, NodeTemplate]
    """The predicted node of each instance type."""
    price: float | None
    nodes: tuple[NodeView, ...]
    learned: Learned | None
    breaker: Breaker
    open_zones: tuple[str, ...]
    """The zones that offer one of its types, and are not backed off."""
    spot_at_risk: bool
    shared_with_cluster_autoscaler: bool
    """Whether a running Cluster Autoscaler also sets its size."""
    launch_blocker: Why | None
    """Why nothing can be launched here, whatever the pod. The message continues "the group ..."."""
    findings: tuple[Finding, ...]
    stop_blocker: str | None = None
    """Why its instances cannot be stopped."""
    why_paused: Why | None = None
    """The pause that holds its launches. The message continues "the group ..."."""
    reserved_price: float | None = None
    """The price of a node in the reservation that it fills before it launches at `price`. None if there is none."""

    @property
    def name(self) -> str:
        return self.asg.name

    @property
    def can_resize(self) -> bool:
        """Return whether gpuscaler may change the group's size."""
        return self.asg.mode is Mode.SCALE and not self.shared_with_cluster_autoscaler

    @cached_property
    def template_node(self) -> NodeInfo:
        """Return the group's next node with only its DaemonSets on it. Callers must not add pods to it."""
        return self.expected(f"{self.name}#next", self.undelivered)

    def cost(self, nodes: int, reserved: int) -> float | None:
        """Return what the nodes cost an hour, if `reserved` of them go into the reservation that it fills first."""
        if self.price is None and nodes > reserved:
            return None
        return (self.price or 0) * (nodes - reserved) + (self.reserved_price or 0) * reserved

    def expected(self, name: str, place: int) -> NodeInfo:
        """Return the node that the group launches after `place` others.

        AWS puts each in the zone where the group has the fewest, of those that can deliver.
        """
        assert self.node_template
        if len(self.asg.zones) < 2:
            return expected_node_info(name, self.node_template, self.name)
        counts = Counter(instance.zone for instance in self.asg.instances if instance.fills_a_place)
        zones = self.open_zones or self.asg.zones
        turns = sorted((counts[zone] + turn, zone) for zone in zones for turn in range(place + 1))
        return expected_node_info(name, self.node_template, self.name, turns[place][1])

    @cached_property
    def below_maximum(self) -> int:
        return max(0, self.asg.maximum - self.asg.size - sum(instance.restarting for instance in self.asg.instances))

    @property
    def launchable(self) -> int:
        """Return how many more instances gpuscaler may request."""
        if self.launch_blocker or not self.can_resize:
            return 0
        return min(self.below_maximum, 1) if self.breaker.half_open else self.below_maximum

    @cached_property
    def undelivered(self) -> int:
        """Return how many requested instances can still be expected."""
        return 0 if self.stuck or "Launch" in self.asg.suspended or self.asg.deleting else self.asg.undelivered

    def node_template_of(self, instance: Instance) -> NodeTemplate | None:
        return self.node_templates.get(instance.type, self.node_template)

    def report(self, snapshot: Snapshot) -> GroupReport:
        asg = self.asg
        is_mixed = (asg.mixes_markets and not asg.spot) or self.reserved_price is not None
        return GroupReport(
            name=asg.name,
            mode=asg.mode,
            types=asg.types,
            size=asg.size + self.cancelled,
            maximum=asg.maximum,
            hourly_price=self.price,
            node_template=self.node_template,
            market=Market.MIXED if is_mixed else group_market(asg, snapshot),
            stand_in=stand_in(asg, asg.types, asg.zones, snapshot),
        )


@dataclass(frozen=True, slots=True)
class ClusterView:
    """A snapshot, and the values that are derived from it once for all stages of the decision."""

    snapshot: Snapshot
    settings: Settings
    groups: tuple[GroupView, ...]
    declared: frozenset[str]
    """The extended resources that the groups' tags declare."""
    backoffs: Mapping[str, Backoff]
    work: Work

    @property
    def nodes(self) -> Iterator[NodeView]:
        return (node_view for group in self.groups for node_view in group.nodes)
