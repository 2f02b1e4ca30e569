"""Nodes that cost money and are neither working nor really leaving, and actions that keep failing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from gpuscaler.decide.disruption.gate import Kept
from gpuscaler.decide.view.cluster import ClusterView, GroupView
from gpuscaler.decide.view.node import CLOSED_WHILE_WORKING, NodeView
from gpuscaler.model import well_known
from gpuscaler.model.formatting import abbreviate, duration, hourly
from gpuscaler.model.plan import Finding, NodeState, Severity
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why

LEAVING_LIMIT = timedelta(minutes=15)
UNREADY_LIMIT = timedelta(hours=1)
"""How long a pod may hold a device without being Ready, as while it loads a model, and count as working."""
MANY_RESTARTS = 15
FAILING_LIMIT = timedelta(minutes=2)
_PLANNED = (
    *(Reason.AT_MINIMUM, Reason.REMOVALS_AT_LIMIT, Reason.HEADROOM, Reason.CAPACITY_REQUEST),
    *(Reason.HELD_FOR_GANG, Reason.PAUSED, Reason.BUDGET_SPENT, Reason.CANARY),
    *(Reason.REPLACEMENT_STARTING, Reason.OUTDATED, Reason.CONSOLIDATION),
)
_AWAITED = (Reason.FINISHING, Reason.DO_NOT_DISRUPT)
"""An outdated node is meant to wait for these, but is stranded if its pods do no work meanwhile."""
_NO_ALARM = (*_PLANNED, Reason.WANTED, Reason.KEPT_FOR_INSPECTION, Reason.NODE_UNMATCHED, Reason.WARMED)


@dataclass(frozen=True)
class Unused:
    node_views: tuple[NodeView, ...]
    """The nodes that count towards the idle cost."""
    stranded: tuple[NodeView, ...]
    """The unused nodes that neither a timer nor a setting accounts for."""
    findings: tuple[Finding, ...]
    leaving: Mapping[str, datetime]
    """By instance, when it was first seen leaving."""


def unused_nodes(view: ClusterView, kept: Sequence[Kept], stalled: Mapping[str, str]) -> Unused:
    """Find the nodes that do no work. `stalled` maps a pod to its gang, if that has long lacked members."""
    now, seen = view.snapshot.now, view.snapshot.state.leaving
    leaving = {
        node_view.instance.id: min(now, seen.get(node_view.instance.id, now))
        for node_view in view.nodes
        if node_view.state is NodeState.LEAVING and node_view.instance.billed and not node_view.is_finishing
    }
    blockers = {node.node_view.instance.id: node.blocker for node in kept}
    unused, stranded, findings = [], [], list(map(_kept_finding, kept))
    for group in view.groups:
        for node_view in group.nodes:
            if not (why := _why_unused(node_view, leaving, stalled)):
                continue
            unused.append(node_view)
            blocker = blockers.get(node_view.instance.id)
            if blocker or not _will_be_dealt_with(group, node_view):
                findings += [] if blocker else [_finding(node_view, why)]
                stranded += (
                    [node_view] if (blocker or node_view.why).reason not in _NO_ALARM and node_view.price != 0 else []
                )
    return Unused(tuple(unused), tuple(stranded), tuple(findings), leaving)


def failing_actions(view: ClusterView) -> Iterator[Finding]:
    now, prices = view.snapshot.now, {node_view.instance.id: node_view.price for node_view in view.nodes}
    for subject, failed in sorted(view.snapshot.state.failed_actions.items()):
        if failed.count > 1 and now - failed.since >= FAILING_LIMIT:
            cost = f". It costs {hourly(prices[failed.instance])}" if failed.instance in prices else ""
            message = f"for {duration(now - failed.since)}, gpuscaler could not {failed.message}{cost}"
            yield Finding(subject.partition(" ")[2], Severity.ERROR, Why(Reason.ACTION_FAILING, message))


def _why_unused(node_view: NodeView, leaving: Mapping[str, datetime], stalled: Mapping[str, str]) -> Why | None:
    """Say why the node does no work. The message continues "the node ..."."""
    now = node_view.now
    if not node_view.instance.billed or node_view.state is NodeState.STARTING:
        return None
    if any(_may_be_working(pod, now) and pod.key not in stalled for pod in node_view.work):
        return None
    if node_view.instance.id in leaving:
        span = now - _leaving_since(node_view, leaving[node_view.instance.id])
        is_late = span > LEAVING_LIMIT or (
            node_view.why.reason is Reason.REMOVED_BY_OTHERS and not _tainted_at(node_view)
        )
        return (
            Why(Reason.NODE_STRANDED, f"{node_view.why.message}, but has not gone in {duration(span)}")
            if is_late
            else None
        )
    if gang := next((stalled[pod.key] for pod in node_view.work if pod.key in stalled), None):
        return Why(Reason.GANG_STALLED, f"runs part of gang {gang}, which still lacks members")
    if node_view.state is NodeState.READY or node_view.is_finishing:
        pods = abbreviate(
            [
                f"{pod.key} (not Ready for {duration(pod.unready_for(now))}, {pod.restarts} restarts)"
                for pod in node_view.work
            ]
        )
        return Why(Reason.NODE_STRANDED, f"is held by {pods}; delete what has finished or failed")
    unmatched = node_view.why.reason is Reason.NODE_UNMATCHED
    return node_view.why if unmatched else node_view.why._replace(reason=Reason.NODE_STRANDED)


def _may_be_working(pod: Pod, now: datetime) -> bool:
    """Tell whether the pod may be working. Each restart makes a crash-looping pod Ready for a moment."""
    is_crash_looping = pod.runs_a_container is False and pod.restarts >= MANY_RESTARTS
    return pod.unready_for(now) < UNREADY_LIMIT and not is_crash_looping


def _leaving_since(node_view: NodeView, first_seen: datetime) -> datetime:
    if node_view.purpose in CLOSED_WHILE_WORKING:  # Its taint is as old as the wait for its work was long.
        return first_seen
    marked = None if node_view.instance.ending else node_view.timer(well_known.LEAVING_SINCE) or _tainted_at(node_view)
    return min(first_seen, marked or first_seen)


def _tainted_at(node_view: NodeView) -> datetime | None:
    """Return when the node was tainted for removal. Cluster Autoscaler puts the time in its taint's value."""
    for taint in node_view.node.taints if node_view.node else ():
        if taint.key in well_known.OTHER_REMOVAL_TAINTS and taint.value.isdecimal() and len(taint.value) <= 10:
            return datetime.fromtimestamp(int(taint.value), UTC)
    return None


def _will_be_dealt_with(group: GroupView, node_view: NodeView) -> bool:
    """Tell whether a timer runs for the node: ours, or that of the autoscaler whose group it is in."""
    is_repaired = group.can_resize and node_view.instance.lifecycle == "InService" and not group.asg.updating
    return node_view.idle or (node_view.state is NodeState.UNHEALTHY and is_repaired)


def _finding(node_view: NodeView, why: Why) -> Finding:
    severity = Severity.ERROR if why.reason is Reason.NODE_UNMATCHED else Severity.WARNING
    message = (
        f"{node_view.name} of group {node_view.asg.name} costs {hourly(node_view.price)}, and is kept. It {why.message}"
    )
    return Finding(f"node/{node_view.name}", severity, why._replace(message=message))


def _kept_finding(kept: Kept) -> Finding:
    is_awaited = kept.node_view.outdated and kept.node_view.work and kept.blocker.reason in _AWAITED
    severity = Severity.INFO if is_awaited or kept.blocker.reason in _PLANNED else Severity.WARNING
    message = f"{kept.node_view.name} {kept.cause} is kept by {kept.blocker.message}"
    return Finding(f"node/{kept.node_view.name}", severity, Why(kept.blocker.reason, message))
