"""A packing problem in the form that the searches want.

A vector of sizes is one integer, with a field for each dimension and a guard bit atop each field. Taking an item from
a bin is then one subtraction, and it fitted if every guard bit is still set. This is exact, and the inner loop of all
that follows.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import inf

from gpuscaler.binpack.problem import Bin, Item, Limit

Load = tuple[tuple[int, int], ...]
"""What one node holds: pairs of an item's index and how many of it, by index."""
Pattern = tuple[int, Load]
"""A bin's index, and a load that it can hold."""

_BILLIONTHS = 10**9


@dataclass(slots=True)
class Effort:
    """Steps of work that are left, each of about the same length. It stands in for a clock."""

    left: int

    @property
    def is_spent(self) -> bool:
        return self.left <= 0


class PackingTask:
    """The items, bins and limits, with sizes encoded as integers and amounts as billionths."""

    def __init__(self, items: Sequence[Item], bins: Sequence[Bin], limits: Sequence[Limit] = ()) -> None:
        self.items, self.bins = items, bins
        self.limits = [limit for limit in limits if limit.amount < inf]
        vectors = [item.size for item in items] + [bin_type.capacity for bin_type in bins]
        self._width = max(map(max, vectors), default=0).bit_length() + 1
        self.guard = self.encode([1 << self._width - 1] * len(vectors[0])) if vectors else 0
        self.fields = [(1 << self._width - 1) - 1 << self._width * d for d in range(len(vectors[0]) if vectors else 0)]
        """For each dimension, the bits that hold its amount."""
        self.sizes = [self.encode(item.size) for item in items]
        self.capacities = [self.encode(max(0, part) for part in bin_type.capacity) | self.guard for bin_type in bins]
        self.prices = [_whole(bin_type.price) for bin_type in bins]
        self.amounts = [max(0, _whole(limit.amount)) for limit in self.limits]
        self.weights = [[_whole(limit.weights[b]) for limit in self.limits] for b in range(len(bins))]
        self.by_price = sorted(
            (b for b, bin_type in enumerate(bins) if bin_type.limit > 0), key=self.prices.__getitem__
        )
        self.homes = self._homes()
        """For each item, the bins that accept it and are large enough."""
        self.priorities = sorted({item.priority for item in items}, reverse=True)

    def encode(self, vector: Iterable[int]) -> int:
        whole = 0
        for part in vector:
            whole = whole << self._width | part
        return whole

    def holds(self, free: int, item: int, most: int) -> int:
        """Return how many of an item, up to `most`, fit into the free room."""
        size, guard, count = self.sizes[item], self.guard, 0
        while count < most and (free := free - size) & guard == guard:
            count += 1
        return count

    def _homes(self) -> list[frozenset[int]]:
        guard, usable = self.guard, [(b, self.capacities[b]) for b in self.by_price]
        shared: dict[frozenset[int], frozenset[int]] = {}
        found = (
            frozenset([b for b, capacity in usable if b in item.bins and (capacity - size) & guard == guard])
            for item, size in zip(self.items, self.sizes, strict=True)
        )
        return [shared.setdefault(homes, homes) for homes in found]


def clipped(load: Load, left: Sequence[int]) -> Load:
    """Return the load without the items that are already placed."""
    return tuple([(item, min(count, left[item])) for item, count in load if left[item]])


def _whole(amount: float) -> int:
    """Convert to billionths, so that money and quotas add up exactly: three nodes at 0.1 are within a limit of 0.3."""
    return round(amount * _BILLIONTHS)
