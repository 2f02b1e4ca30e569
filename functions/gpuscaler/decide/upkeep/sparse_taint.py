"""Taint mostly empty nodes PreferNoSchedule, so that new pods go to fuller nodes and the emptier ones become idle.

The scheduler prefers the emptiest node, so a large node is seldom empty, and gpuscaler evicts nothing to empty it. The
taint outweighs that score, but never keeps a pod from a node that it needs.
"""

from collections.abc import Iterator, Set

from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.decide.view.node import NodeView
from gpuscaler.model.actions import SetSparseTaint
from gpuscaler.model.dra_drivers import ACCELERATOR_DRIVERS, as_resources
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import total
from gpuscaler.model.well_known import SPARSE_TAINT
from gpuscaler.model.why import Why
from gpuscaler.predict.learning import accelerators


def steer(view: ClusterView, outdated: Set[str], awaiting: Set[str]) -> Iterator[SetSparseTaint]:
    """Set the sparse taint on `outdated` nodes and those with under half of their devices in use, and on no others.

    The nodes that are `awaiting` an outdated node's pods are spared.
    """
    steered = [
        node_view
        for group in view.groups
        if group.can_resize and group.settings.steer_pods and not view.snapshot.pause
        for node_view in group.nodes
    ]
    roomy = {
        node_view.name: used for node_view in steered if node_view.usable and (used := _share_in_use(node_view)) < 1
    }
    # With one node to choose from there is nothing to steer.
    sparse = {name for name, used in roomy.items() if used < 0.5 and len(roomy) > 1} - awaiting
    node_views = {node_view.name: node_view for node_view in view.nodes}
    prices = {name: node_views[name].price for name in roomy}
    prepaid = {name for name, price in prices.items() if price == 0}
    if roomy.keys() - prepaid:
        # Draining a prepaid node into a paid one would keep the wrong node.
        sparse -= prepaid
    outdated = {node_view.name for node_view in steered if node_view.name in outdated}
    # The scheduler only counts such taints, so a current node with one would be no better than an outdated one.
    sparse = outdated if outdated & roomy.keys() else sparse | outdated
    for node in view.snapshot.cluster.nodes:
        away, node_view = node.name in sparse, node_views.get(node.name)
        if away == any(taint.key == SPARSE_TAINT for taint in node.taints) or (node_view and node_view.purpose):
            continue
        if node.name in outdated:
            why = Why(Reason.OUTDATED, f"steer new pods away from {node.name}, which is outdated")
        elif away:
            why = Why(Reason.MOSTLY_EMPTY, f"steer new pods away from {node.name}, so that fuller nodes fill first")
        else:
            why = Why(Reason.NO_LONGER_STEERED, f"stop steering new pods away from {node.name}")
        yield SetSparseTaint(node_view.asg.name if node_view else None, node.name, away, why)


def _share_in_use(node_view: NodeView) -> float:
    offered = accelerators(node_view.node.allocatable) if node_view.node else {}
    published = node_view.node.devices if node_view.node else None
    if published and not offered and (count := as_resources(published).total()):
        return sum(published.devices[index].driver in ACCELERATOR_DRIVERS.values() for index in published.taken) / count
    taken = total(pod.requirements.requests for pod in node_view.work)
    return sum(taken.get(name, 0) for name in offered) / sum(offered.values()) if any(offered.values()) else 1
