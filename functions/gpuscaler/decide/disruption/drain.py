"""The one sequence by which an instance is taken out, whatever the reason: taint, wait, evict, wait, end."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.decide.view.node import NodeView
from gpuscaler.model import well_known
from gpuscaler.model.actions import DeleteNode, Purpose, Step, Untaint
from gpuscaler.model.formatting import abbreviate
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why

DRAIN_LIMIT = timedelta(minutes=10)
TAINT_SEEN = timedelta(seconds=3)
"""By then the scheduler has seen the taint, and any binding that it had begun has landed."""


def next_drain_step(
    node_view: NodeView, purpose: Purpose, evict: Sequence[Pod], overdue: bool, awaited: Sequence[Pod]
) -> tuple[Step, str]:
    """Return the step that is due, and its description."""
    since, left = node_view.timer(well_known.LEAVING_SINCE), node_view.tenants or awaited
    if node_view.node and (node_view.purpose is not purpose or since is None):
        return Step.TAINT, "taint it"
    if since and node_view.now - since < TAINT_SEEN:
        return Step.WAIT, "wait for the scheduler to see the taint"
    if evict and not overdue:
        return Step.EVICT, f"evict {abbreviate([pod.key for pod in evict])}"
    if left and not overdue:
        return Step.WAIT, f"wait for {abbreviate([pod.key for pod in left])} to leave"
    return Step.TERMINATE, "terminate it"


def orphaned_nodes(view: ClusterView) -> Iterator[DeleteNode | Untaint]:
    """Nodes that carry our taint and belong to no instance of ours any more."""
    groups = {node_view.name: node_view for node_view in view.nodes}
    for node in view.snapshot.cluster.nodes:
        if not any(taint.key in well_known.OUR_TAINTS for taint in node.taints):
            continue
        node_view, power = groups.get(node.name), view.snapshot.account.orphan_states.get(node.instance)
        power = node_view.instance.power if node_view else power
        # EC2 forgets an instance some time after its end; but it does not know another account's either.
        if power in ("shutting-down", "terminated") or (power is None and not node.ready):
            why = Why(Reason.INSTANCE_GONE, f"delete the Node {node.name}, whose instance is gone")
            yield DeleteNode(node_view.asg.name if node_view else None, node.name, why)
        elif power == "running" and not node_view and not view.snapshot.account.unreadable:
            yield Untaint(
                None, node.name, Why(Reason.NOT_IN_SCALE_MODE, f"give {node.name} back: its group is no longer ours")
            )
