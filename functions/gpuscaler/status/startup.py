"""Where the time from a new pod to a running one has gone, on the nodes that are up now."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from statistics import median_low
from typing import NamedTuple

from gpuscaler.decide.view.node import NodeView
from gpuscaler.model.well_known import USABLE

_PHASES = ("launch", "join", "gpu", "image")


class Phase(NamedTuple):
    """One part of a start, over the nodes that show both its beginning and its end."""

    name: str
    median: timedelta | None
    longest: timedelta | None
    nodes: int


def startup_phases(nodes: Iterable[NodeView]) -> list[Phase]:
    measured = [_spans(node) for node in nodes if node.instance.billed]
    phases = []
    for index, name in enumerate(_PHASES):
        spans = [span for each in measured if (span := each[index]) is not None]
        phases.append(Phase(name, median_low(spans) if spans else None, max(spans, default=None), len(spans)))
    return phases


def _spans(node: NodeView) -> tuple[timedelta | None, ...]:
    """Measure each phase. The first pod to arrive shows the image's, since later ones find it on the node."""
    launched, joined = node.instance.launched, node.node.created if node.node else None
    arrivals = [
        (pod.progress.accepted, pod.progress.started, pod.refused_since or pod.created)
        for pod in node.pods
        if pod.progress and pod.progress.accepted and not pod.is_daemon
    ]
    accepted, started, created = min(arrivals, key=lambda arrival: arrival[0], default=(None, None, None))
    # A pod that waited for this node was bound as soon as the GPU was there. One that came much later did not.
    waited = accepted and created and launched and created <= launched and accepted <= node.deadline
    usable = min(filter(None, (node.timer(USABLE), accepted if waited else None)), default=None)
    # The Node of an instance that was stopped and started again is older than its launch.
    join = _between(launched, joined)
    return (
        _between(created, launched) if waited else None,
        join,
        None if launched and join is None else _between(joined, usable),
        _between(accepted, started),
    )


def _between(start: datetime | None, end: datetime | None) -> timedelta | None:
    return end - start if start and end and start <= end else None
