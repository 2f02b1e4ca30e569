"""Classes of items, for when the linear program cannot take them all. A class is as large as its largest item."""

from collections import defaultdict
from heapq import heapify, heappop, heappush
from itertools import count

from gpuscaler.binpack.fleet import Fleet
from gpuscaler.binpack.problem import Bin, Item
from gpuscaler.binpack.task import PackingTask


def classes_of(fleet: Fleet, most: int) -> list[list[int]] | None:
    """Split the waiting items into at most `most` classes. Return None if too many differ other than in size."""
    task = fleet.task
    offered = frozenset(b for b in task.by_price if fleet.available(b) > 0)
    alike = defaultdict(list)
    for item in fleet.waiting():
        alike[task.homes[item] & offered, task.items[item].priority].append(item)
    if len(alike) > most:
        return None
    sizes = list(zip(*(item.size for item in task.items), strict=True))
    scale = [max(1, sum(task.bins[b].capacity[d] for b in offered)) for d in range(len(sizes))]
    serial = count()

    def entry(members: list[int]) -> tuple[float, int, int, list[int]]:
        """Build a class's heap entry, keyed by the most room that rounding up would waste in any dimension."""
        counts, wastes = [fleet.left[item] for item in members], []
        for d, column in enumerate(sizes):
            parts = [column[item] for item in members]
            wastes.append(((max(parts) * sum(counts) - sum(map(int.__mul__, parts, counts))) / scale[d], d))
        waste, d = max(wastes)
        return -waste, next(serial), d, members

    heap = [entry(members) for members in alike.values()]
    heapify(heap)
    while heap and len(heap) < most and heap[0][0]:
        _, _, d, members = heappop(heap)
        parts = [sizes[d][item] for item in members]
        middle = (min(parts) + max(parts)) // 2
        heappush(heap, entry([item for item in members if sizes[d][item] <= middle]))
        heappush(heap, entry([item for item in members if sizes[d][item] > middle]))
    return sorted(members for *_, members in heap)


def coarsened(fleet: Fleet, classes: list[list[int]]) -> Fleet:
    """Return an empty fleet with an item for each class, and the room that `fleet` leaves."""
    task = fleet.task
    items = [
        Item(
            tuple(map(max, zip(*(task.items[item].size for item in members), strict=True))),
            sum(fleet.left[item] for item in members),
            task.homes[members[0]],
            task.items[members[0]].priority,
            tuple(sorted(place for item in members for place in task.items[item].queue)),
        )
        for members in classes
    ]
    bins = [Bin(bin_type.capacity, bin_type.price, fleet.available(b)) for b, bin_type in enumerate(task.bins)]
    coarse = Fleet(PackingTask(items, bins, task.limits))
    coarse.spare = list(fleet.spare)
    return coarse


def refine(fleet: Fleet, classes: list[list[int]], coarse: Fleet) -> None:
    """Add the nodes of the coarse fleet to `fleet`, with items in place of their classes."""
    items = fleet.task.items
    members = [
        iter(
            [item for item in sorted(indexes, key=lambda item: items[item].queue[:1]) for _ in range(fleet.left[item])]
        )
        for indexes in classes
    ]
    for b, load in coarse.patterns():
        fleet.open(b, tuple((next(members[index]), 1) for index, times in load for _ in range(times)))
