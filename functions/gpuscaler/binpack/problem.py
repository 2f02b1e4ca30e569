"""Packing, stripped of Kubernetes: items with sizes go into bins with capacities and prices."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True, slots=True)
class Bin:
    """A kind of node, of which at most `limit` can be used."""

    capacity: tuple[int, ...]
    price: float
    """Zero for a node that is paid for already."""
    limit: int


@dataclass(frozen=True, slots=True)
class Item:
    """A number of interchangeable pods."""

    size: tuple[int, ...]
    count: int
    bins: frozenset[int]
    """The indexes of the bins that it may go into."""
    priority: int = 0
    """Where not everything can be packed, higher priority is served first."""
    queue: tuple[int, ...] = ()
    """The place of each of these items in the queue from which the scheduler will fill the nodes as they arrive."""


@dataclass(frozen=True, slots=True)
class Limit:
    """A bound on the bins together, such as dollars or a quota of vCPUs."""

    amount: float
    weights: tuple[float, ...]
    """How much of the amount one of each bin uses."""


class Fill(NamedTuple):
    """`times` bins of one kind, each with the same contents."""

    bin: int
    contents: tuple[tuple[int, int], ...]
    """Pairs of an item's index and how many of it."""
    times: int
