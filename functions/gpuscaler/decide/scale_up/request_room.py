"""Keep room for one capacity request: first what costs nothing more, and then the cheapest nodes, empty or new."""

from collections import defaultdict
from collections.abc import Iterable, Sequence, Set

from gpuscaler.binpack.pack import pack
from gpuscaler.binpack.problem import Bin, Item, Limit
from gpuscaler.decide.placement.group_filters import why_group_cannot_run
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.placement.pod_classes import PodClass
from gpuscaler.decide.scale_up.headroom import why_no_node
from gpuscaler.decide.scale_up.offers import offers, rank_price
from gpuscaler.decide.scale_up.request_usage import Usage
from gpuscaler.decide.view.cluster import GroupView
from gpuscaler.model.constraints import Toleration
from gpuscaler.model.pod import Pod, PodRequirements
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import is_accelerator
from gpuscaler.model.why import Why
from gpuscaler.schedule.filters import NodeInfo

_ALREADY_THERE = 0.99
"""An empty node counts for a little less than a new one of its price."""


class RequestRoom:
    def __init__(self, usage: Usage, placement: Placement) -> None:
        self.usage, self._placement = usage, placement
        self._name, self._size = usage.request.name, usage.request.size
        self._requirements = PodRequirements(self._size, self._size, tolerations=(Toleration(operator="Exists"),))
        self._groups, self._unsuited = self._suited_groups()
        self.short = usage.left
        """How many pods have no room."""
        self.kept: dict[NodeInfo, int] = {}
        """By node, how many pods it keeps room for."""

    def keep(self, wanted: Set[str], surplus: Set[str]) -> None:
        """Take the room. `wanted` names the nodes that pods are meant for, and `surplus` those that are given up."""
        placement = self._placement
        needed = {node.name for node in placement.view.nodes if node.work} | wanted | placement.reserved.keys()
        nodes = [
            node
            for node in (*placement.ready, *placement.upcoming)
            if node.group in self._groups and node.name not in surplus and self._holds(node)
        ]
        # It stays in a group that it once fell back on, or it would lose its nodes whenever a cheaper one is retried.
        settled = [node for node in nodes if node.name in needed or node.group in self.usage.progress.groups]
        self._take(
            sorted(settled, key=lambda node: (not placement.is_ready(node), node.name not in needed, self._price(node)))
        )
        if self.short:
            self._take_cheapest([node for node in nodes if self._holds(node)])
        for group in self._groups.values() if self.short else ():
            why = why_no_node(group, self._requirements, placement)
            if why and why.reason is Reason.PREDICTION_WRONG and why.subject:
                self._reserve(why.subject)  # Without that node, the same launch would be made again.

    def refusals(self) -> dict[str, Why]:
        """Say, by group, why it gives no more room. Each message continues "the group ..."."""
        whys = {name: why_no_node(group, self._requirements, self._placement) for name, group in self._groups.items()}
        return {name: why for name, why in whys.items() if why} | self._unsuited

    def _suited_groups(self) -> tuple[dict[str, GroupView], dict[str, Why]]:
        """Return the groups to use, and why not the others. Those that pods must opt in to are a last resort."""
        request, pod_class = self.usage.request, PodClass(self._requirements, 0, None)
        pod_class.pods.append(Pod("", self._name, self._requirements))
        plain, special, unsuited = {}, {}, {}
        for group in (group for group in self._placement.view.groups if request.may_use(group.name)):
            why = why_group_cannot_run(pod_class, group, self._placement)
            if not group.can_resize:
                why = why or why_no_node(group, self._requirements, self._placement)
            if why and not (why.reason is Reason.FRACTIONAL_GPU and request.groups):
                unsuited[group.name] = why
            elif why or _is_dedicated(group):
                special[group.name] = group
            else:
                plain[group.name] = group
        for name in special if plain else ():
            unsuited[name] = Why(
                Reason.CAPACITY_REQUEST, "is only for pods that opt in to it; ask for it alone by name"
            )
        return plain or special, unsuited

    def _take_cheapest(self, empty: Sequence[NodeInfo]) -> None:
        placement, alike = self._placement, defaultdict(list)
        for node in {node.name: node for node in reversed(empty)}.values():
            alike[str(node.group), self._holds(node)].append(node)
        new = [
            offer
            for offer in offers(placement)
            if offer.group.name in self._groups and not why_no_node(offer.group, self._requirements, placement)
        ]
        bins = [
            Bin((room,), rank_price(placement, self._groups[name]) * _ALREADY_THERE, len(nodes))
            for (name, room), nodes in alike.items()
        ]
        bins += (Bin((offer.group.template_node.holds(self._size),), offer.price, offer.most) for offer in new)
        limits = [
            Limit(limit.left, (0,) * len(alike) + tuple(limit.cost(offer.group, 1, offer.is_reserved) for offer in new))
            for limit in placement.limits
        ]
        existing = list(alike.values())
        for fill in sorted(pack([Item((1,), self.short, frozenset(range(len(bins))))], bins, limits)) if bins else ():
            for _ in range(fill.times):
                if fill.bin < len(existing):
                    self._take([existing[fill.bin].pop()])
                elif self.short:
                    group, purpose = new[fill.bin - len(existing)].group, f"the capacity request {self._name}"
                    self._take([placement.add_new_node(group, purpose, Reason.CAPACITY_REQUEST)])

    def _take(self, nodes: Iterable[NodeInfo]) -> None:
        for node in nodes:
            if taken := min(self.short, self._holds(node)):
                self._placement.keep_free(self._requirements, taken, node)
                self._reserve(node.name)
                self.kept[node], self.short = taken, self.short - taken

    def _reserve(self, node: str) -> None:
        if node not in self._placement.reserved:
            self._placement.reserve(node, Why(Reason.CAPACITY_REQUEST, f"the capacity request {self._name}"))

    def _holds(self, node: NodeInfo) -> int:
        return self._placement.scheduler_state.holds(self._size, node)

    def _price(self, node: NodeInfo) -> float:
        """Return what the node costs for each of the pods that it could take."""
        return rank_price(self._placement, self._groups[str(node.group)]) / min(self.short, self._holds(node))


def _is_dedicated(group: GroupView) -> bool:
    """Tell whether the group's nodes have a taint that keeps off more than the pods which want no accelerator."""
    taints = group.template_node.taints
    return any(taint.effect != "PreferNoSchedule" and not is_accelerator(taint.key) for taint in taints)
