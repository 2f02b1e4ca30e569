"""Cancels requests for capacity that EC2 has not delivered.

If EC2 delivers between our read and the decrease, the group ends any instance that it likes. So all that have joined
are protected from scale-in first.
"""

from collections.abc import Iterator

from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.scale_up.gangs.timeouts import GangTimeouts
from gpuscaler.decide.view.cluster import ClusterView, GroupView
from gpuscaler.decide.view.node import has_unprotectable_work
from gpuscaler.model.actions import Cancel
from gpuscaler.model.formatting import pluralize
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why


def cancel_undelivered(view: ClusterView) -> Iterator[Cancel]:
    for group in view.groups:
        if group.cancelled and (failure := group.asg.failure):
            nodes = pluralize(group.cancelled, "node")
            message = f"take back {nodes} that group {group.name} cannot launch: {failure.message}"
            yield _cancel(group, group.cancelled, group.asg.size, Why(Reason(failure.cause), message))


def cancel_timed_out(timeouts: GangTimeouts, placement: Placement) -> Iterator[Cancel]:
    """Cancel what a gang asked for before its attempt timed out, unless other pods now wait for it."""
    for group in placement.view.groups:
        if group.name in timeouts.paused_groups and group.can_resize:
            asg = group.asg
            count = min(placement.unwanted(group), asg.size - max(asg.placed, asg.minimum))
            if count > 0 and not asg.updating and not has_unprotectable_work(group.nodes):
                message = f"take back {pluralize(count, 'node')} that group {group.name} did not deliver in time"
                yield _cancel(group, count, asg.size - count, Why(Reason.GANG_RELEASED, message))


def _cancel(group: GroupView, count: int, size: int, why: Why) -> Cancel:
    """Build a Cancel. Only instances with a Node are protected from scale-in; the others run no pods."""
    joined = (node.instance for node in group.nodes if node.node)
    exposed = tuple(instance.id for instance in joined if instance.lifecycle == "InService" and not instance.protected)
    return Cancel(group.name, count, size, exposed, why)
