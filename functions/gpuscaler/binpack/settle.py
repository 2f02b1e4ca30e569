"""A local search for the fleet that costs least once the scheduler has filled it, and a second round has been launched.

The search changes only how many nodes of each bin are launched. A large burst may get fewer than would hold it: which
pods the scheduler leaves is known only once the nodes have joined, and a node bought for a guess often stays empty.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import isqrt
from random import Random
from typing import NamedTuple, TypeVar

from gpuscaler.binpack.fleet import Fleet
from gpuscaler.binpack.joining import Joined, Joining
from gpuscaler.binpack.task import Effort

T = TypeVar("T")

_MIN_ITEMS_TO_DEFER, _MIN_SHAPES_TO_DEFER = 16, 3
"""A smaller burst always gets a place for every item. It has little to save, and each pod is a large part of it."""
_MAX_ITEMS = 1000
"""With more, the effort would pay for too few moves to gain anything."""
_EFFORT, _EFFORT_PER_ITEM, _MOVES_PER_ITEM = 1_500_000, 60_000, 50
_MIN_ORDERS, _MAX_ORDERS, _JOINS = 12, 32, 2400
"""A fleet is judged on as many join orders as place about `_JOINS` items in all."""
_EMPTY_NODE_PERCENT = 90
"""What a node that takes no pod counts for, since it is paid for only until it is removed or another pod comes."""
_LATE_NODE_PERCENT = 105
"""What a node of the second round counts for, since its pod waits through another boot."""
_SECOND_ROUND_PERCENT = 1
"""What it adds to the fleet's cost that any pod at all waits for a second round."""


class _Outcome(NamedTuple):
    cost: int
    joined: Joined


def settled(fleet: Fleet, may_defer: bool) -> Fleet:
    """Return a fleet for the same items that is expected to settle at no more than this one.

    If it `may_defer`, the fleet can leave items to a second round, provided that the limits have room for one.
    """
    task = fleet.task
    wanted = [(index, item.count) for index, item in enumerate(task.items) if task.homes[index] and item.count > 0]
    shapes, count = {(task.sizes[index], task.homes[index]) for index, _ in wanted}, sum(count for _, count in wanted)
    if not fleet.cost or any(fleet.left) or len(shapes) < 2 or count > _MAX_ITEMS:
        return fleet
    is_large = count >= _MIN_ITEMS_TO_DEFER and len(shapes) >= _MIN_SHAPES_TO_DEFER and len(task.priorities) == 1
    return _Search(fleet, count, may_defer and is_large and _has_room_for_more(fleet)).best()


def _has_room_for_more(fleet: Fleet) -> bool:
    task = fleet.task
    for_sale = {b for b in task.by_price if task.prices[b] and fleet.available(b) > 0}
    is_far_from_limits = all(2 * spare >= amount for spare, amount in zip(fleet.spare, task.amounts, strict=True))
    return is_far_from_limits and all(homes & for_sale for homes in task.homes if homes)


class _Search:
    def __init__(self, fleet: Fleet, items: int, defers: bool) -> None:
        task, self._defers = fleet.task, defers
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
        self._new = Counter(node.bin for node in fleet.nodes if task.prices[node.bin])
        self._outcomes = [self._outcome(self._new, order) for order in range(orders)]

    def best(self) -> Fleet:
        if not any(outcome.joined.left for outcome in self._outcomes):
            return self._fleet
        first, tried = self._new, {frozenset(self._new.items())}
        for _ in range(self._moves):
            if self._effort.is_spent:
                break
            if (key := frozenset((moved := self._moved()).items())) not in tried:
                tried.add(key)
                if self._is_allowed(moved) and (outcomes := self._if_better(moved)):
                    self._new, self._outcomes = moved, outcomes
        return self._fleet if self._new is first else self._as_packed()

    def _as_packed(self) -> Fleet:
        """Return the nodes with their items, as the join order that suits them best leaves them."""

        def misfit(order: int) -> tuple[int, int]:
            left, empty = self._outcomes[order].joined
            return (len(empty), left.bit_count()) if self._defers else (left.bit_count(), len(empty))

        fleet = Fleet(self._task)
        order = min(range(len(self._outcomes)), key=misfit)
        for b, items in self._joining.loads(self._paid | self._new, order):
            fleet.open(b, tuple(Counter(items).items()))
        return fleet

    def _is_allowed(self, new: Counter[int]) -> bool:
        """Tell whether the nodes are within the limits. A deferred item may need the last node of a bin."""
        task = self._task
        return (
            bool(new)
            and all(count <= max(self._new[b], task.bins[b].limit - self._defers) for b, count in new.items())
            and all(
                sum(task.weights[b][index] * count for b, count in new.items()) <= amount
                for index, amount in enumerate(task.amounts)
            )
        )

    def _late_bin(self, homes: frozenset[int]) -> int:
        """Choose the bin that a second round would launch for an item. If the limits leave none, count the dearest."""
        suited = [b for b in self._for_sale if b in homes] or self._for_sale[-1:]
        return next((b for b in suited if self._fleet.available(b) > 0), suited[-1])

    def _outcome(self, nodes: Counter[int], order: int) -> _Outcome:
        prices, joined = self._task.prices, self._joining.join(self._paid | nodes, order)
        cost = sum(prices[b] * count for b, count in nodes.items())
        cost -= sum(prices[b] for b in joined.empty) * (100 - _EMPTY_NODE_PERCENT) // 100
        if joined.left:
            late = sum(prices[b] * (pods & joined.left).bit_count() for b, pods in self._late_pods.items())
            cost += late * _LATE_NODE_PERCENT // 100 + self._delay
        return _Outcome(cost, joined)

    def _if_better(self, nodes: Counter[int]) -> list[_Outcome] | None:
        """Return a fleet's outcomes if they cost less than the best so far. Give up early on one that is behind."""
        outcomes, excess, squares = [], 0, 0
        for order, best in enumerate(self._outcomes):
            outcomes.append(outcome := self._outcome(nodes, order))
            excess += outcome.cost - best.cost
            squares += (outcome.cost - best.cost) ** 2
            if order >= 2 and excess > isqrt(squares) * (len(self._outcomes) - order - 1) // len(self._outcomes):
                return None
        holds_all = not all(outcome.joined.left for outcome in outcomes)
        return outcomes if excess < 0 and (holds_all or self._defers) else None

    def _moved(self) -> Counter[int]:
        """Take up to two lots of nodes away, and add none, one lot, or the same money's worth of one bin.

        Half of the moves take away what stayed empty in some join order, and half add what a pod then lacked.
        """
        prices, joined, new = self._task.prices, self._pick(self._outcomes).joined, self._new.copy()
        lot, money = 1 + int(self._rng.random() ** 2 * new.total() / 25), 0
        for _ in range(self._pick((0, 1, 1, 1, 2, 2))):
            old = self._pick(joined.empty if joined.empty and self._chance(0.5) else sorted(self._new))
            fewer = min(lot, new[old]) if self._chance(0.85) else new[old]
            money, new[old] = money + prices[old] * fewer, new[old] - fewer
        lacking = [self._late_bins[item] for item in self._joining.items_of(joined.left)]
        b = self._pick(lacking if lacking and self._chance(0.5) else self._for_sale)
        new[b] += self._pick((0, lot, max(1, round(money / prices[b]))))
        self._effort.left -= 60 + len(lacking)
        return +new

    def _chance(self, probability: float) -> bool:
        return self._rng.random() < probability

    def _pick(self, options: Sequence[T]) -> T:
        """Pick at random. Only `random()` is promised to give the same numbers in every version of Python."""
        return options[int(self._rng.random() * len(options))]
