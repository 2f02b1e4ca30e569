"""The figures of a finished run, and its course over time."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass, field
from datetime import timedelta

from gpuscaler.model.formatting import dollars, duration
from gpuscaler.simulate.world import HOUR, TraceInstance, TraceWorld


@dataclass(frozen=True)
class Shares:
    """A bill in dollars, split by who held the devices."""

    namespaces: dict[str, float]
    """Dearest first."""
    unallocated: float


@dataclass(frozen=True)
class Purchase:
    """The nodes of one instance type that a run launched."""

    type: str
    nodes: int
    hours: float
    cost: float
    namespaces: dict[str, float]


@dataclass(frozen=True)
class Figure:
    value: float
    format: Callable[[float], str] = field(compare=False)

    def __str__(self) -> str:
        return self.format(self.value)


def span(seconds: float) -> str:
    return duration(timedelta(seconds=round(seconds)))


def bill(world: TraceWorld) -> float:
    return float(sum(astuple(world.spending)))


def bill_by_namespace(world: TraceWorld) -> Shares:
    """Split each instance's cost by the share of its devices that each namespace held. The rest is unallocated."""
    spent = world.spending
    return Shares(_billed(world.history), spent.starting + spent.empty + spent.spare)


def purchases(world: TraceWorld) -> list[Purchase]:
    """Return what was bought of each instance type, dearest first."""
    by_type = defaultdict(list)
    for instance in world.history:
        by_type[instance.offer.type].append(instance)
    bought = []
    for name, instances in by_type.items():
        hours = sum((world.now if each.ended is None else each.ended) - each.launched for each in instances) / HOUR
        bought.append(Purchase(name, len(instances), hours, hours * instances[0].offer.price, _billed(instances)))
    return sorted(bought, key=lambda purchase: -purchase.cost)


def _billed(instances: Iterable[TraceInstance]) -> dict[str, float]:
    costs: dict[str, float] = defaultdict(float)
    for instance in instances:
        for namespace, cost in instance.billed.items():
            costs[namespace] += cost
    return dict(sorted(costs.items(), key=lambda item: -item[1]))


def unserved(world: TraceWorld) -> int:
    """Count the jobs that fit no type or never finished."""
    return len(world.unfit) + len(world.pods) - world.finished


def mean_wait(world: TraceWorld) -> float:
    return sum(pod.waited for pod in world.pods) / len(world.pods)


def wait(world: TraceWorld, share: float) -> float:
    """Return a percentile of the pods' total waits, by nearest rank. `share` is from 0 to 1."""
    waits = sorted(pod.waited for pod in world.pods)
    return waits[max(0, math.ceil(share * len(waits)) - 1)]


def figures(world: TraceWorld) -> dict[str, Figure]:
    """Return the rows of the summary table, by label."""
    total, spent = bill(world), world.spending

    def share(amount: float) -> Figure:
        return Figure(amount / total if total else 0, "{:.1%}".format)

    def count(number: int) -> Figure:
        return Figure(number, "{:,.0f}".format)

    return {
        "Bill": Figure(total, dollars),
        "Jobs that fit no type": count(len(world.unfit)),
        "Idle share of the bill": share(total - spent.held),
        "  nodes starting": share(spent.starting),
        "  empty nodes": share(spent.empty),
        "  spare GPUs of busy nodes": share(spent.spare),
        "Wait, mean": Figure(mean_wait(world), span),
        "Wait, median": Figure(wait(world, 0.5), span),
        "Wait, 95th percentile": Figure(wait(world, 0.95), span),
        "Wait, longest": Figure(wait(world, 1), span),
        "Nodes launched": count(len(world.history)),
        "Pods finished": count(world.finished),
        "Pods never finished": count(len(world.pods) - world.finished),
        "Evictions": count(world.evicted),
        "  of the most-moved job": count(max(len(pod.evictions) for pod in world.pods)),
        "Restarts after spot loss": count(world.interrupted),
    }


def means(spans: Iterable[tuple[float, float, float]], begin: float, end: float, steps: int) -> Sequence[float]:
    """Return the mean total in each of some equal steps, given amounts that are present from a start to a stop."""
    width, sums = (end - begin) / steps, [0.0] * steps
    for start, stop, amount in spans:
        first, last = (start - begin) / width, (stop - begin) / width
        for step in range(max(0, int(first)), min(steps, math.ceil(last))):
            sums[step] += amount * (min(last, step + 1) - max(first, step))
    return sums
