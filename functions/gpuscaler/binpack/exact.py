"""The best packing of a few items, by trying every full load of every bin."""

from collections.abc import Iterator

from gpuscaler.binpack.fleet import Fleet, Score, shortfall
from gpuscaler.binpack.task import Effort, Load, Pattern

_Answer = tuple[Score, tuple[Pattern, ...]]


class _OutOfEffortError(Exception):
    pass


def exactly(fleet: Fleet, effort: Effort) -> tuple[Pattern, ...] | None:
    """Return the best nodes for the items that `fleet` leaves, or None if the effort runs out first."""
    try:
        return _Search(fleet.rest(), effort).best()[1]
    except _OutOfEffortError:
        return None


class _Search:
    def __init__(self, fleet: Fleet, effort: Effort) -> None:
        self._fleet, self._task, self._effort = fleet, fleet.task, effort
        self._items = sorted(fleet.waiting(), key=lambda item: len(fleet.task.homes[item]))
        most = sum(fleet.left)
        self._scarce = [b for b in self._task.by_price if 0 < fleet.room[b] < most]
        self._binding = [
            k for k, spare in enumerate(fleet.spare) if spare < most * max(weights[k] for weights in self._task.weights)
        ]
        self._ample = {b for b in self._task.by_price if fleet.room[b] >= most and not self._binding}
        self._nothing = shortfall(self._task, [0] * len(fleet.left))
        self._answers: dict[tuple[int, ...], _Answer] = {}

    def best(self) -> _Answer:
        fleet = self._fleet
        state = (
            *[fleet.left[item] for item in self._items],
            *[fleet.room[b] for b in self._scarce],
            *[fleet.spare[k] for k in self._binding],
        )
        if state not in self._answers:
            waiting = [item for item in self._items if fleet.left[item]]
            self._answers[state] = self._place(waiting) if waiting else ((self._nothing, 0), ())
        return self._answers[state]

    def _place(self, waiting: list[int]) -> _Answer:
        """Try the first waiting item on every full load of every bin, and try leaving it unserved."""
        fleet, task, first = self._fleet, self._task, waiting[0]
        best: _Answer | None = None
        for b in task.by_price:
            if best and best[0] <= (self._nothing, task.prices[b]):
                return best
            if b in task.homes[first] and fleet.available(b) > 0:
                for load in self._full_loads(b, [item for item in waiting if b in task.homes[item]]):
                    node = fleet.open(b, load)
                    (missing, cost), patterns = self.best()
                    fleet.close(node)
                    if best is None or (missing, cost + task.prices[b]) < best[0]:
                        best = (missing, cost + task.prices[b]), ((b, load), *patterns)
        if best and (best[0][0] == self._nothing or self._ample & task.homes[first]):
            return best
        without = self._without(first)
        return without if best is None or without[0] < best[0] else best

    def _without(self, item: int) -> _Answer:
        left = self._fleet.left
        self._spend(3 * len(left))
        own = shortfall(self._task, [count * (index == item) for index, count in enumerate(left)])
        count, left[item] = left[item], 0
        (missing, cost), patterns = self.best()
        left[item] = count
        return (tuple(map(int.__add__, own, missing)), cost), patterns

    def _full_loads(self, b: int, items: list[int]) -> Iterator[Load]:
        """Yield the loads that hold the first item, and to which nothing can be added."""
        task, left, guard = self._task, self._fleet.left, self._task.guard
        partial: list[tuple[int, Load, tuple[int, ...]]] = [(task.capacities[b], (), ())]
        for item in items:
            size, most, least, longer = task.sizes[item], left[item], int(item == items[0]), []
            for free, load, passed in partial:
                for count in range(task.holds(free, item, most), least - 1, -1):
                    taken = (*load, (item, count)) if count else load
                    longer.append((free - size * count, taken, (*passed, size) if count < most else passed))
            partial = longer
            self._spend(10 * len(partial))
        for free, load, passed in partial:
            if not any((free - size) & guard == guard for size in passed):
                self._spend(60)
                yield load

    def _spend(self, steps: int) -> None:
        self._effort.left -= steps
        if self._effort.is_spent:
            raise _OutOfEffortError
