"""The room that exists, and the room that is on its way."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gpuscaler.decide.view.cluster import ClusterView, GroupView
from gpuscaler.decide.view.node import NodeView
from gpuscaler.model import well_known
from gpuscaler.model.node import Node
from gpuscaler.model.node_template import NodeTemplate
from gpuscaler.model.plan import NodeState
from gpuscaler.model.pod import Pod
from gpuscaler.schedule.filters import NodeInfo, expected_node_info
from gpuscaler.schedule.scheduler_state import SchedulerState


class Capacity(NamedTuple):
    scheduler_state: SchedulerState
    ready: list[NodeInfo]
    """In the order in which to fill them."""
    upcoming: list[NodeInfo]


def capacity(view: ClusterView) -> Capacity:
    cluster = view.snapshot.cluster
    upcoming = [node_info for group in view.groups for node_info in _on_their_way(group)]
    # The scheduler preempts expendable pods, so their room is free.
    scheduler_state = SchedulerState(
        replace(cluster, pods=tuple(pod for pod in cluster.pods if not _gives_way(pod))), upcoming
    )
    others = {node_view.node.name for node_view in view.nodes if node_view.node} | {
        each.host for each in cluster.unreadable
    }
    ready = [
        scheduler_state.node_infos[node.name]
        for node in cluster.nodes
        if node.name not in others and node.ready and not node.cordoned and not node.deleting
    ]
    busy = {node_view.name for node_view in view.nodes if not node_view.idle}
    returnable = []
    for group in view.groups:
        for node_view in group.nodes:
            if node_view.purpose and not node_view.interruption and node_view.works:
                # A pod that is seated here has the removal undone.
                returnable.append(node_info := scheduler_state.node_infos[node_view.name])
                node_info.group, node_info.taints = (
                    group.name,
                    [each for each in node_info.taints if each.key not in well_known.OUR_TAINTS],
                )
            elif node_view.usable and node_view.node:
                ready.append(node_info := scheduler_state.node_infos[node_view.name])
                node_info.group, node_template = group.name, group.node_template_of(node_view.instance)
                node_info.taints = [each for each in node_info.taints if each.key != well_known.UNHEALTHY_TAINT]
                if (
                    node_view.within_startup_timeout
                    and node_template
                    and _is_settling(node_view.node, later := _promised(node_view, node_template))
                ):
                    # The same room under the labels and taints that it should end up with.
                    upcoming.append(replace(later, free=node_info.free, ports=node_info.ports))
    return Capacity(
        scheduler_state,
        sorted(ready, key=lambda node_info: node_info.group is not None and node_info.name not in busy) + returnable,
        upcoming,
    )


def _gives_way(pod: Pod) -> bool:
    return pod.is_expendable and not pod.is_daemon


def _on_their_way(group: GroupView) -> Iterator[NodeInfo]:
    for node_view in group.nodes:
        if node_view.state is NodeState.STARTING and (node_template := group.node_template_of(node_view.instance)):
            node_info = _promised(node_view, node_template)
            for pod in node_view.pods:
                if not pod.is_daemon and not pod.is_expendable:
                    node_info.take(pod.requirements)
            yield node_info
    for index in range(group.undelivered):
        if group.node_template:
            yield group.expected(f"{group.name}#{index}", index)


def _promised(node_view: NodeView, node_template: NodeTemplate) -> NodeInfo:
    """What a node shows while it starts is not what it will be, so it is held to the prediction."""
    node_info = expected_node_info(node_view.name, node_template, node_view.asg.name)
    known = {well_known.INSTANCE_TYPE: node_view.instance.type, well_known.ZONE: node_view.instance.zone}
    picked = [
        each for each in node_info.variants if all(each.get(key) == value for key, value in known.items() if value)
    ]
    actual = node_view.node.labels if node_view.node else {}
    hostname = {well_known.HOSTNAME: actual.get(well_known.HOSTNAME, node_view.name)}
    node_info.variants = [{**actual, **labels, **hostname} for labels in picked or node_info.variants]
    return node_info


def _is_settling(node: Node, promised: NodeInfo) -> bool:
    barring = {taint for taint in node.taints if taint.effect != "PreferNoSchedule"}
    return not barring <= set(promised.taints) or any(each != node.labels for each in promised.variants)
