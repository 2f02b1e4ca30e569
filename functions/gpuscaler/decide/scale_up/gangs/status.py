"""Where a gang stands: the nodes that it has, those that it could give up, its deadline and its pauses.

Only members that were bound during an attempt of ours are given up. So a long training that has lost a worker is left
alone, and so is any gang that ran before gpuscaler was installed or lost its state.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.scale_up.gangs.fit import GangPlacement
from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.decide.view.gangs import MADE_TOGETHER, Gang
from gpuscaler.decide.view.node import NodeView
from gpuscaler.decide.view.node_state import startup_timeout
from gpuscaler.model.node import Node
from gpuscaler.model.plan import NodeState
from gpuscaler.model.pod import Pod
from gpuscaler.model.state import Attempt, GangRecord
from gpuscaler.model.well_known import ZONE
from gpuscaler.schedule.filters import NodeInfo

_PAUSE = timedelta(minutes=5)
_MAX_DOUBLINGS = 6
_REMEMBERED = timedelta(hours=1)


def _resumes(record: GangRecord, group: str | None) -> datetime | None:
    """When a gang that ran out of time may try this group. The one that failed it last waits longest."""
    if record.failed_at is None:
        return None
    pauses = (1 << min(record.strikes - 1, _MAX_DOUBLINGS)) - (group not in record.failed[-1:])
    return record.failed_at + _PAUSE * pauses


def paused_until(record: GangRecord, group: str | None, now: datetime) -> datetime | None:
    return until if (until := _resumes(record, group)) and now < until else None


def evictable_since(attempt: Attempt) -> datetime:
    """Return when the attempt began, for the purpose of evicting its members.

    The scheduler binds a new gang's first members at once, and gpuscaler sees the rest wait within a minute.
    """
    return max(attempt.fresh, (attempt.began or attempt.since) - MADE_TOGETHER)


def is_remembered(record: GangRecord, now: datetime) -> bool:
    """Its pods may all be made anew after a release."""
    return (until := _resumes(record, None)) is not None and now < until + _REMEMBERED


@dataclass(frozen=True)
class NodeIndex:
    """The nodes that gangs can be on, by name."""

    members: Mapping[str, NodeView]
    nodes: Mapping[str, Node]
    zones: Mapping[str, str]
    ready: Set[NodeInfo]

    @classmethod
    def of(cls, placement: Placement) -> "NodeIndex":
        members = {node_view.name: node_view for node_view in placement.view.nodes}
        nodes = {node.name: node for node in placement.view.snapshot.cluster.nodes}
        zones = {name: node.labels.get(ZONE, "") for name, node in nodes.items()}
        zones |= {name: each.instance.zone for name, each in members.items() if each.instance.zone}
        return cls(members, nodes, zones, set(placement.ready))


class GangStatus:
    def __init__(self, gang: Gang, pods: Sequence[Pod], view: ClusterView, places: NodeIndex) -> None:
        """`pods` are the members to find room for: those that wait, and those whose node is doomed."""
        self.gang, self.pods, self._view, self._places, self._now = gang, pods, view, places, view.snapshot.now
        moving = {pod.key for pod in pods}
        self._staying = [pod for pod in gang.bound if pod.key not in moving]
        ungated = (pod for pod in gang.waiting if not pod.gates)
        elsewhere = [pod for pod in ungated if pod.nominated or not pod.wants_device(self._view.declared)]
        self.required = max(1, gang.minimum - gang.succeeded - len(self._staying) - len(elsewhere))
        stored = self._view.snapshot.state.gangs.get(gang.key)
        self.is_new = stored is None
        self.record = GangRecord(whole_at=self._now) if gang.is_whole else stored or GangRecord()
        self._tidy()

    def note(self, **changes: object) -> None:
        self.record = self.record.but(**changes)

    @property
    def is_stalled(self) -> bool:
        """Whether members hold devices while they wait for the rest."""
        return len(self._staying) + self.gang.succeeded < self.gang.minimum and bool(self.pins())

    @property
    def is_overdue(self) -> bool:
        """Whether it has been stalled for longer than an attempt may take."""
        attempt = Attempt(since=self._now, fresh=self._now, delivered=True)
        waited = self._now - min((pod.created or self._now for pod in self.gang.waiting), default=self._now)
        return self.is_stalled and waited > self.deadline(attempt) - self._now

    def pins(self) -> set[tuple[str, str]]:
        """The groups and zones that it has members in. A group that cannot be grown there pins only the zone."""
        ours = {group.name for group in self._view.groups if group.can_resize and len(group.asg.zones) < 2}
        nodes = {pod.node for pod in self._staying if pod.wants_device(self._view.declared) and not pod.is_expendable}
        groups = {name: node_view.asg.name for name, node_view in self._on(nodes).items() if node_view.asg.name in ours}
        return {(groups.get(name, ""), self._places.zones.get(name, "")) for name in nodes} - {("", "")}

    def deadline(self, attempt: Attempt) -> datetime:
        """Once EC2 has delivered every node, they have their time to start as well."""
        group = next((each for each in self._view.groups if each.name == attempt.group), None)
        settings = group.settings if group else self._view.settings.for_group("")
        starting = (
            startup_timeout(settings, group.node_template if group else None) if attempt.delivered else timedelta()
        )
        return attempt.since + settings.gang_timeout + starting

    def fresh_since(self) -> datetime:
        """Return the time after which a bound member cannot have run in a complete gang.

        A lost pod is recreated, so the newest pending pod dates the last loss.
        """
        newest = max((pod.created or self._now for pod in self.gang.waiting), default=self._now)
        return max(newest - MADE_TOGETHER, self.record.whole_at or newest - MADE_TOGETHER)

    def fresh(self, attempt: Attempt) -> list[NodeView]:
        """Return our nodes on which the gang has members, if all of those were bound during the attempt."""
        holding = [pod for pod in self._staying if pod.wants_device(self._view.declared)]
        has_earlier_member = any(pod.bound_at(self._now) < evictable_since(attempt) for pod in holding)
        if self.gang.succeeded or self.gang.binds_whole or has_earlier_member:
            return []
        return list(self._on({pod.node for pod in holding}).values())

    def timed_out(self) -> set[str]:
        """Return the keys of the members that are to be evicted from the instances that the gang has released."""
        nodes, since = {each.name for each in self.released()}, self.record.fresh
        return {pod.key for pod in self.gang.bound if since and pod.node in nodes and pod.bound_at(self._now) >= since}

    def waiting_nodes(self, fit: GangPlacement) -> list[NodeView]:
        """Instances that have no work, and would take its members."""
        members = self._on(node.name for node in fit.nodes).values()
        return [each for each in members if each.condition is not NodeState.READY]

    def _on(self, names: Iterable[str]) -> dict[str, NodeView]:
        return {name: self._places.members[name] for name in sorted(names) if name in self._places.members}

    def released(self) -> list[NodeView]:
        ids = self.record.released
        return [each for each in self._places.members.values() if each.instance.id in ids] if ids else []

    def is_paused(self, group: str | None) -> bool:
        return paused_until(self.record, group, self._now) is not None

    @property
    def last_group_is_paused(self) -> bool:
        return self.is_paused(self.record.failed[-1] if self.record.failed else None)

    def _tidy(self) -> None:
        nodes, is_paused = {pod.node for pod in self.gang.bound}, self.last_group_is_paused
        left = [
            each.instance.id
            for each in self.released()
            if each.instance.fills_a_place and (is_paused or each.purpose or each.name in nodes)
        ]
        # If all that wait came after its deadline, it may have been whole while we were not looking.
        attempt = self.record.attempt
        if attempt and all((pod.created or self._now) > self.deadline(attempt) for pod in self.gang.waiting):
            attempt = None
        self.note(released=tuple(sorted(left)), attempt=attempt)
