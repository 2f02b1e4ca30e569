"""A revised simplex method for linear programs of about a hundred rows, to which columns can be added.

    minimise cost . x   where   (columns) x <= bounds,   x >= 0,   bounds >= 0

Its answers only guide the packing, so a rounding error can cost money but never make a packing invalid.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gpuscaler.binpack.task import Effort

_PIVOT = 1e-7
_GAIN = 1e-7
_NUDGE = 1e-7
"""Each bound is raised by a different, tiny amount, so that ties cannot make the method go round in circles."""


class Column(NamedTuple):
    cost: float
    entries: Sequence[tuple[int, float]]
    """Pairs of a row and its coefficient."""


class Simplex:
    def __init__(self, bounds: Sequence[float]) -> None:
        rows = range(len(bounds))
        self.duals = [0.0 for _ in rows]
        """How the least cost changes with each bound."""
        self._columns = [Column(0.0, ((row, 1.0),)) for row in rows]
        self._basis = list(rows)
        self._values = [bound + _NUDGE * (1 + row / len(rows)) for row, bound in enumerate(bounds)]
        self._inverse = [[float(row == other) for other in rows] for row in rows]

    def add(self, column: Column) -> None:
        self._columns.append(column)

    def solve(self, effort: Effort) -> None:
        """Pivot until no column lowers the cost. If the effort runs out, the solution is feasible but not the best."""
        while not effort.is_spent:
            effort.left -= 4 * len(self._columns)
            promising = sorted((cost, j) for j in range(len(self._columns)) if (cost := self._reduced(j)) < -_GAIN)
            if not promising:
                return
            for _, j in promising[: len(self._basis)]:
                if (cost := self._reduced(j)) < -_GAIN:
                    self._enter(j, cost, effort)

    def solution(self) -> list[tuple[int, float]]:
        """Return the columns in use, numbered in the order they were added, with their values."""
        rows = len(self._basis)
        return [(j - rows, x) for j, x in zip(self._basis, self._values, strict=True) if j >= rows and x > 1e-4]

    def _reduced(self, j: int) -> float:
        (cost, entries), duals = self._columns[j], self.duals
        for row, coefficient in entries:
            cost -= duals[row] * coefficient
        return cost

    def _enter(self, j: int, reduced: float, effort: Effort) -> None:
        inverse, values = self._inverse, self._values
        direction = [0.0] * len(values)
        for row, coefficient in self._columns[j].entries:
            direction = [part + line[row] * coefficient for part, line in zip(direction, inverse, strict=True)]
        effort.left -= 5 * len(values)
        ratios = [(values[row] / part, row) for row, part in enumerate(direction) if part > _PIVOT]
        if not ratios:
            return
        step, leaving = min(ratios)
        pivot = [(k, entry / direction[leaving]) for k, entry in enumerate(inverse[leaving]) if abs(entry) > 1e-12]
        for row, part in enumerate(direction):
            if row != leaving and abs(part) > 1e-12:
                line = inverse[row]
                for k, entry in pivot:
                    line[k] -= part * entry
                values[row] = max(0.0, values[row] - part * step)
                effort.left -= 2 + len(pivot) // 2
        inverse[leaving] = line = [0.0] * len(values)
        for k, entry in pivot:
            line[k] = entry
            self.duals[k] += reduced * entry
        self._basis[leaving], values[leaving] = j, step
