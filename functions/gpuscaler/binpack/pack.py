"""The cheapest fleet that serves as many items as the limits allow. docs/scaling-up.md says how it is found."""

from collections.abc import Sequence
from math import prod

from gpuscaler.binpack.afresh import on_paid_nodes, origins_of, unbought
from gpuscaler.binpack.coarse import classes_of, coarsened, refine
from gpuscaler.binpack.exact import exactly
from gpuscaler.binpack.first_fit import first_fit, tidy
from gpuscaler.binpack.fleet import Fleet
from gpuscaler.binpack.one_shape import one_shape
from gpuscaler.binpack.problem import Bin, Fill, Item, Limit
from gpuscaler.binpack.search import search
from gpuscaler.binpack.settle import settled
from gpuscaler.binpack.task import Effort, PackingTask

_EFFORT = 3_000_000
_EXACT_EFFORT = 1_000_000
_EXACT_ITEMS, _EXACT_SUBSETS = 24, 256
_MAX_DISTINCT_ITEMS, _MAX_PAID_BINS = 80, 60
"""Each distinct item and each paid bin is a row of the linear program."""
_MAX_PRIORITIES = 4


def pack(
    items: Sequence[Item],
    bins: Sequence[Bin],
    limits: Sequence[Limit] = (),
    *,
    as_scheduled: bool = False,
    may_defer: bool = False,
) -> list[Fill]:
    """Pack the items. Prefer higher priority, then more items, then the earliest in the queue, then lower cost.

    With `as_scheduled`, the cost is what the nodes are expected to come to once the scheduler has filled them. If it
    also `may_defer`, some items may be left for a second round.
    """
    if not items or not bins:
        return []
    task = PackingTask(items, bins, limits)
    if len(items) == 1 and (fills := one_shape(task)) is not None:
        return fills
    fleet = _best(task)
    return (settled(fleet, may_defer) if as_scheduled else fleet).fills()


def _best(task: PackingTask) -> Fleet:
    start = Fleet(task)
    if not any(start.left):
        return start
    is_small = sum(start.left) <= _EXACT_ITEMS and prod(count + 1 for count in start.left) <= _EXACT_SUBSETS
    if is_small and (patterns := exactly(start, Effort(_EXACT_EFFORT))) is not None:
        start.add(patterns)
        tidy(fleet := start)
    else:
        fleet = _cheap(start, Effort(_EFFORT))
        if any(fleet.left) and len(task.priorities) > 1:
            fleet = min(fleet, _by_priority(start), key=Fleet.score)
        if fleet.cost and (origins := origins_of(task)):
            again = on_paid_nodes(task, origins, _best(unbought(task, origins)))
            tidy(again)
            fleet = min(fleet, again, key=Fleet.score)
    return fleet


def _cheap(start: Fleet, effort: Effort) -> Fleet:
    """Shrink the problem to a size that the search can take, and search it."""
    fleet, task = start.rest(), start.task
    if sum(not task.prices[b] for b in task.by_price) > _MAX_PAID_BINS:
        first_fit(fleet, provision=False)
    if 0 < len(fleet.waiting()) <= _MAX_DISTINCT_ITEMS:
        fleet.add(search(fleet, effort).patterns())
    elif classes := classes_of(fleet, _MAX_DISTINCT_ITEMS):
        effort.left //= 2
        refine(fleet, classes, search(coarsened(fleet, classes), effort))
    first_fit(fleet)
    tidy(fleet)
    return fleet


def _by_priority(start: Fleet) -> Fleet:
    """Admit one priority at a time. Items that are already served may be repacked, but are never dropped."""
    task, fleet = start.task, start.rest()
    wanted = [0] * len(start.left)
    fleet.left = list(wanted)
    for priority in task.priorities[:_MAX_PRIORITIES]:
        for index, item in enumerate(task.items):
            if item.priority == priority:
                wanted[index] = fleet.left[index] = start.left[index]
        first_fit(fleet)
        trial = start.rest()
        trial.left = [
            count - (left if item.priority > priority else 0)
            for item, count, left in zip(task.items, wanted, fleet.left, strict=True)
        ]
        fleet = min(fleet, _within(start, wanted, _cheap(trial, Effort(_EFFORT // _MAX_PRIORITIES))), key=Fleet.score)
    fleet = _within(start, start.left, fleet)
    first_fit(fleet)
    return fleet


def _within(start: Fleet, wanted: Sequence[int], fleet: Fleet) -> Fleet:
    """Return the same nodes, measured against another demand."""
    other = start.rest()
    other.left = list(wanted)
    other.add(fleet.patterns())
    return other
