"""A model of kube-scheduler: nodes join in any order, and each takes the first pods of the queue that fit it.

A set of pods is one integer, whose highest bit is the head of the queue. Finding a node's next pod is then one `&`.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate
from operator import or_
from random import Random
from typing import NamedTuple

from gpuscaler.binpack.task import Effort, PackingTask


class Joined(NamedTuple):
    """The outcome of one join order."""

    left: int
    """The pods that no node took."""
    empty: list[int]
    """The bin of each new node that took no pod."""


class Joining:
    """The queue of a task's items, and numbered join orders that are the same for every fleet."""

    def __init__(self, task: PackingTask, effort: Effort) -> None:
        self._task, self._effort = task, effort
        queue = sorted(
            (-item.priority, item.queue[n] if item.queue else 0, index)
            for index, item in enumerate(task.items)
            if task.homes[index]
            for n in range(item.count)
        )
        self._items = [index for *_, index in reversed(queue)]
        self._sizes = [task.sizes[item] for item in self._items]
        self._bits = [1 << place for place in range(len(queue))]
        self.pods = [0] * len(task.items)
        """For each item, its pods."""
        for item, bit in zip(self._items, self._bits, strict=True):
            self.pods[item] |= bit
        self._accepted = {
            b: sum(pods for pods, homes in zip(self.pods, task.homes, strict=True) if b in homes) for b in task.by_price
        }
        self._dimensions = [self._by_size(field) for field in task.fields]
        self._fitting: dict[int, int] = {}
        self._times: dict[tuple[int, int], list[tuple[float, int]]] = {}

    def items_of(self, pods: int) -> Iterator[int]:
        while pods:
            place = pods.bit_length() - 1
            pods ^= self._bits[place]
            yield self._items[place]

    def join(self, nodes: Mapping[int, int], order: int) -> Joined:
        """Join so many nodes of each bin. Those that are paid for were launched earlier, and so join first."""
        arrivals = self._in_order(nodes, order)
        task, sizes, bits, fitting, accepted = self._task, self._sizes, self._bits, self._fitting, self._accepted
        left, empty, capacities = (1 << len(bits)) - 1, [], task.capacities
        for _, b in arrivals:
            free, able = capacities[b], left & accepted[b]
            if not able and task.prices[b]:
                empty.append(b)
            while able:
                place = able.bit_length() - 1
                left ^= bits[place]
                free -= sizes[place]
                if (fit := fitting.get(free)) is None:
                    fit = self._fit(free)
                able = fit and able & left & fit
        self._effort.left -= 20 + len(bits) + len(arrivals)
        return Joined(left, empty)

    def loads(self, nodes: Mapping[int, int], order: int) -> Iterator[tuple[int, list[int]]]:
        """Yield the bin and the items of each node that takes any, as `join` fills them."""
        left = (1 << len(self._bits)) - 1
        for _, b in self._in_order(nodes, order):
            free, able, items = self._task.capacities[b], left & self._accepted[b], []
            while able:
                place = able.bit_length() - 1
                items.append(self._items[place])
                left, free = left ^ self._bits[place], free - self._sizes[place]
                able &= left & self._fit(free)
            if items:
                yield b, items

    def _in_order(self, nodes: Mapping[int, int], order: int) -> list[tuple[float, int]]:
        return sorted([arrival for b, count in nodes.items() for arrival in self._arrivals(order, b, count)])

    def _arrivals(self, order: int, b: int, count: int) -> list[tuple[float, int]]:
        """Return when the first nodes of a bin join. A node keeps its time in every fleet, so fleets compare fairly."""
        if len(self._times.get((order, b), ())) < count:
            rng = Random(order * len(self._bits) * 1009 + self._task.by_price.index(b))
            self._times[order, b] = [(rng.random() + bool(self._task.prices[b]), b) for _ in range(2 * count + 4)]
            self._effort.left -= 40 + count
        return self._times[order, b][:count]

    def _by_size(self, field: int) -> tuple[int, list[int], list[int]]:
        """Return a dimension's field, its sizes in order, and the pods that ask for less than each and than any."""
        pods: dict[int, int] = defaultdict(int)
        for size, bit in zip(self._sizes, self._bits, strict=True):
            pods[size & field] |= bit
        sizes = sorted(pods)
        return field, sizes, list(accumulate((pods[size] for size in sizes), or_, initial=0))

    def _fit(self, free: int) -> int:
        """Find and remember the pods that fit into the free room."""
        fit = -1
        for field, sizes, smaller in self._dimensions:
            fit &= smaller[bisect_right(sizes, free & field)]
        self._fitting[free] = fit
        self._effort.left -= 6
        return fit
