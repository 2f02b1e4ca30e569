"""A local search for the fleet that costs least once the scheduler has filled it, and a second round has been launched.

Each move changes a whole packing, so every fleet that is tried is within the limits and has a place for every item.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import isqrt
from random import Random
from typing import NamedTuple, TypeVar

from gpuscaler.binpack.first_fit import first_fit
from gpuscaler.binpack.fleet import Fleet
from gpuscaler.binpack.joining import Joined, Joining
from gpuscaler.binpack.task import Effort

T = TypeVar("T")

_MAX_ITEMS = 1000
"""With more, the effort would pay for too few moves to gain anything."""
_EFFORT, _EFFORT_PER_ITEM, _MOVES_PER_ITEM = 1_500_000, 12_000, 15
_MIN_ORDERS, _MAX_ORDERS, _JOINS = 12, 64, 4000
"""A fleet is judged on as many join orders as place about `_JOINS` items in all."""
_EMPTY_NODE_PERCENT = 50
"""What a node that takes no pod counts for, since it is paid for only until it is removed or another pod comes."""
_LATE_NODE_PERCENT = 110
"""What a node of the second round counts for, since its pod waits through another boot."""
_SECOND_ROUND_PERCENT = 3
"""What it adds to the fleet's cost that any pod at all waits for a second round."""


class _Outcome(NamedTuple):
    cost: int
    joined: Joined


def settled(fleet: Fleet) -> Fleet:
    """Return a fleet for the same items that is expected to settle at no more than this one."""
    task = fleet.task
    wanted = [(index, item.count) for index, item in enumerate(task.items) if task.homes[index] and item.count > 0]
    shapes, count = {(task.sizes[index], task.homes[index]) for index, _ in wanted}, sum(count for _, count in wanted)
    if not fleet.cost or any(fleet.left) or len(shapes) < 2 or count > _MAX_ITEMS:
        return fleet
    return _Search(fleet, count).best()


class _Search:
    def __init__(self, fleet: Fleet, items: int) -> None:
        task = fleet.task
        self._fleet, self._task, self._items, self._rng = fleet, task, items, Random(0)
        bought_for = sum(sum(node.contents.values()) for node in fleet.nodes if task.prices[node.bin])
        self._effort = Effort(min(_EFFORT, _EFFORT_PER_ITEM * bought_for))
        self._moves = _MOVES_PER_ITEM * bought_for
        self._joining = Joining(task, self._effort)
        self._for_sale = [b for b in task.by_price if task.prices[b]]
        self._paid = {b: min(items, task.bins[b].limit) for b in task.by_price if not task.prices[b]}
        self._late_bins = [self._late_bin(homes) for homes in task.homes]
        self._late_pods: dict[int, int] = defaultdict(int)
        for b, pods in zip(self._late_bins, self._joining.pods, strict=True):
            self._late_pods[b] |= pods
        self._delay = fleet.cost * _SECOND_ROUND_PERCENT // 100
        orders = max(_MIN_ORDERS, min(_MAX_ORDERS, _JOINS // items))
        self._outcomes = [self._outcome(self._nodes(fleet), order) for order in range(orders)]

    def best(self) -> Fleet:
        if not any(outcome.joined.left for outcome in self._outcomes):
            return self._fleet
        tried = set()
        for _ in range(self._moves):
            if self._effort.is_spent:
                break
            self._move(moved := self._fleet.copy())
            while self._chance(0.3):
                self._move(moved)
            if any(moved.left):
                continue
            if moved.room == self._fleet.room:
                # The same nodes, packed in another way, allow other moves.
                self._fleet = moved
            elif (key := tuple(moved.room)) not in tried:
                tried.add(key)
                if outcomes := self._if_better(self._nodes(moved)):
                    self._fleet, self._outcomes = moved, outcomes
        return self._fleet

    def _late_bin(self, homes: frozenset[int]) -> int:
        """Choose the bin that a second round would launch for an item. If the limits leave none, count the dearest."""
        suited = [b for b in self._for_sale if b in homes] or self._for_sale[-1:]
        return next((b for b in suited if self._fleet.available(b) > 0), suited[-1])

    def _nodes(self, fleet: Fleet) -> dict[int, int]:
        new = {b: count for b in self._for_sale if (count := self._task.bins[b].limit - fleet.room[b])}
        return self._paid | new

    def _outcome(self, nodes: dict[int, int], order: int) -> _Outcome:
        prices, joined = self._task.prices, self._joining.join(nodes, order)
        cost = sum(prices[b] * count for b, count in nodes.items())
        cost -= sum(prices[b] for b in joined.empty) * (100 - _EMPTY_NODE_PERCENT) // 100
        if joined.left:
            late = sum(prices[b] * (pods & joined.left).bit_count() for b, pods in self._late_pods.items())
            cost += late * _LATE_NODE_PERCENT // 100 + self._delay
        return _Outcome(cost, joined)

    def _if_better(self, nodes: dict[int, int]) -> list[_Outcome] | None:
        """Return a fleet's outcomes if they cost less than the best so far. Give up early on one that is behind."""
        outcomes, excess, squares = [], 0, 0
        for order, best in enumerate(self._outcomes):
            outcomes.append(outcome := self._outcome(nodes, order))
            excess += outcome.cost - best.cost
            squares += (outcome.cost - best.cost) ** 2
            if order >= 2 and excess > isqrt(squares) * (len(self._outcomes) - order - 1) // len(self._outcomes):
                return None
        return outcomes if excess < 0 else None

    def _move(self, fleet: Fleet) -> None:
        """Take a few new nodes away, and put their items on other nodes, on new nodes of one bin, or on the cheapest.

        Half of the moves take away what stayed empty in some join order, and half add what a pod then lacked.
        """
        task, joined = self._task, self._pick(self._outcomes).joined
        new = [node for node in fleet.nodes if task.prices[node.bin]]
        if not new:
            return
        lacking = [self._late_bins[item] for item in self._joining.items_of(joined.left)]
        bins = [node.bin for node in new]
        empty = [b for b in joined.empty if b in bins]
        old = self._pick(empty if empty and self._chance(0.5) else bins)
        b = self._pick(lacking if lacking and self._chance(0.5) else self._for_sale)
        alike = [node for node in new if node.bin == old]
        most = 1 + int(self._rng.random() ** 2 * (1 + len(alike) * 0.25))
        gone = [self._pick(alike) for _ in range(most)] + [self._pick(new)] * self._chance(0.3)
        for node in dict.fromkeys(gone):
            fleet.close(node)
        if self._chance(0.5):
            first_fit(fleet, provision=False)
        _fill_new(fleet, b, 1 if self._chance(0.2) else self._items)
        first_fit(fleet)
        self._effort.left -= 300 + 8 * len(fleet.nodes)

    def _chance(self, probability: float) -> bool:
        return self._rng.random() < probability

    def _pick(self, options: Sequence[T]) -> T:
        """Pick at random. Only `random()` is promised to give the same numbers in every version of Python."""
        return options[int(self._rng.random() * len(options))]


def _fill_new(fleet: Fleet, b: int, most: int) -> None:
    """Put the waiting items that a bin accepts on up to `most` new nodes of it."""
    task = fleet.task
    items = sorted((item for item in fleet.waiting() if b in task.homes[item]), key=lambda item: -task.sizes[item])
    for _ in range(min(most, fleet.available(b))):
        if not any(fleet.left[item] for item in items):
            return
        node = fleet.open(b)
        for item in items:
            fleet.put(node, item, task.holds(node.free, item, fleet.left[item]))
