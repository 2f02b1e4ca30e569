"""The packing problem as it was before the upcoming nodes were launched.

Fitting items into exactly the nodes that were bought for them is much harder than choosing those nodes was. But the
packer is deterministic, so posing the earlier problem again finds the earlier packing.
"""

from dataclasses import replace

from gpuscaler.binpack.fleet import Fleet
from gpuscaler.binpack.problem import Limit
from gpuscaler.binpack.task import PackingTask


def origins_of(task: PackingTask) -> dict[int, int]:
    """Map each paid bin to the cheapest identical bin for sale. Return nothing unless every paid bin has one."""
    origins, accepted = {}, set(task.homes)
    for paid in (b for b in task.by_price if not task.prices[b]):
        alike = [
            b
            for b in task.by_price
            if task.prices[b]
            and task.capacities[b] == task.capacities[paid]
            and all((b in homes) == (paid in homes) for homes in accepted)
        ]
        if not alike:
            return {}
        origins[paid] = alike[0]
    return origins


def unbought(task: PackingTask, origins: dict[int, int]) -> PackingTask:
    """Return the problem in which the paid bins are for sale again."""
    bins = list(task.bins)
    for paid, origin in origins.items():
        bins[origin] = replace(bins[origin], limit=bins[origin].limit + bins[paid].limit)
        bins[paid] = replace(bins[paid], limit=0)
    limits = []
    for limit in task.limits:
        amount = limit.amount
        for paid, origin in origins.items():
            amount += limit.weights[origin] * task.bins[paid].limit
        limits.append(Limit(amount, limit.weights))
    return PackingTask(task.items, bins, limits)


def on_paid_nodes(task: PackingTask, origins: dict[int, int], earlier: Fleet) -> Fleet:
    """Apply the earlier packing to the paid bins, and to new bins where those run out."""
    fleet = Fleet(task)
    for b, load in earlier.patterns():
        paid = (paid for paid, origin in origins.items() if origin == b and fleet.available(paid) > 0)
        fleet.add([(next(paid, b), load)])
    return fleet
