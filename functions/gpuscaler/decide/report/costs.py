"""Splits each instance's price among the pods that hold its devices."""

from collections import defaultdict
from collections.abc import Collection

from gpuscaler.decide.report.device_shares import advertised_devices, device_shares
from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.decide.view.pricing import instance_market, instance_stand_in
from gpuscaler.model.costs import Costs, NodeCost, Usage


def node_costs(view: ClusterView) -> dict[str, NodeCost]:
    """Return the cost of each instance by its id. Only its own pods are read, so a partial snapshot will do."""
    snapshot, costs = view.snapshot, {}
    claims = {claim.key: claim for claim in snapshot.cluster.resource_claims}
    for group in view.groups:
        for node in group.nodes:
            instance = node.instance
            market = instance_market(group.asg, instance, snapshot)
            if not instance.billed:
                costs[instance.id] = NodeCost(market, 0)
                continue
            hardware = snapshot.account.instance_types.get(instance.type)
            devices = (hardware.devices if hardware else 0) or advertised_devices(node.node)
            shares = device_shares(node, hardware, group.node_template_of(instance), claims, view.declared)
            pods = {key: Usage(share * (node.price or 0), share * devices) for key, share in shares.items()}
            stand_in = instance_stand_in(group.asg, instance, snapshot)
            costs[instance.id] = NodeCost(market, node.price, devices, pods, stand_in)
    return costs


def fleet_costs(nodes: Collection[NodeCost]) -> Costs:
    namespaces: dict[str, list[Usage]] = defaultdict(list)
    for node in nodes:
        for key, usage in node.pods.items():
            namespaces[key.partition("/")[0]].append(usage)
    return Costs(
        hourly=sum(node.hourly or 0 for node in nodes),
        unallocated=sum(node.unallocated.hourly for node in nodes),
        namespaces={name: Usage.total(namespaces[name]) for name in sorted(namespaces)},
        devices=sum(node.devices for node in nodes),
        unpriced=sum(node.hourly is None for node in nodes),
    )
