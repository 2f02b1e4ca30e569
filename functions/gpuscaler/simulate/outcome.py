"""The figures of a finished run, and its course over time."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from datetime import timedelta

from gpuscaler.model.formatting import duration
from gpuscaler.simulate.world import TraceWorld


@dataclass(frozen=True)
class Shares:
    """A bill in dollars, split by who held the devices."""

    namespaces: dict[str, float]
    """Dearest first."""
    unallocated: float


def bill(world: TraceWorld) -> float:
    return float(sum(astuple(world.spending)))


def bill_by_namespace(world: TraceWorld) -> Shares:
    """Split each instance's cost by the share of its devices that each namespace held. The rest is unallocated."""
    costs: dict[str, float] = defaultdict(float)
    for pod in world.pods:
        costs[pod.job.namespace] += pod.cost
    spent = world.spending
    return Shares(dict(sorted(costs.items(), key=lambda item: -item[1])), spent.starting + spent.empty + spent.spare)


def wait(world: TraceWorld, share: float) -> float:
    """Return a percentile of the pods' total waits, by nearest rank. `share` is from 0 to 1."""
    waits = sorted(pod.waited for pod in world.pods)
    return waits[max(0, math.ceil(share * len(waits)) - 1)]


def figures(world: TraceWorld) -> dict[str, str]:
    """Format the rows of the summary table, by label."""
    total, spent = bill(world), world.spending

    def share(dollars: float) -> str:
        return f"{dollars / total:.1%}" if total else "-"

    def span(seconds: float) -> str:
        return duration(timedelta(seconds=round(seconds)))

    return {
        "Bill": f"${total:,.2f}",
        "Idle share of the bill": share(total - spent.held),
        "  nodes starting": share(spent.starting),
        "  empty nodes": share(spent.empty),
        "  spare GPUs of busy nodes": share(spent.spare),
        "Wait, mean": span(sum(pod.waited for pod in world.pods) / len(world.pods)),
        "Wait, median": span(wait(world, 0.5)),
        "Wait, 95th percentile": span(wait(world, 0.95)),
        "Wait, longest": span(wait(world, 1)),
        "Nodes launched": f"{len(world.history):,}",
        "Pods finished": f"{world.finished:,}",
        "Pods never finished": f"{len(world.pods) - world.finished:,}",
        "Pods too large for any type": f"{world.too_large:,}",
        "Evictions": f"{world.evicted:,}",
        "  of the most-moved job": f"{max(len(pod.evictions) for pod in world.pods):,}",
        "Restarts after spot loss": f"{world.interrupted:,}",
    }


def means(spans: Iterable[tuple[float, float, float]], begin: float, end: float, steps: int) -> Sequence[float]:
    """Return the mean total in each of some equal steps, given amounts that are present from a start to a stop."""
    width, sums = (end - begin) / steps, [0.0] * steps
    for start, stop, amount in spans:
        first, last = (start - begin) / width, (stop - begin) / width
        for step in range(max(0, int(first)), min(steps, math.ceil(last))):
            sums[step] += amount * (min(last, step + 1) - max(first, step))
    return sums
