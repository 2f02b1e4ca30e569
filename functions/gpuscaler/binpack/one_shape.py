"""The commonest case, items that are all alike, needs only a count for each bin."""

from fractions import Fraction

from gpuscaler.binpack.problem import Fill
from gpuscaler.binpack.task import PackingTask

_MAX_FEWER = 32
"""How many fewer of a bin are tried than the most that would be of use."""


def one_shape(task: PackingTask) -> list[Fill] | None:
    """Return the cheapest fleet for one kind of item, or None if it would cross a limit on the bins together."""
    item, holds = task.items[0], {}
    for b in (b for b in task.by_price if b in task.homes[0]):
        holds[b] = min(have // need for have, need in zip(task.bins[b].capacity, item.size, strict=True) if need)
    holds = {b: min(holds[b], item.count) for b in holds if item.count > 0}
    holds = dict(sorted(holds.items(), key=lambda pair: (Fraction(task.prices[pair[0]], pair[1]), -pair[1])))
    left = min(item.count, sum(per_bin * task.bins[b].limit for b, per_bin in holds.items()))
    counts, fills = _cheapest(task, holds, left), []
    for k, amount in enumerate(task.amounts):
        if sum(task.weights[b][k] * times for b, times in counts) > amount:
            return None
    for b, times in counts:
        full = min(times, left // holds[b])
        left -= full * holds[b]
        if full:
            fills.append(Fill(b, ((0, holds[b]),), full))
        if full < times and left:
            fills.append(Fill(b, ((0, left),), 1))
            left = 0
    return fills


def _cheapest(task: PackingTask, holds: dict[int, int], wanted: int) -> tuple[tuple[int, int], ...]:
    """Go through the bins by their price per item, and keep the cheapest way to each number of items left."""
    ways: dict[int, tuple[int, tuple[tuple[int, int], ...]]] = {wanted: (0, ())}
    for b, per_bin in holds.items():
        price = task.prices[b]
        for left, (cost, counts) in sorted(ways.items()):
            if 0 in ways and cost * per_bin + left * price >= ways[0][0] * per_bin:
                continue
            most = min(task.bins[b].limit, -(-left // per_bin))
            if not price:
                del ways[left]
            for times in range(most, max(0, most - (_MAX_FEWER if price else 1)), -1):
                after = max(0, left - times * per_bin)
                if after not in ways or cost + times * price < ways[after][0]:
                    ways[after] = cost + times * price, (*counts, (b, times))
    return ways[0][1]
