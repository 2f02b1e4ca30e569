"""Passes that take about linear time. They give the searches a start, finish what they leave, and tidy up."""

from collections.abc import Iterable
from math import fsum

from gpuscaler.binpack.fleet import Fleet, OpenBin
from gpuscaler.binpack.task import PackingTask

_TRIES = 1_000_000
"""How often one pass may try an item on a node. With very many of both, it looks only at the newest nodes."""


def first_fit(fleet: Fleet, *, provision: bool = True) -> None:
    """Place the waiting items, by priority and largest first: on a node of the fleet, or else on a new one."""
    task, waiting = fleet.task, fleet.waiting()
    if not waiting:
        return
    guard, reach = task.guard, max(16, _TRIES // len(waiting))
    smallest = task.encode(map(min, zip(*(task.items[item].size for item in waiting), strict=True)))
    roomy = [node for node in fleet.nodes if (node.free - smallest) & guard == guard]
    offered = [b for b in task.by_price if fleet.available(b) > 0 and (provision or not task.prices[b])]
    for item in _largest_first(task, waiting):
        size, homes = task.sizes[item], task.homes[item]
        for node in [node for node in roomy[-reach:] if (node.free - size) & guard == guard and node.bin in homes]:
            fleet.put(node, item, task.holds(node.free, item, fleet.left[item]))
            if (node.free - smallest) & guard != guard:
                roomy.remove(node)
            if not fleet.left[item]:
                break
        while fleet.left[item] and (pattern := _best_buy(fleet, item, offered)):
            b, count = pattern
            times = min(fleet.available(b), fleet.left[item] // count)
            opened = [fleet.open(b, ((item, count),)) for _ in range(times)]
            roomy += [node for node in opened if (node.free - smallest) & guard == guard]
            if task.limits or not fleet.room[b]:
                offered = [b for b in offered if fleet.available(b) > 0]


def tidy(fleet: Fleet) -> None:
    """Move what fits from new nodes to nodes that are already paid for, and give each load the cheapest bin that holds
    it.
    """
    task = fleet.task
    if any(not task.prices[b] for b in task.by_price):
        _use_paid_room(fleet)
    offered = [b for b in task.by_price if task.prices[b] or fleet.room[b]]
    for node in [node for node in fleet.nodes if task.prices[node.bin]]:
        bulk = task.capacities[node.bin] - node.free
        for b in offered:
            if task.prices[b] >= task.prices[node.bin]:
                break
            fits = (task.capacities[b] - bulk) & task.guard == task.guard
            if fits and fleet.room[b] and all(b in task.homes[item] for item in node.contents):
                fleet.close(node)
                allowed = fleet.available(b) > 0
                node = fleet.open(b if allowed else node.bin, node.load)
    first_fit(fleet)


def _use_paid_room(fleet: Fleet) -> None:
    """Take the items off the new nodes, fit them to the paid nodes alone, and leave the rest in place."""
    task = fleet.task
    bought = sorted((node for node in fleet.nodes if task.prices[node.bin]), key=lambda node: len(node.contents))
    before, rest = list(fleet.left), fleet.left
    rest[:] = [0] * len(rest)
    for node in bought:
        for item, count in node.contents.items():
            rest[item] += count
    nodes, fleet.nodes = fleet.nodes, {node: None for node in fleet.nodes if not task.prices[node.bin]}
    first_fit(fleet, provision=False)
    fleet.nodes = nodes | fleet.nodes
    for node in reversed(bought):
        _keep_only(fleet, node, rest)
    fleet.left = before


def _keep_only(fleet: Fleet, node: OpenBin, unplaced: list[int]) -> None:
    for item, count in node.load:
        kept = min(count, unplaced[item])
        unplaced[item] -= count
        fleet.put(node, item, kept - count)
    if not node.contents:
        fleet.close(node)


def _best_buy(fleet: Fleet, item: int, offered: Iterable[int]) -> tuple[int, int] | None:
    """Return the bin with the lowest price for one of this item, and how many of the item it holds."""
    task, best, most = fleet.task, None, fleet.left[item]
    for b in offered:
        if b in task.homes[item]:
            count = task.holds(task.capacities[b], item, most)
            if best is None or task.prices[b] * best[1] < task.prices[best[0]] * count:
                best = b, count
            if count == most or not task.prices[b]:
                break
    return best


def _largest_first(task: PackingTask, items: list[int]) -> list[int]:
    scale = [1 / max(1, *parts) for parts in zip(*(bin_type.capacity for bin_type in task.bins), strict=True)]

    def rank(index: int) -> tuple[int, float]:
        item = task.items[index]
        return -item.priority, -fsum(map(float.__mul__, scale, item.size))

    return sorted(items, key=rank)
