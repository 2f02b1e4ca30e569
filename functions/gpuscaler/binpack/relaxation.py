"""The cheapest fleet if nodes could be bought in fractions, by column generation.

The linear program has a column for each pattern known so far. Its duals say what each item is worth, and a knapsack
then looks in each bin for a load that is worth more than the bin costs.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import fsum

from gpuscaler.binpack.fleet import Fleet
from gpuscaler.binpack.knapsack import Knapsack
from gpuscaler.binpack.simplex import Column, Simplex
from gpuscaler.binpack.task import Effort, Pattern, clipped

_WORTH_ADDING = 1.002
_MAX_IDLE_ROUNDS = 3
"""Rounds without a new pattern before the search stops. The knapsacks try other weights in each."""


@dataclass(frozen=True, slots=True)
class Relaxed:
    used: list[tuple[Pattern, float]]
    """The patterns in use, with how many of each, most first."""
    worth: dict[int, float]
    """What one more of each item would cost."""
    known: list[Pattern]


def relax(fleet: Fleet, known: Iterable[Pattern], rounds: int, effort: Effort) -> Relaxed:
    """Solve the linear program for the items and the room that `fleet` leaves."""
    program = _Program(fleet)
    for b, load in known:
        if b in program.bins:
            program.offer((b, clipped(load, fleet.left)))
    knapsacks = {b: Knapsack(fleet.task, b, fleet.left) for b in program.bins}
    effort.left -= 30 * len(program.patterns) + 15 * len(knapsacks) * len(program.rewards)
    program.simplex.solve(effort)
    idle = 0
    for _ in range(rounds):
        if idle == _MAX_IDLE_ROUNDS or effort.is_spent:
            break
        worth, before = program.worth(), len(program.patterns)
        for b, knapsack in knapsacks.items():
            program.offer((b, knapsack.best(worth, program.charge(b) * _WORTH_ADDING + 1e-6, effort)))
        idle = idle + 1 if len(program.patterns) == before else 0
        program.simplex.solve(effort)
    patterns = list(program.patterns)
    used = sorted(((patterns[j], x) for j, x in program.simplex.solution()), key=lambda pair: -pair[1])
    return Relaxed(used, program.worth(), patterns)


class _Program:
    """The linear program. A served item earns a reward far above any price, so serving comes before saving money."""

    def __init__(self, fleet: Fleet) -> None:
        self._task = task = fleet.task
        waiting = fleet.waiting()
        wanted = frozenset[int]().union(*(task.homes[item] for item in waiting))
        self._rows = {item: row for row, item in enumerate(waiting)}
        bounds = [float(fleet.left[item]) for item in waiting]
        self.bins: dict[int, list[tuple[int, float]]] = {
            b: [] for b in task.by_price if b in wanted and fleet.available(b) > 0
        }
        """The entries of each bin in the rows of the limits."""
        for b, entries in self.bins.items():
            if fleet.room[b] < sum(fleet.left):
                entries.append((len(bounds), 1.0))
                bounds.append(fleet.room[b])
        for k, spare in enumerate(fleet.spare):
            if heaviest := max((task.weights[b][k] for b in self.bins), default=0):
                for b, entries in self.bins.items():
                    entries.append((len(bounds), task.weights[b][k] / heaviest))
                bounds.append(spare / heaviest)
        self.rewards = self._rewards(waiting)
        self.simplex = Simplex(bounds)
        self.patterns: dict[Pattern, None] = {}
        for item in waiting:
            for b in [b for b in self.bins if b in task.homes[item] and task.prices[b]][:2]:
                self.offer((b, ((item, task.holds(task.capacities[b], item, fleet.left[item])),)))

    def offer(self, pattern: Pattern) -> None:
        b, load = pattern
        if load and pattern not in self.patterns:
            self.patterns[pattern] = None
            cost = self._task.bins[b].price - fsum(self.rewards[item] * count for item, count in load)
            self.simplex.add(Column(cost, [(self._rows[item], float(count)) for item, count in load] + self.bins[b]))

    def worth(self) -> dict[int, float]:
        return {item: self.rewards[item] + self.simplex.duals[row] for item, row in self._rows.items()}

    def charge(self, b: int) -> float:
        """Return the price of a bin, plus that of its share of the limits that bind."""
        return self._task.bins[b].price - fsum(self.simplex.duals[row] * weight for row, weight in self.bins[b])

    def _rewards(self, waiting: list[int]) -> dict[int, float]:
        items = self._task.items
        base = 20 * max([1.0, *(self._task.bins[b].price for b in self.bins)])
        lowest = min((items[item].priority for item in waiting), default=0)
        by_arrival = sorted(waiting, key=lambda item: items[item].queue[:1])
        return {
            item: base * (100 if items[item].priority > lowest else 1) * (1.2 - 0.2 * place / len(waiting))
            for place, item in enumerate(by_arrival)
        }
