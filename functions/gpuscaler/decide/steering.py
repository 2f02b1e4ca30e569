"""Steering new pods to the fuller nodes, so that the emptier ones drain by themselves.

The scheduler prefers the emptiest node, so a large node is seldom empty, and we evict nothing to make it so. A taint
that is only a preference outweighs that score, and keeps no pod from a node that it needs.
"""

from collections.abc import Iterator

from gpuscaler.decide.members import Member
from gpuscaler.decide.pools import View
from gpuscaler.model.actions import Steer
from gpuscaler.model.marks import SPARSE_TAINT
from gpuscaler.model.resources import total
from gpuscaler.model.why import Why
from gpuscaler.predict.learning import accelerators


def steer(view: View) -> Iterator[Steer]:
    steered = [member for pool in view.pools if pool.is_ours and pool.settings.steer_pods for member in pool.members]
    roomy = {member.name: used for member in steered if member.usable and (used := _share_in_use(member)) < 1}
    # With one node to choose from there is nothing to steer.
    sparse = {name for name, used in roomy.items() if used < 0.5 and len(roomy) > 1}
    members = {member.name: member for member in view.members}
    prices = {name: members[name].price for name in roomy}
    prepaid = {name for name, price in prices.items() if price == 0}
    if roomy.keys() - prepaid:
        # Draining a prepaid node into a paid one would keep the wrong node.
        sparse -= prepaid
    for node in view.snapshot.cluster.nodes:
        away, member = node.name in sparse, members.get(node.name)
        if away == any(taint.key == SPARSE_TAINT for taint in node.taints) or (member and member.purpose):
            continue
        if away:
            why = Why("MostlyEmpty", f"steer new pods away from {node.name}, so that fuller nodes fill first")
        else:
            why = Why("NoLongerSteered", f"stop steering new pods away from {node.name}")
        yield Steer(member.group.name if member else None, node.name, away, why)


def _share_in_use(member: Member) -> float:
    offered = accelerators(member.node.allocatable) if member.node else {}
    taken = total(pod.needs.requests for pod in member.work)
    return sum(taken.get(name, 0) for name in offered) / sum(offered.values()) if any(offered.values()) else 1
