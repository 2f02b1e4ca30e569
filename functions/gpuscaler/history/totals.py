"""Add up what each namespace held and cost."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from gpuscaler.history.spans import Covered
from gpuscaler.model.usage_line import OTHERS, UNALLOCATED


@dataclass
class Total:
    cost: float = 0
    """In USD."""
    gpu_hours: float = 0


def totals(spans: Iterable[Covered]) -> dict[str, Total]:
    """Return the totals by namespace, dearest first, and then those that are not one namespace's."""
    sums: dict[str, Total] = defaultdict(Total)
    for span in spans:
        hours = span.hours
        for row in span.sample.costs:
            sums[row.namespace].cost += row.hourly * hours
            sums[row.namespace].gpu_hours += row.gpus * hours
    order = sorted(sums, key=lambda name: (name == UNALLOCATED, name == OTHERS, -sums[name].cost, name))
    return {name: sums[name] for name in order}
