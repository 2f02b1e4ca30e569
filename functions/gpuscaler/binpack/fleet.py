"""A packing in progress. Every node goes through it, so no search can cross a limit or place an item twice."""

from collections import Counter
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass

from gpuscaler.binpack.problem import Fill
from gpuscaler.binpack.task import Load, PackingTask, Pattern, clipped

Score = tuple[tuple[int, ...], int]
"""The shortfall, then the cost. Less is better."""


@dataclass(eq=False, slots=True)
class OpenBin:
    """One node of a fleet: its bin, its items, and its free room as an encoded vector."""

    bin: int
    contents: dict[int, int]
    free: int

    @property
    def load(self) -> Load:
        return tuple(sorted(self.contents.items()))


class Fleet:
    """The nodes that are chosen so far, with the items and the limits that are left."""

    def __init__(self, task: PackingTask) -> None:
        self.task = task
        self.left = [max(0, item.count) if homes else 0 for item, homes in zip(task.items, task.homes, strict=True)]
        self.room = [bin_type.limit for bin_type in task.bins]
        self.spare = list(task.amounts)
        self.cost = 0
        self.nodes: dict[OpenBin, None] = {}
        """A set that keeps its order."""

    def rest(self) -> "Fleet":
        """Return a fleet with no nodes, and only the items and the room that this fleet leaves."""
        other = copy(self)
        other.left, other.room, other.spare = list(self.left), list(self.room), list(self.spare)
        other.cost, other.nodes = 0, {}
        return other

    def waiting(self) -> list[int]:
        return [item for item, count in enumerate(self.left) if count]

    def available(self, b: int) -> int:
        """Return how many more of a bin the limits allow."""
        most = self.room[b]
        for spare, weight in zip(self.spare, self.task.weights[b], strict=True):
            if weight > 0:
                most = min(most, spare // weight)
        return most

    def open(self, b: int, load: Load = ()) -> OpenBin:
        node = OpenBin(b, {}, self.task.capacities[b])
        self.nodes[node] = None
        self._charge(b, 1)
        for item, count in load:
            self.put(node, item, count)
        return node

    def close(self, node: OpenBin) -> None:
        del self.nodes[node]
        self._charge(node.bin, -1)
        for item, count in node.contents.items():
            self.left[item] += count

    def put(self, node: OpenBin, item: int, count: int) -> None:
        """Put some of an item on a node. A negative count takes them off."""
        self.left[item] -= count
        node.free -= self.task.sizes[item] * count
        node.contents[item] = node.contents.get(item, 0) + count
        if not node.contents[item]:
            del node.contents[item]

    def add(self, patterns: Iterable[Pattern]) -> None:
        """Open a node for each pattern that is still needed and allowed."""
        for b, load in patterns:
            if self.available(b) > 0 and (needed := clipped(load, self.left)):
                self.open(b, needed)

    def patterns(self) -> list[Pattern]:
        return [(node.bin, node.load) for node in self.nodes]

    def score(self) -> Score:
        return shortfall(self.task, self.left), self.cost

    def fills(self) -> list[Fill]:
        return [Fill(b, load, times) for (b, load), times in sorted(Counter(self.patterns()).items())]

    def _charge(self, b: int, count: int) -> None:
        self.room[b] -= count
        self.cost += self.task.prices[b] * count
        self.spare = [spare - weight * count for spare, weight in zip(self.spare, self.task.weights[b], strict=True)]


def shortfall(task: PackingTask, left: Sequence[int]) -> tuple[int, ...]:
    """Count the unserved items of each priority, highest first, and then measure how early they are in the queue."""
    missing, earliness = dict.fromkeys(task.priorities, 0), 0
    for item, count in zip(task.items, left, strict=True):
        if count:
            missing[item.priority] += count
            earliness -= sum(item.queue[-count:])
    return *missing.values(), earliness
