"""How much dearer or slower a second settings file may be than the first."""

from dataclasses import dataclass

from gpuscaler.model.formatting import pluralize
from gpuscaler.simulate.outcome import Figure, figures, unserved
from gpuscaler.simulate.world import TraceWorld


@dataclass(frozen=True)
class Rise:
    """The most by which a figure may rise: a percentage of it, or an amount in its unit."""

    text: str
    percent: float = 0
    amount: float = 0

    def is_passed(self, before: Figure, after: Figure) -> bool:
        return round(after.value - before.value - before.value * self.percent / 100 - self.amount, 6) > 0


@dataclass(frozen=True)
class Limits:
    cost: Rise | None = None
    wait: Rise | None = None

    def failures(self, first: TraceWorld, second: TraceWorld) -> list[str]:
        """Describe each limit that the second run passes. Serving fewer jobs fails too, since it lowers the bill."""
        before, after, found = figures(first), figures(second), []
        for row, name, rise in (
            ("Bill", "bill", self.cost),
            ("Wait, mean", "mean wait", self.wait),
            ("Wait, 95th percentile", "95th percentile of the waits", self.wait),
        ):
            if rise and rise.is_passed(old := before[row], new := after[row]):
                share = f" (+{new.value / old.value - 1:.1%})" if old.value else ""
                found.append(f"The {name} rises from {old} to {new}{share}, which is more than {rise.text}.")
        if (more := unserved(second) - unserved(first)) > 0:
            found.append(f"The second settings leave {pluralize(more, 'more job')} unfinished or without a type.")
        return found
