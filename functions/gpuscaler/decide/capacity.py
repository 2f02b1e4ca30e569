"""The room that exists, and the room that is on its way."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from gpuscaler.decide.members import Member
from gpuscaler.decide.pools import Pool, View
from gpuscaler.model import marks
from gpuscaler.model.node import Node
from gpuscaler.model.plan import NodeState
from gpuscaler.model.pod import Pod
from gpuscaler.model.shape import Shape
from gpuscaler.schedule.fit import Host, expected_host


@dataclass(slots=True)
class Capacity:
    ready: list[Host] = field(default_factory=list)
    coming: list[Host] = field(default_factory=list)


def capacity(view: View) -> Capacity:
    found = Capacity()
    ours = {member.node.name for member in view.members if member.node}
    ours |= {each.host for each in view.snapshot.cluster.unreadable}
    for node in view.snapshot.cluster.nodes:
        if node.name not in ours and node.ready and not node.cordoned and not node.deleting:
            found.ready.append(real_host(node, view.bound.get(node.name, ()), None))
    for pool in view.pools:
        for member in pool.members:
            _add_member(found, pool, member)
        if pool.shape:
            names = (f"{pool.name}#{index}" for index in range(pool.undelivered))
            found.coming += [expected_host(name, pool.shape, pool.name) for name in names]
    return found


def real_host(node: Node, pods: Iterable[Pod], group: str | None) -> Host:
    host = Host(node.name, (node.labels,), node.taints, dict(node.allocatable), group)
    for pod in pods:
        host.take(pod.needs.requests)
    return host


def _add_member(found: Capacity, pool: Pool, member: Member) -> None:
    shape = pool.shape_of(member.instance)
    if member.usable and member.node:
        host = real_host(member.node, member.pods, pool.name)
        found.ready.append(host)
        if member.young and shape and _is_settling(member.node, later := _promised(member, shape)):
            # The same room under the labels and taints that it should end up with.
            found.coming.append(replace(later, free=host.free))
    elif member.state is NodeState.STARTING and shape:
        host = _promised(member, shape)
        for pod in member.pods:
            if not pod.is_daemon:
                host.take(pod.needs.requests)
        found.coming.append(host)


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
    return not set(node.taints) <= set(promised.taints) or any(each != node.labels for each in promised.variants)
