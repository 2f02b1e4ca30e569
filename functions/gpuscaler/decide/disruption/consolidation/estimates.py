"""Ranks sets of nodes by what repacking their pods would gain. It knows sizes and selectors, and no pod affinity."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from gpuscaler.binpack.pack import pack
from gpuscaler.binpack.problem import Bin, Fill, Item
from gpuscaler.decide.disruption.consolidation.destinations import Destinations
from gpuscaler.decide.disruption.consolidation.sources import Source
from gpuscaler.decide.disruption.consolidation.worth import MIN_SAVING, Worth
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.model.pod import PodRequirements
from gpuscaler.model.resources import Resources
from gpuscaler.schedule.filters import NodeInfo, pods_that_fit, why_constraints_fail

MAX_PODS = 8
"""The most pods of a move that empties several nodes."""
_MAX_ALONE, _MAX_TOGETHER, _MAX_PAIRED = 40, 16, 8
"""How many of the most wasteful nodes are tried alone, in runs, and in every pair."""
_SPARE_DISCOUNT = 0.999
"""A node that is there already is chosen before a new one of the same price."""


class Estimate(NamedTuple):
    gain: float
    sources: tuple[Source, ...]
    spare: frozenset[str]
    """The empty nodes that it uses."""


class _Offer(NamedTuple):
    node: NodeInfo
    price: float
    most: int
    is_spare: bool


class Estimates:
    def __init__(self, room: Placement, destinations: Destinations, worth: Worth, may_launch: bool) -> None:
        self._state, self._destinations, self._worth = room.scheduler_state, destinations, worth
        self._offers = [
            _Offer(node, (destinations.price(node) or 0) * _SPARE_DISCOUNT, 1, True) for node in destinations.spare
        ]
        for group in room.view.groups if may_launch else ():
            if destinations.may_launch(group, ()) and not room.why_no_more(group):
                most = min(room.launchable(group), MAX_PODS * 4)
                reserved = min(most, room.reserved_places(group))
                for price, count in ((group.reserved_price, reserved), (group.price, most - reserved)):
                    self._offers += [_Offer(group.template_node, price or 0, count, False)] * bool(count)
        self._nodes: dict[PodRequirements, tuple[list[NodeInfo], dict[int, float]]] = {}

    def best_first(self, sources: Sequence[Source]) -> list[Estimate]:
        """Return the sets that are estimated to gain."""
        least = {source: self._least_price(source) for source in sources}
        wasteful = [source for source in sources if least[source] <= source.price * (1 - MIN_SAVING)]
        wasteful.sort(key=lambda source: (-self._worth.gain([source], least[source]), source.name))
        hopeful = (
            together
            for together in dict.fromkeys(_sets(wasteful))
            if self._worth.gain(together, sum(least[source] for source in together)) > 0
        )
        found = (estimate for estimate in map(self._estimate, hopeful) if estimate and estimate.gain > 0)
        return sorted(found, key=lambda estimate: -estimate.gain)

    def _least_price(self, source: Source) -> float:
        """Return a price below which no fleet holds the node's pods: free room, or their share of the best node."""
        price = 0.0
        for pod in source.movers:
            in_use, shares = self._options(pod.requirements)
            if all(node.name == source.name for node in in_use[:2]):
                price += min(shares.values(), default=source.price)
        return price

    def _options(self, requirements: PodRequirements) -> tuple[list[NodeInfo], dict[int, float]]:
        """Return the nodes in use that have room for such a pod, and by offer, the price of the part that it takes."""
        if requirements not in self._nodes:
            requests = requirements.requests
            in_use = [
                node
                for node in self._destinations.in_use
                if self._state.holds(requests, node) and not why_constraints_fail(requirements, node)
            ]
            shares = {
                index: offer.price * max(value / offer.node.free[name] for name, value in requests.items())
                for index, offer in enumerate(self._offers)
                if offer.node.holds(requests) and not why_constraints_fail(requirements, offer.node)
            }
            self._nodes[requirements] = in_use, shares
        return self._nodes[requirements]

    def _estimate(self, sources: tuple[Source, ...]) -> Estimate | None:
        left, receivers = self._on_nodes_in_use(sources)
        names = sorted({name for requirements in left for name in requirements.requests})
        suited = {index for index, offer in enumerate(self._offers) if self._destinations.suits(offer.node, sources)}
        items = [
            Item(_vector(each.requests, names), count, frozenset(suited.intersection(self._options(each)[1])))
            for each, count in left.items()
        ]
        bins = tuple(Bin(_vector(offer.node.free, names), offer.price, offer.most) for offer in self._offers)
        fills = _packed(tuple(sorted(items, key=lambda item: (item.size, item.count))), bins)
        if sum(fill.times * count for fill in fills for _, count in fill.contents) < left.total():
            return None
        used = [(self._offers[fill.bin], fill.times) for fill in fills]
        price = sum(offer.price * times for offer, times in used)
        spare = frozenset(offer.node.name for offer, _ in used if offer.is_spare)
        return Estimate(self._worth.gain(sources, price, receivers), sources, spare)

    def _on_nodes_in_use(self, sources: Sequence[Source]) -> tuple[Counter[PodRequirements], list[str]]:
        """Put the dearest pods first where there is room. Return those that are left, and the nodes that took any."""
        going, left = {source.name for source in sources}, Counter[PodRequirements]()
        free: dict[str, Resources] = {}
        wanted = (pod.requirements for source in sources for pod in source.movers)
        for requirements in sorted(wanted, key=lambda each: -min(self._options(each)[1].values(), default=1e9)):
            for node in self._options(requirements)[0]:
                room = free.get(node.name) or self._state.free(node)
                if (
                    node.name not in going
                    and pods_that_fit(requirements.requests, room)
                    and self._destinations.suits(node, sources)
                ):
                    free[node.name] = {name: value - requirements.requests.get(name, 0) for name, value in room.items()}
                    break
            else:
                left[requirements] += 1
        return left, list(free)


def _sets(wasteful: Sequence[Source]) -> Iterator[tuple[Source, ...]]:
    yield from ((source,) for source in wasteful[:_MAX_ALONE])
    first = wasteful[:_MAX_TOGETHER]
    runs = (tuple(first[start:end]) for start, end in combinations(range(len(first) + 1), 2))
    for together in (*combinations(wasteful[:_MAX_PAIRED], 2), *runs):
        if sum(len(source.movers) for source in together) <= MAX_PODS:
            yield together


def _vector(resources: Resources, names: Sequence[str]) -> tuple[int, ...]:
    return tuple(max(0, resources.get(name, 0)) for name in names)


@lru_cache(maxsize=4096)
def _packed(items: tuple[Item, ...], bins: tuple[Bin, ...]) -> list[Fill]:
    """Pack the items. Nodes that have stayed as they are bring the same question at every search."""
    return pack(items, bins)
