"""The nodes that moved pods may go to, and what each would cost."""

from collections.abc import Sequence, Set
from datetime import timedelta

from gpuscaler.decide.disruption.consolidation.sources import Source
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.view.cluster import GroupView
from gpuscaler.model.gpu_labels import GPU_SHARING, NOT_SHARED
from gpuscaler.model.resources import NVIDIA_GPU
from gpuscaler.model.well_known import MARKET_LABELS
from gpuscaler.schedule.filters import NodeInfo

_MIN_LIFE = timedelta(days=1)
"""The least that must be left of a Capacity Block, at whose end a moved pod is evicted again."""


class Destinations:
    def __init__(self, room: Placement, taken: Set[str]) -> None:
        """`taken` are the nodes that a pending pod, a gang, headroom or a rollout has a claim on."""
        self._room, view = room, room.view
        self._views = {node.name: node for node in view.nodes}
        self._groups = {group.name: group for group in view.groups}
        self._assigned = {assignment.node.name for assignment in room.assignments}
        ready = [node for node in room.ready if not self.is_leaving(node)]
        self.in_use = [node for node in ready if not self.is_empty(node)]
        """The ready nodes that stay whatever moves, so that their free room costs nothing."""
        names = {node.name for node in ready}
        self.spare = [
            node
            for node in (*ready, *(node for node in room.upcoming if node.name not in names))
            if self.is_empty(node) and node.name not in taken and self.price(node) is not None
        ]
        """The empty nodes, ready or on their way, that would otherwise be removed."""

    def is_leaving(self, node: NodeInfo) -> bool:
        return node.name in self._views and self._views[node.name].purpose is not None

    def is_empty(self, node: NodeInfo) -> bool:
        has_work = node.name in self._views and bool(self._views[node.name].work)
        return node.group is not None and not has_work and node.name not in self._assigned

    def is_steered(self, node: NodeInfo) -> bool:
        """Tell whether the node gets the sparse taint, once it has a neighbour with room."""
        group = self._groups.get(node.group or "")
        return bool(group and group.can_resize and group.settings.steer_pods and group.price and self.is_empty(node))

    def price(self, node: NodeInfo) -> float | None:
        """Return what it costs to keep an empty node. One that its group's minimum keeps is paid for anyway."""
        asg = self._groups[str(node.group)].asg
        if node.name in self._views and max(asg.size, asg.placed) <= asg.minimum:
            return 0
        return self._views[node.name].price if node.name in self._views else self._groups[str(node.group)].price

    def suits(self, node: NodeInfo, sources: Sequence[Source]) -> bool:
        """Tell whether the node lasts, and is as good as those that the pods leave in its market and its sharing."""
        if self._ends_soon(node) or self._has_unseen_user(node):
            return False
        if self._may_be_spot(node) and any(source.avoids_spot for source in sources):
            return False
        return _has_whole_gpus(node) or not any(source.avoids_sharing for source in sources)

    def may_launch(self, group: GroupView, sources: Sequence[Source]) -> bool:
        is_sound = group.node_template and group.price is not None and not group.breaker.half_open
        return bool(is_sound) and not group.spot_at_risk and self.suits(group.template_node, sources)

    def _has_unseen_user(self, node: NodeInfo) -> bool:
        """Tell whether a pod may be using a device that the scheduler takes for free."""
        work = self._views[node.name].work if node.name in self._views else ()
        return any(pod.sees_devices and not pod.wants_device(self._room.view.declared) for pod in work)

    def _ends_soon(self, node: NodeInfo) -> bool:
        snapshot, group = self._room.view.snapshot, self._groups.get(node.group or "")
        known = self._views[node.name].instance if node.name in self._views else group.asg if group else None
        reservation = snapshot.account.reservations.get(known.reservation) if known else None
        return bool(reservation and reservation.reclaimed and reservation.reclaimed - snapshot.now < _MIN_LIFE)

    def _may_be_spot(self, node: NodeInfo) -> bool:
        if node.name in self._views and (is_spot := self._views[node.name].instance.spot) is not None:
            return is_spot
        if group := self._groups.get(node.group or ""):
            return group.asg.spot or group.asg.mixes_markets
        return any(labels.get(key, "").lower() == "spot" for labels in node.variants for key in MARKET_LABELS)


def _has_whole_gpus(node: NodeInfo) -> bool:
    """Go by our label, or on a node that is not ours, by GPU Feature Discovery's."""
    if node.group is None:
        return all(labels.get(f"{NVIDIA_GPU}.replicas") == "1" for labels in node.variants)
    return any(labels.get(GPU_SHARING) == NOT_SHARED for labels in node.variants)
