"""The nodes that pods can be placed on: those that are ready, and those that are on their way."""

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from gpuscaler.decide.view.cluster import ClusterView, GroupView
from gpuscaler.decide.view.node import NodeView
from gpuscaler.model import well_known
from gpuscaler.model.actions import Purpose
from gpuscaler.model.constraints import Labels
from gpuscaler.model.gpu_labels import GPU_LABELS, SETTABLE_LABELS
from gpuscaler.model.node import Node
from gpuscaler.model.node_template import NodeTemplate
from gpuscaler.model.plan import NodeState
from gpuscaler.model.pod import Pod
from gpuscaler.schedule.filters import NodeInfo, existing_node_info, expected_node_info
from gpuscaler.schedule.scheduler_state import SchedulerState

_DECIDED = (well_known.AWS_TOPOLOGY, *SETTABLE_LABELS)
"""The labels whose values on a Node outweigh the prediction."""


class Nodes(NamedTuple):
    scheduler_state: SchedulerState
    ready: tuple[NodeInfo, ...]
    """In the order in which to fill them."""
    upcoming: tuple[NodeInfo, ...]


def available_nodes(view: ClusterView) -> Nodes:
    # The scheduler preempts expendable pods, so their room is free.
    cluster = view.snapshot.cluster
    cluster = replace(cluster, pods=tuple(pod for pod in cluster.pods if not _is_preemptible(pod)))
    upcoming = [node for group in view.groups for node in _on_their_way(group)]
    busy: list[NodeInfo] = []
    idle: list[NodeInfo] = []
    draining, settling = [], []
    selected = _selected_keys(cluster.pods) if any(node.label_changes for node in view.nodes) else set()
    for group in view.groups:
        for node_view in group.nodes:
            if node_view.purpose is Purpose.OUTDATED:
                continue  # It is closed to new work.
            if node_view.node and node_view.purpose and not node_view.interruption and node_view.works:
                # Placing a pod here cancels the node's removal.
                draining.append(_without_taints(node_view, node_view.node, well_known.OUR_TAINTS))
                settling += _relabelled(node_view, draining[-1], selected)
            elif node_view.node and node_view.usable:
                node = _without_taints(node_view, node_view.node, (well_known.UNHEALTHY_TAINT,))
                (idle if node_view.idle else busy).append(node)
                settling += _settled(node_view, node, group) or _relabelled(node_view, node, selected)
    state = SchedulerState(cluster, (*busy, *idle, *draining, *upcoming))
    not_foreign = {node_view.name for node_view in view.nodes} | {unreadable.host for unreadable in cluster.unreadable}
    foreign = [
        state.nodes[node.name]
        for node in cluster.nodes
        if node.name not in not_foreign and node.ready and not node.cordoned and not node.deleting
    ]
    if view.snapshot.partial:
        foreign = []  # Their pods were not read. If one had room for a pending pod, the scheduler would bind it.
    return Nodes(state, (*foreign, *busy, *idle, *draining), (*upcoming, *settling))


def _is_preemptible(pod: Pod) -> bool:
    return pod.is_expendable and not pod.is_daemon


def _without_taints(node_view: NodeView, node: Node, keys: Sequence[str]) -> NodeInfo:
    info = existing_node_info(node, (pod for pod in node_view.pods if not _is_preemptible(pod)), node_view.asg.name)
    # A pod fits now only if it still does after the labelling, which a NotIn or a DoesNotExist may not.
    variants = (node.labels, node_view.labels) if node_view.label_changes else info.variants
    return replace(info, variants=variants, taints=[taint for taint in info.taints if taint.key not in keys])


def _selected_keys(pods: Iterable[Pod]) -> set[str]:
    """Return the node labels that any pod selects on, or spreads over."""
    requirements = [pod.requirements for pod in pods if not pod.is_daemon]
    keys = {rule.key for one in requirements for rule in one.node_selector}
    keys |= {term.key for one in requirements for term in one.terms}
    return keys | {rule.key for one in requirements for term in one.node_affinity or () for rule in term.labels}


def _relabelled(node_view: NodeView, now: NodeInfo, selected: Set[str]) -> list[NodeInfo]:
    """List a node a second time, with the same room, if gpuscaler is about to change a label that matters to a pod."""
    return [] if selected.isdisjoint(node_view.label_changes) else [replace(now, variants=(node_view.labels,))]


def _on_their_way(group: GroupView) -> Iterator[NodeInfo]:
    for node_view in group.nodes:
        if node_view.state is NodeState.STARTING and (template := group.node_template_of(node_view.instance)):
            pods = (pod for pod in node_view.pods if not pod.is_daemon and not pod.is_expendable)
            yield _as_predicted(node_view, template).with_pods(pods)
    for index in range(group.undelivered if group.node_template else 0):
        yield group.expected(f"{group.name}#{index}", index)


def _as_predicted(node_view: NodeView, template: NodeTemplate) -> NodeInfo:
    """Describe a starting node by its template, since what it shows meanwhile is not what it will be."""
    node = expected_node_info(node_view.name, template, node_view.asg.name)
    known = {well_known.INSTANCE_TYPE: node_view.instance.type, well_known.ZONE: node_view.instance.zone}
    picked = [
        labels for labels in node.variants if all(labels.get(key) == value for key, value in known.items() if value)
    ]
    actual = node_view.labels
    hostname = {well_known.HOSTNAME: actual.get(well_known.HOSTNAME, node_view.name)}
    decided = {key: value for key, value in actual.items() if key.startswith(_DECIDED)}
    if node_view.usable:  # Its devices have come, so it gets no more of the GPU labels than it is due now.
        picked = [{key: labels[key] for key in labels if key not in GPU_LABELS} for labels in picked or node.variants]
    return replace(node, variants=[{**actual, **labels, **decided, **hostname} for labels in picked or node.variants])


def _known(labels: Labels) -> Labels:
    return {key: value for key, value in labels.items() if not value.startswith(well_known.UNKNOWN_VALUE)}


def _settled(node_view: NodeView, now: NodeInfo, group: GroupView) -> list[NodeInfo]:
    """List a new node a second time, with the same room, if it is still to gain labels or lose taints."""
    template = group.node_template_of(node_view.instance)
    if not (node_view.within_startup_timeout and template and node_view.node):
        return []
    later = _as_predicted(node_view, template)
    barring = {taint for taint in node_view.node.taints if taint.effect != "PreferNoSchedule"}
    differs = not barring <= set(later.taints) or any(
        _known(labels) != node_view.node.labels for labels in later.variants
    )
    return [replace(later, free=now.free, ports=now.ports, devices=now.devices)] if differs else []
