"""The most valuable load for one bin, by a search that is cut short."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import fsum
from operator import mul

from gpuscaler.binpack.task import Effort, Load, PackingTask

_STEPS = 400


class Knapsack:
    """A search that folds the dimensions into one weight, and learns from each load which of them are scarce."""

    def __init__(self, task: PackingTask, b: int, left: Sequence[int]) -> None:
        self._task, self._bin, self._left = task, b, left
        capacity = task.bins[b].capacity
        self._shares = {
            item: [need / max(1, have) for need, have in zip(task.items[item].size, capacity, strict=True)]
            for item, count in enumerate(left)
            if count and b in task.homes[item]
        }
        self._scarcity = [1 / len(capacity)] * len(capacity)

    def best(self, values: Mapping[int, float], above: float, effort: Effort) -> Load:
        """Return the best load found that is worth more than `above`, or an empty load."""
        weights = {
            item: fsum(map(mul, shares, self._scarcity))
            for item, shares in self._shares.items()
            if values[item] > 0 and self._left[item]
        }
        order = sorted(weights, key=lambda item: -values[item] / weights[item])
        effort.left -= 10 + 10 * len(order)
        if not order:
            return ()
        self._learn(order)
        return self._search(order, [values[item] for item in order], [weights[item] for item in order], above, effort)

    def _learn(self, order: Sequence[int]) -> None:
        """Raise the weight of the dimensions that the best items would overfill if only the folded weight counted."""
        used, room = [0.0] * len(self._scarcity), 1.0
        for item in order:
            weight = fsum(map(mul, self._shares[item], self._scarcity))
            count = min(self._left[item], room / weight)
            used = [so_far + count * share for so_far, share in zip(used, self._shares[item], strict=True)]
            if (room := room - count * weight) < 1e-9:
                break
        raised = [max(0.01, old * (1 + min(2.0, use))) for old, use in zip(self._scarcity, used, strict=True)]
        self._scarcity = [scarcity / fsum(raised) for scarcity in raised]

    def _search(
        self, order: Sequence[int], values: Sequence[float], weights: Sequence[float], best: float, effort: Effort
    ) -> Load:
        """Search depth first, densest item first. Leave a branch once its densest item could not beat the best."""
        guard, end, steps = self._task.guard, len(order), _STEPS + len(order)
        sizes, left = [self._task.sizes[item] for item in order], [self._left[item] for item in order]
        density = [value / weight for value, weight in zip(values, weights, strict=True)]
        path: list[int] = []
        found: list[int] = []
        k, free, room, worth = 0, self._task.capacities[self._bin], 1.0, 0.0
        while steps > 0 or worth > best:
            steps -= 1
            if k < end and worth + room * density[k] > best:
                if left[k] and (free - sizes[k]) & guard == guard:
                    path.append(k)
                    left[k] -= 1
                    free, room, worth = free - sizes[k], room - weights[k], worth + values[k]
                else:
                    k += 1
                continue
            if worth > best:
                best, found = worth + 1e-9, list(path)
            if not path:
                break
            k = path.pop()
            left[k] += 1
            free, room, worth = free + sizes[k], room + weights[k], worth - values[k]
            k += 1
        effort.left -= 2 * (_STEPS + end - steps)
        return tuple(sorted(Counter(order[k] for k in found).items()))
