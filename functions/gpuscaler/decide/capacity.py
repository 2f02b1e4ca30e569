"""The room that exists, and the room that is on its way."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gpuscaler.decide.members import Member
from gpuscaler.decide.pools import Pool, View
from gpuscaler.model import marks
from gpuscaler.model.node import Node
from gpuscaler.model.plan import NodeState
from gpuscaler.model.pod import Pod
from gpuscaler.model.shape import Shape
from gpuscaler.schedule.fit import Host, expected_host
from gpuscaler.schedule.layout import Layout


class Capacity(NamedTuple):
    layout: Layout
    ready: list[Host]
    """In the order in which to fill them."""
    coming: list[Host]


def capacity(view: View) -> Capacity:
    cluster = view.snapshot.cluster
    coming = [host for pool in view.pools for host in _on_their_way(pool)]
    # The scheduler preempts expendable pods, so their room is free.
    layout = Layout(replace(cluster, pods=tuple(pod for pod in cluster.pods if not _gives_way(pod))), coming)
    others = {member.node.name for member in view.members if member.node} | {each.host for each in cluster.unreadable}
    ready = [
        layout.hosts[node.name]
        for node in cluster.nodes
        if node.name not in others and node.ready and not node.cordoned and not node.deleting
    ]
    busy = {member.name for member in view.members if not member.idle}
    returnable = []
    for pool in view.pools:
        for member in pool.members:
            if member.purpose and not member.doom and member.works:
                # A pod that is seated here has the removal undone.
                returnable.append(host := layout.hosts[member.name])
                host.group, host.taints = pool.name, [each for each in host.taints if each.key not in marks.OUR_TAINTS]
            elif member.usable and member.node:
                ready.append(host := layout.hosts[member.name])
                host.group, shape = pool.name, pool.shape_of(member.instance)
                host.taints = [each for each in host.taints if each.key != marks.UNHEALTHY_TAINT]
                if member.young and shape and _is_settling(member.node, later := _promised(member, shape)):
                    # The same room under the labels and taints that it should end up with.
                    coming.append(replace(later, free=host.free, ports=host.ports))
    return Capacity(
        layout, sorted(ready, key=lambda host: host.group is not None and host.name not in busy) + returnable, coming
    )


def _gives_way(pod: Pod) -> bool:
    return pod.is_expendable and not pod.is_daemon


def _on_their_way(pool: Pool) -> Iterator[Host]:
    for member in pool.members:
        if member.state is NodeState.STARTING and (shape := pool.shape_of(member.instance)):
            host = _promised(member, shape)
            for pod in member.pods:
                if not pod.is_daemon and not pod.is_expendable:
                    host.take(pod.needs)
            yield host
    for index in range(pool.undelivered):
        if pool.shape:
            yield pool.expected(f"{pool.name}#{index}", index)


def _promised(member: Member, shape: Shape) -> Host:
    """What a node shows while it starts is not what it will be, so it is held to the prediction."""
    host = expected_host(member.name, shape, member.group.name)
    known = {marks.INSTANCE_TYPE: member.instance.type, marks.ZONE: member.instance.zone}
    picked = [each for each in host.variants if all(each.get(key) == value for key, value in known.items() if value)]
    actual = member.node.labels if member.node else {}
    hostname = {marks.HOSTNAME: actual.get(marks.HOSTNAME, member.name)}
    host.variants = [{**actual, **labels, **hostname} for labels in picked or host.variants]
    return host


def _is_settling(node: Node, promised: Host) -> bool:
    barring = {taint for taint in node.taints if taint.effect != "PreferNoSchedule"}
    return not barring <= set(promised.taints) or any(each != node.labels for each in promised.variants)
