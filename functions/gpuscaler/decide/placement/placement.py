"""The scheduling simulation: which pod goes to which node, which nodes are new, and what is left of each limit."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpuscaler.decide.placement.candidates import RoomIndex
from gpuscaler.decide.placement.limits import SharedLimit, shared_limits
from gpuscaler.decide.placement.nodes import available_nodes
from gpuscaler.decide.view.cluster import ClusterView, GroupView
from gpuscaler.model import well_known
from gpuscaler.model.pod import Pod, PodRequirements
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import Resources
from gpuscaler.model.why import Why
from gpuscaler.schedule.filters import NodeInfo


class Assignment(NamedTuple):
    pods: Sequence[Pod]
    node: NodeInfo
    remark: str = ""
    """Ends the pods' message."""
    digest: str = ""
    """The digest of the pods' class, if the next plan is to give them the same node."""


@dataclass(frozen=True, slots=True)
class NewNodes:
    count: int = 0
    purpose: str = ""
    """What some of them are for, if no pod is assigned to those."""
    reserved: int = 0
    """How many of them go into the reservation that their group fills first."""
    reason: Reason = Reason.PODS_PENDING
    """The reason that goes with `purpose`."""


class Placement:
    """Only its own methods change it. Whoever wants to try something out takes a fork."""

    def __init__(self, view: ClusterView) -> None:
        self.view = view
        self.scheduler_state, self.ready, upcoming = available_nodes(view)
        self._limits = tuple(shared_limits(view))
        self._upcoming = list(upcoming)
        self._ready = frozenset(self.ready)
        self._new: set[NodeInfo] = set()
        self._launched: dict[str, NewNodes] = {}
        self._held: dict[str, int] = {}
        self._caps: Mapping[str, int] = {}
        self._assignments: list[Assignment] = []
        self._reserved: dict[str, Why] = {}
        self._index_nodes()

    def _index_nodes(self) -> None:
        self._ready_room = RoomIndex(self.scheduler_state, self.ready)
        self._upcoming_room = RoomIndex(self.scheduler_state, self._upcoming)
        self._zones: dict[tuple[str, str | None], tuple[list[NodeInfo], RoomIndex]] = {}

    def fork(self) -> "Placement":
        """Return a copy that shares the nodes. This placement must not change while the fork is in use."""
        other = copy(self)
        other.scheduler_state = self.scheduler_state.fork()
        other._upcoming, other._assignments = list(self._upcoming), list(self._assignments)
        other._new, other._launched, other._reserved = set(self._new), dict(self._launched), dict(self._reserved)
        other._held = dict(self._held)
        other._index_nodes()
        return other

    @property
    def upcoming(self) -> Sequence[NodeInfo]:
        """The nodes that are on their way, then those that this plan launches."""
        return self._upcoming

    @property
    def limits(self) -> Sequence[SharedLimit]:
        return self._limits

    @property
    def launched(self) -> Mapping[str, NewNodes]:
        """By group."""
        return self._launched

    @property
    def assignments(self) -> Sequence[Assignment]:
        return self._assignments

    @property
    def reserved(self) -> Mapping[str, Why]:
        """By node, what it is kept for although it may be empty. The message continues "it is kept by ..."."""
        return self._reserved

    def ready_with_room(self, requests: Resources) -> Iterator[NodeInfo]:
        return self._ready_room.with_room_for(requests)

    def upcoming_with_room(self, requests: Resources) -> Iterator[NodeInfo]:
        return self._upcoming_room.with_room_for(requests)

    def in_zone_with_room(self, group: str, zone: str | None, requests: Resources) -> Iterator[NodeInfo]:
        """Yield the group's ready nodes and then its upcoming ones, if they have room and may be in `zone`."""
        if (group, zone) not in self._zones:
            nodes = [node for node in (*self.ready, *self._upcoming) if _may_be_in(node, group, zone)]
            self._zones[group, zone] = nodes, RoomIndex(self.scheduler_state, nodes)
        return self._zones[group, zone][1].with_room_for(requests)

    def is_ready(self, node: NodeInfo) -> bool:
        return node in self._ready

    def is_new(self, node: NodeInfo) -> bool:
        return node in self._new

    def launchable(self, group: GroupView) -> int:
        most = group.launchable - self._held.get(group.name, 0)
        return min(most, self._caps.get(group.name, most)) - self._count(group)

    def why_no_more(self, group: GroupView, nodes: int = 1) -> Why | None:
        """Say why the group cannot launch these nodes. The message continues "the group ...".

        A gang's nodes pass a half-open breaker together, as one trial.
        """
        if group.launch_blocker:
            return group.launch_blocker
        if self.launchable(group) <= 0 < group.launchable and group.breaker.half_open:
            return Why(Reason.BREAKER_OPEN, "gets one node on trial, since its last ones failed")
        maximum = f"its maximum size of {group.asg.maximum}; raise MaxSize"
        if self.launchable(group) <= 0:
            return Why(Reason.GROUP_AT_MAXIMUM, f"is at {maximum}")
        if (left := group.below_maximum - self._count(group) - self._held.get(group.name, 0)) < nodes:
            return Why(Reason.GROUP_AT_MAXIMUM, f"is {left} short of {maximum}")
        # A pause comes last, so that it hides no other cause.
        return self.why_over_a_limit(group, nodes) or group.why_paused

    def why_over_a_limit(self, group: GroupView, nodes: int) -> Why | None:
        reserved = min(nodes, self.reserved_places(group))
        return next(filter(None, (limit.why_not(group, nodes, reserved) for limit in self._limits)), None)

    def reserved_places(self, group: GroupView) -> int:
        """Count the nodes that the group can still launch into its reservation before it falls back."""
        if group.reserved_price is None:
            return 0
        return next(int(limit.left) for limit in self._limits if limit.of and group.name in limit.reserved_costs)

    def next_node(self, group: GroupView) -> NodeInfo:
        """Return the node that the group would launch next, in the zone that its balancing points to."""
        if len(group.asg.zones) < 2 or not self._count(group):
            return group.template_node
        return group.expected(group.template_node.name, group.undelivered + self._count(group))

    def unwanted(self, group: GroupView) -> int:
        """Count the nodes that the group was asked for earlier, has not delivered, and no pod is assigned to."""
        asked = (node for node in self._upcoming if node.group == group.name and node not in self._new)
        return sum(
            not node.has_instance and self.scheduler_state.free(node) == group.template_node.free for node in asked
        )

    def assign(self, pods: Sequence[Pod], node: NodeInfo, remark: str = "", digest: str = "") -> None:
        """Place pods that have the same requirements on a node."""
        self.scheduler_state.take(pods[0].requirements, node, len(pods))
        for pod in pods:
            self.scheduler_state.topology.place(pod, node)
        self._assignments.append(Assignment(pods, node, remark, digest))

    def occupy(self, pod: Pod, node: NodeInfo) -> None:
        """Place a pod that gets no verdict from it, such as a running pod that is to move."""
        self.scheduler_state.place(pod, node)

    def keep_free(self, requirements: PodRequirements, count: int, node: NodeInfo) -> None:
        self.scheduler_state.take(requirements, node, count)

    def close(self, name: str) -> None:
        """Leave no room on a node."""
        self.scheduler_state.fill(self.scheduler_state.nodes[name])

    def reserve(self, node: str, why: Why) -> None:
        self._reserved[node] = why

    def add_new_node(self, group: GroupView, purpose: str = "", reason: Reason = Reason.PODS_PENDING) -> NodeInfo:
        """Launch a node in the group. `purpose` is for one that no pod is to be assigned to."""
        before = self._launched.get(group.name, NewNodes())
        node = group.expected(f"{group.name}#new{len(self._new)}", group.undelivered + before.count)
        reserved = before.reserved + min(1, self.reserved_places(group))
        purpose, reason = (purpose, reason) if purpose else (before.purpose, before.reason)
        self._launched[group.name] = NewNodes(before.count + 1, purpose, reserved, reason)
        self._new.add(node)
        self.charge(group, 1)
        self.scheduler_state.topology.add_node(node)
        self.expect(node)
        return node

    def expect(self, node: NodeInfo) -> None:
        """Count on one more node, such as one that its group will launch without being asked."""
        self._upcoming.append(node)
        for (group, zone), (nodes, _) in self._zones.items():
            if _may_be_in(node, group, zone):
                nodes.append(node)

    def narrow(self, upcoming: Iterable[NodeInfo], more: Mapping[str, int]) -> None:
        """Provision only these nodes from now on, and at most this many `more` new ones in the groups that it names."""
        self._upcoming = list(upcoming)
        self._caps = {name: self._launched.get(name, NewNodes()).count + count for name, count in more.items()}
        self._index_nodes()

    def give_purpose(self, group: str, purpose: str, reason: Reason) -> None:
        """Say what else the group's new nodes are for."""
        new = self._launched[group]
        both = f"{new.purpose}, and {purpose}" if new.purpose else purpose
        self._launched[group] = replace(new, purpose=both, reason=new.reason if new.purpose else reason)

    def add_domains_of(self, group: GroupView) -> None:
        """Let topology spread count the zone that the group's next node will be in."""
        template = group.template_node
        labels = {key: value for key, value in template.variants[template.likely].items() if key != well_known.HOSTNAME}
        self.scheduler_state.topology.add_node(NodeInfo(f"{group.name}#zone", (labels,), template.taints, {}))

    def charge(self, group: GroupView, nodes: int) -> None:
        reserved = min(nodes, self.reserved_places(group))
        self._limits = tuple(limit.after(limit.cost(group, nodes, reserved)) for limit in self._limits)

    def hold(self, group: GroupView, nodes: int) -> None:
        """Keep the group's room, and its share of each limit, for nodes that are to be launched later."""
        self._held[group.name] = self._held.get(group.name, 0) + nodes
        self.charge(group, nodes)

    def set_aside(self, dollars: float) -> None:
        """Keep part of `maxHourlyCost` from being spent."""
        self._limits = tuple(limit.after(dollars * limit.is_cost_limit) for limit in self._limits)

    def _count(self, group: GroupView) -> int:
        return self._launched[group.name].count if group.name in self._launched else 0


def _may_be_in(node: NodeInfo, group: str, zone: str | None) -> bool:
    return node.group == group and (zone is None or zone in (node.domains(well_known.ZONE) or {zone}))
