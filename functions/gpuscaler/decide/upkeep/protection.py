"""Scale-in protection for busy instances, so that a group never picks one to terminate.

A group chooses which instance to terminate when it rebalances its zones, when its size is lowered, and when it is about
to be deleted. gpuscaler's own terminations name their instance, and ignore protection. An annotation on the Node
records that gpuscaler set the protection.
"""

from collections.abc import Iterator, Set
from datetime import timedelta

from gpuscaler.decide.view.cluster import ClusterView, GroupView
from gpuscaler.decide.view.node import NodeView, is_control_plane, why_do_not_disrupt
from gpuscaler.model.actions import PatchNode, Protect, Purpose, Unprotect
from gpuscaler.model.formatting import abbreviate, clock_time, duration
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.plan import Finding, Severity
from gpuscaler.model.reason import Reason
from gpuscaler.model.well_known import PROTECTED
from gpuscaler.model.why import Why

_LIFETIME_WARNING = timedelta(days=1)


def protect(group: GroupView, terminating: Set[str]) -> Iterator[Protect]:
    """Protect the group's busy instances from scale-in."""
    asg = group.asg
    exposed = tuple(
        node_view.instance.id
        for node_view in group.nodes
        if node_view.instance.lifecycle == "InService"
        and not node_view.instance.protected
        and not node_view.instance.ending
        and node_view.instance.id not in terminating
        and node_view.interruption not in (Purpose.INTERRUPTED, Purpose.EXPIRING)
        and is_busy(node_view)
    )
    if exposed and group.can_resize and not (asg.updating or _why_protection_would_block(group)):
        yield Protect(
            group.name, exposed, Why(Reason.NODE_BUSY, f"protect {abbreviate(exposed)} from scale-in while busy")
        )


def annotate_protected(group: GroupView) -> Iterator[PatchNode]:
    """Annotate each busy Node whose protection only the state records, as after the Node has registered again."""
    for node_view in group.nodes:
        node = node_view.node
        is_ours = node_view.protected_by_us and node_view.instance.protected
        is_unrecorded = is_ours and node and PROTECTED not in node.annotations
        if is_unrecorded and group.can_resize and is_busy(node_view) and not _why_protection_would_block(group):
            why = Why(Reason.NODE_BUSY, f"note on {node_view.name} that its scale-in protection is ours")
            yield PatchNode(group.name, node_view.name, why, annotations=FrozenDict({PROTECTED: "1"}))


def unprotect(group: GroupView, view: ClusterView, terminating: Set[str]) -> Iterator[Unprotect | Finding]:
    """Lift our protection from nodes that are no longer busy, unless the group would then end them undrained."""
    ours = [
        node_view
        for node_view in group.nodes
        if node_view.protected_by_us
        and node_view.instance.lifecycle in ("InService", "Standby")
        and not node_view.instance.ending
        and node_view.instance.id not in terminating
    ]
    intent = view.snapshot.state.intents.get(group.name)
    settled = (intent is None or intent.until <= view.snapshot.now) and group.asg.placed <= group.asg.desired
    if not group.can_resize:
        if left := [node_view.instance.id for node_view in ours if node_view.instance.protected]:
            message = (
                f"group {group.name} is no longer ours to change, and {abbreviate(left)} keep our scale-in protection"
            )
            yield Finding(
                f"group/{group.name}",
                Severity.INFO,
                Why(Reason.PROTECTION_LEFT, f"{message}; gpuscaler cleanup lifts it"),
            )
        return
    if cause := _why_protection_would_block(group):
        ids = tuple(node_view.instance.id for node_view in ours)
        why = Why(Reason.GROUP_CHANGING, f"lift our scale-in protection from {abbreviate(ids)}, since {cause}")
    else:
        ids = tuple(
            node_view.instance.id for node_view in ours if settled and not group.cancelled and not is_busy(node_view)
        )
        why = Why(Reason.NODE_NOT_BUSY, f"lift our scale-in protection from {abbreviate(ids)}")
    if ids:
        yield Unprotect(group.name, ids, why)


def lifetime_findings(group: GroupView) -> Iterator[Finding]:
    """Report each busy node that is near its group's MaxInstanceLifetime, which protection puts off."""
    if (lifetime := group.asg.max_lifetime) is None:
        return
    for node_view in group.nodes:
        ends = node_view.started_at + lifetime
        if node_view.instance.fills_a_place and node_view.now >= ends - _LIFETIME_WARNING and is_busy(node_view):
            is_protected = node_view.instance.protected or (group.can_resize and not _why_protection_would_block(group))
            fate = (
                "Scale-in protection puts its replacement off while it is busy"
                if is_protected
                else "AWS will end it and its work"
            )
            limit = f"the maximum instance lifetime of group {group.name}, {duration(lifetime)}"
            message = f"{node_view.name} reaches {limit}, at {clock_time(ends, node_view.now)}. {fate}"
            yield Finding(f"node/{node_view.name}", Severity.WARNING, Why(Reason.MAX_INSTANCE_LIFETIME, message))


def is_busy(node_view: NodeView) -> bool:
    """Return whether ending the instance undrained could lose something, or we cannot see that it would not."""
    return bool(
        node_view.work
        or node_view.unreadable
        or node_view.why.reason is Reason.NODE_UNMATCHED
        or any(pod.owner is None and not pod.is_expendable for pod in node_view.tenants)
        or why_do_not_disrupt(node_view.node, node_view.tenants, node_view.now)
        or is_control_plane(node_view.node, node_view.pods)
    )


def _why_protection_would_block(group: GroupView) -> str | None:
    """Return which replacement, ordered by the group's owner, would be blocked by scale-in protection."""
    asg = group.asg
    if asg.refreshing:
        return "an instance refresh would wait for it and fail"
    if asg.deleting and asg.managed:
        return "EKS is deleting the group"
    # EKS also reports an update when it has only lowered the size.
    only_resized = asg.placed > asg.desired and all(instance.current for instance in asg.instances)
    return "EKS is updating the group" if asg.updating and not only_resized else None
