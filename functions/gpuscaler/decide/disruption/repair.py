"""Replaces unhealthy nodes, without ending work that still runs on them."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from gpuscaler.decide.disruption.drain import DRAIN_LIMIT
from gpuscaler.decide.disruption.evidence import hardware_failure, is_replica, may_end
from gpuscaler.decide.disruption.gate import Gate, Kept, Removal, why_paused
from gpuscaler.decide.disruption.method import DisruptionContext, Outcome
from gpuscaler.decide.view.cluster import ClusterView, GroupView
from gpuscaler.decide.view.node import NodeView
from gpuscaler.model import well_known
from gpuscaler.model.actions import Action, Evidence, Grounds, Purpose, Quarantine, Untaint
from gpuscaler.model.formatting import abbreviate, clock_time, hourly
from gpuscaler.model.plan import Finding, Severity
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import EFA, may_be_device
from gpuscaler.model.why import Why
from gpuscaler.predict.learning import has_accelerators

UNREACHABLE_LIMIT = timedelta(hours=1)
"""A node that we cannot reach may still be training."""
_MANY = 3
_AT_MINIMUM = Why(Reason.AT_MINIMUM, "its group's minimum, since its replacement would fail too")


def repair(context: DisruptionContext, gate: Gate) -> Iterator[Outcome]:
    view = context.view
    fleet = [node_view for node_view in view.nodes if node_view.instance.fills_a_place]
    unhealthy = [node_view.name for node_view in fleet if node_view.unhealthy]
    if fleet_failing := len(unhealthy) >= _MANY and 3 * len(unhealthy) > len(fleet):
        message = (
            f"{len(unhealthy)} of {len(fleet)} nodes are unhealthy together ({abbreviate(unhealthy)}). "
            "The network or our own view may be at fault, so only nodes with no work on them are removed"
        )
        yield Finding("cluster", Severity.ERROR, Why(Reason.FLEET_FAILING, message))
    for group in view.groups:
        inspected = _kept_for_inspection(group)
        for node_view in group.nodes:
            if node_view.interruption or node_view.instance.lifecycle != "InService" or node_view.instance.ending:
                continue
            is_due = _is_due(group, node_view)
            canary = None if is_due else context.rollout.failed.get(node_view.name)
            if group.can_resize and (is_due or canary) and not group.asg.updating:
                removal = _removal(node_view, view, canary or node_view.why)
                blocker = _why_fleet_keeps(node_view, view) if fleet_failing else None
                blocker = (
                    blocker or gate.why_refused(removal) or _why_waits(group, node_view, node_view is inspected, gate)
                )
                if canary and gate.would_be_replaced(node_view):
                    blocker = blocker or _AT_MINIMUM
                yield from _keep(removal, blocker, gate, view) if blocker else [gate.grant(removal)]
            elif node_view.purpose is Purpose.REPAIR or (node_view.quarantined and not node_view.purpose):
                cause = (
                    "its fault has cleared"
                    if group.can_resize and not node_view.unhealthy
                    else "it is not ours to repair now"
                )
                why = Why(Reason.FAULT_CLEARED, f"lift our taint from {node_view.name}: {cause}")
                yield Untaint(group.name, node_view.name, why)


def _unhealthy_since(node_view: NodeView) -> datetime:
    return (
        node_view.deadline if node_view.never_worked else node_view.timer(well_known.UNHEALTHY_SINCE) or node_view.now
    )


def _is_due(group: GroupView, node_view: NodeView) -> bool:
    since = node_view.timer(well_known.UNHEALTHY_SINCE)
    lasted = since and node_view.now - since >= group.settings.unhealthy_timeout
    return node_view.unhealthy and bool(node_view.never_worked or lasted or node_view.purpose)


def _kept_for_inspection(group: GroupView) -> NodeView | None:
    recent = [
        node_view
        for node_view in group.nodes
        if _is_due(group, node_view)
        and not node_view.purpose
        and node_view.now < _unhealthy_since(node_view) + group.settings.keep_failed_for
    ]
    return min(recent, key=lambda node_view: (not node_view.quarantined, _unhealthy_since(node_view)), default=None)


def _removal(node_view: NodeView, view: ClusterView, fault: Why) -> Removal:
    node, now, grounds = node_view.node, node_view.now, Grounds(Evidence.FAULT, hardware_failure(node_view))
    working = [pod for pod in node_view.pods if view.work.includes(pod) and pod.phase == "Running"]
    limit: timedelta | None
    if node and node.ready:
        # On a node that answers, a pod that works leaves only as its budget allows.
        limit = None if any(pod.ready or pod in working for pod in node_view.tenants) else DRAIN_LIMIT
    else:
        limit = UNREACHABLE_LIMIT if working else DRAIN_LIMIT
    since = node_view.timer(well_known.LEAVING_SINCE) if node_view.purpose else None
    return Removal(
        node_view,
        Purpose.REPAIR,
        Why(fault.reason, f"remove {node_view.name}, which {fault.message}"),
        grounds,
        [pod for pod in node_view.tenants if not pod.deleting and may_end(pod, node, grounds, view.work, now)],
        overdue=bool(since and limit and now - since > limit),
        awaited=() if node and node.ready else working,
    )


def _why_fleet_keeps(node_view: NodeView, view: ClusterView) -> Why | None:
    """While much of the fleet is failing, keep a node that has any pods but evictable replicas with no device."""
    reachable = node_view.node is not None and node_view.node.ready
    if any(map(view.work.includes, node_view.pods)) or any(
        not reachable or not is_replica(pod) for pod in node_view.tenants
    ):
        return Why(Reason.FLEET_FAILING, "its work, while so many nodes fail together")
    return None


def _why_waits(group: GroupView, node_view: NodeView, inspected: bool, gate: Gate) -> Why | None:
    if inspected:
        until = clock_time(_unhealthy_since(node_view) + group.settings.keep_failed_for, node_view.now)
        return Why(Reason.KEPT_FOR_INSPECTION, f"keepFailedFor, for inspection until {until}")
    has_had_its_trial = group.breaker.half_open and gate.replacements_in(group.name)
    if gate.would_be_replaced(node_view) and (group.breaker.why_open or has_had_its_trial):
        return _AT_MINIMUM._replace(reason=Reason.BREAKER_OPEN)
    return None


def _keep(removal: Removal, blocker: Why, gate: Gate, view: ClusterView) -> Iterator[Action | Kept]:
    node_view, node, asg = removal.node_view, removal.node_view.node, removal.node_view.asg.name
    yield Kept(node_view, f"is unhealthy at {hourly(node_view.price)}, and", blocker)
    if node_view.purpose:
        yield Untaint(asg, node_view.name, Why(blocker.reason, f"stop removing {node_view.name}"))
    elif node and blocker.reason in (Reason.WORK_RUNNING, Reason.KEPT_FOR_INSPECTION, Reason.AT_MINIMUM):
        # A node that offers no device draws no work, and the taint would keep a mended plugin's pod off it.
        offers = any(count and may_be_device(name) and name != EFA for name, count in node.allocatable.items())
        closed = (
            offers
            or has_accelerators(node)
            or blocker.reason is Reason.KEPT_FOR_INSPECTION
            or removal.grounds.hardware_failed is not None
        )
        movers = () if why_paused(view, node_view, Purpose.REPAIR) else removal.evict
        evict = gate.grant_evictions(pod for pod in movers if is_replica(pod) and pod in node_view.work)
        if evict or (closed and not node_view.quarantined):
            keys = tuple(pod.key for pod in evict)
            message = f"keep new pods off {node_view.name}" + (f", and evict {abbreviate(keys)}" if keys else "")
            yield Quarantine(asg, node_view.name, keys, Why(removal.why.reason, message))
        elif node_view.quarantined and not closed:
            why = Why(
                blocker.reason, f"lift our taint from {node_view.name}, so that its device plugin can be replaced"
            )
            yield Untaint(asg, node_view.name, why)
