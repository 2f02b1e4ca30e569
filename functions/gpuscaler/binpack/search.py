"""From the fractional fleet to a whole one: round it a few nodes at a time, then repack its most wasteful nodes."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b
from math import fsum

from gpuscaler.binpack.exact import exactly
from gpuscaler.binpack.first_fit import first_fit, tidy
from gpuscaler.binpack.fleet import Fleet, OpenBin
from gpuscaler.binpack.relaxation import Relaxed, relax
from gpuscaler.binpack.task import Effort

_FIRST_ROUNDS, _LATER_ROUNDS = 60, 4
_CLOSE_ENOUGH = 1.004
_FEW_ITEMS = 6
_REPAIRS = 60


def search(start: Fleet, effort: Effort) -> Fleet:
    """Return the best fleet found for the items that `start` leaves."""
    simple = start.rest()
    first_fit(simple)
    tidy(simple)
    half = Effort(effort.left // 2)
    effort.left -= half.left
    relaxed = relax(start, dict.fromkeys(simple.patterns()), _FIRST_ROUNDS, half)
    effort.left += half.left
    best = min(simple, _dive(start.rest(), relaxed, effort), key=Fleet.score)
    bound = fsum(start.task.prices[b] * times for (b, _), times in relaxed.used)
    served = fsum(count * times for (_, load), times in relaxed.used for _, count in load)
    for attempt in range(min(_REPAIRS, 3 * len(best.nodes))):
        serves_enough = sum(start.left) - sum(best.left) > served - 0.99
        if effort.is_spent or (serves_enough and best.cost <= bound * _CLOSE_ENOUGH):
            break
        _repack(best, _wasteful(best, relaxed.worth, attempt), relaxed, effort)
    return best


def _dive(fleet: Fleet, relaxed: Relaxed, effort: Effort) -> Fleet:
    """Round the fractional fleet a few nodes at a time, and solve again for the rest after each step."""
    while relaxed.used:
        whole = [pattern for pattern, times in relaxed.used for _ in range(int(times + 0.05))]
        fleet.add(whole or [relaxed.used[0][0]])
        if effort.is_spent:
            fleet.add(pattern for pattern, times in relaxed.used if times % 1 > 0.5)
            break
        if sum(fleet.left) <= _FEW_ITEMS and (rest := exactly(fleet, effort)) is not None:
            fleet.add(rest)
            break
        relaxed = relax(fleet, [pattern for pattern, _ in relaxed.used], _LATER_ROUNDS, effort)
    first_fit(fleet)
    tidy(fleet)
    effort.left -= 30 * len(fleet.nodes)
    return fleet


def _repack(fleet: Fleet, nodes: Sequence[OpenBin], relaxed: Relaxed, effort: Effort) -> None:
    """Pack the items of some nodes again, and keep the result unless it is worse."""
    before = fleet.rest()
    for node in nodes:
        fleet.close(node)
        before.cost += fleet.task.prices[node.bin]
    old = [(node.bin, node.load) for node in nodes]
    again = _dive(fleet.rest(), relax(fleet, old + relaxed.known, 2 * _LATER_ROUNDS, effort), effort)
    fleet.add(again.patterns() if again.score() <= before.score() else old)
    effort.left -= 30 * len(fleet.nodes)


def _wasteful(fleet: Fleet, worth: Mapping[int, float], attempt: int) -> list[OpenBin]:
    """Pick a few nodes that cost more than their items are worth, and a few others to trade with."""

    def waste(node: OpenBin) -> float:
        held = fsum(worth[item] * count for item, count in node.contents.items())
        return fleet.task.bins[node.bin].price - held

    nodes = list(fleet.nodes)
    nodes = [nodes[index] for index in _shuffled(len(nodes), attempt)]
    worst = sorted(nodes[: max(1, len(nodes) * 3 // 4)], key=waste, reverse=True)[: 2 + attempt % 3]
    return list(dict.fromkeys(worst + nodes[-(1 + attempt % 5) :]))


def _shuffled(count: int, seed: int) -> list[int]:
    """Return the numbers below `count`, in an order that depends on nothing but the seed."""
    return sorted(range(count), key=lambda index: blake2b(b"%d %d" % (seed, index), digest_size=8).digest())
