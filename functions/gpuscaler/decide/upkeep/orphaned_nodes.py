"""Nodes that carry our taint and no longer belong to an instance of ours."""

from collections.abc import Iterator

from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.model import well_known
from gpuscaler.model.actions import DeleteNode, Untaint
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why


def orphaned_nodes(view: ClusterView) -> Iterator[DeleteNode | Untaint]:
    """Delete the Node of an instance that is gone, and untaint one whose group is no longer ours."""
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
                None,
                node.name,
                Why(Reason.NOT_IN_SCALE_MODE, f"remove our taints from {node.name}: its group is no longer ours"),
            )
