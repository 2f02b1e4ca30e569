"""Whether a move pays: its saving over the pods' expected remaining life, less the overlap and the evictions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import timedelta
from functools import cached_property

from gpuscaler.decide.disruption.consolidation.sources import Source, age
from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.model.digests import digest
from gpuscaler.model.pod import Owner, Pod

EVICTION_COST = 1.5
"""In dollars."""
REPEAT_COST = 0.5
"""What each earlier move of the pod adds to that."""
MIN_SAVING = 0.1
"""The share of the sources' price that a move must save, so that a change in spot prices cannot reverse it."""
_OUTLASTS = 0.8
"""At 0 a saving would end with the first pod to end, and at 1 last as long as the pods' harmonic mean age."""
_OVERLAP = timedelta(minutes=5)
"""How long the new nodes are paid for beside the old ones."""
_HOUR = timedelta(hours=1)


class Worth:
    def __init__(self, view: ClusterView) -> None:
        self._view, self._now = view, view.snapshot.now
        self._oldest = {
            node.name: max(age(pod, self._now) for pod in node.work) / _HOUR for node in view.nodes if node.work
        }
        self._of_source: dict[Source, tuple[float, float]] = {}

    def gain(self, sources: Sequence[Source], new_price: float, receivers: Iterable[str] = ()) -> float:
        """Return the dollars that the move is expected to gain. `receivers` are the nodes in use that take pods.

        A pod is expected to run for as long again as it has. The saving lasts until the fleet would have changed
        anyway, which is sooner for more pods, and no longer than a receiver is needed for its own pods.
        """
        price = sum(source.price for source in sources)
        saving = price - new_price if new_price <= price * (1 - MIN_SAVING) else 0
        pods = sum(len(source.movers) for source in sources)
        rates, evictions = map(sum, zip(*map(self._rate_and_cost, sources), strict=True))
        hours = min([pods**_OUTLASTS / rates, *(self._oldest[name] for name in receivers if name in self._oldest)])
        return saving * hours - new_price * (_OVERLAP / _HOUR) - evictions

    def _rate_and_cost(self, source: Source) -> tuple[float, float]:
        """Return how many of the node's pods are expected to end in an hour, and the cost of evicting them all."""
        if source not in self._of_source:
            rate = sum(_HOUR / age(pod, self._now) for pod in source.movers)
            self._of_source[source] = rate, sum(EVICTION_COST + REPEAT_COST * self._moves(pod) for pod in source.movers)
        return self._of_source[source]

    def _moves(self, pod: Pod) -> float:
        """Return how often the pod has been moved. A replacement has a new name, so its controller's mean stands in."""
        moved = self._view.snapshot.state.moved
        if not moved or (key := controller_key(pod)) not in moved:
            return 0
        return moved[key].count / self._replicas[pod.namespace, pod.owner]

    @cached_property
    def _replicas(self) -> Counter[tuple[str, Owner | None]]:
        return Counter((pod.namespace, pod.owner) for node in self._view.nodes for pod in node.work)


def controller_key(pod: Pod) -> str:
    return digest([pod.namespace, *((pod.owner.kind, pod.owner.name) if pod.owner else ())], 6)
