"""A verdict for each pod without a node: room that exists first, then room on its way, then the cheapest new nodes."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from gpuscaler.decide.placement.group_filters import blocked_verdict
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.placement.pod_classes import PodClass, classify_pods, is_waiting, why_ignored
from gpuscaler.decide.placement.scheduler_mismatch import why_refused
from gpuscaler.decide.scale_up.gangs.schedule import GangScheduler
from gpuscaler.decide.scale_up.gangs.status import NodeIndex
from gpuscaler.decide.scale_up.gangs.timeouts import GangTimeouts
from gpuscaler.decide.scale_up.provision import provision, reuse_last_packing
from gpuscaler.decide.scale_up.volcano import held_back
from gpuscaler.decide.view.cluster import ClusterView, GroupView
from gpuscaler.decide.view.gangs import Gang, gangs_of
from gpuscaler.model.actions import Purpose
from gpuscaler.model.formatting import abbreviate
from gpuscaler.model.frozen import EMPTY
from gpuscaler.model.plan import Verdict
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.well_known import HOSTNAME
from gpuscaler.model.why import Why
from gpuscaler.schedule.filters import NodeInfo, why_constraints_fail


class _Placed(NamedTuple):
    placement: Placement
    pod_classes: list[PodClass]
    gangs: list[GangScheduler]


def scale_up(
    view: ClusterView, displaced: Sequence[Pod] = (), futile: Mapping[str, Why] = EMPTY
) -> tuple[Placement, GangTimeouts]:
    """`displaced` are pods that still have a node, and are about to lose it. None is launched for the `futile`."""
    placement, pod_classes, gangs = _place_all(view, displaced, futile, (), hinted=True)
    opened = [group for group in view.groups if placement.room_in(group) < group.launchable]
    if len(opened) > 1 and any(pod_class.requirements.spread for pod_class in pod_classes):
        # A zone that gets its first node changes the skew of pods that were seated before it was opened.
        placement, pod_classes, gangs = _place_all(view, displaced, futile, opened, hinted=True)
    lowest = min(
        (pod_class.priority for pod_class in pod_classes if len(pod_class.pods) < len(pod_class.places)), default=None
    )
    if (
        view.snapshot.state.planned_pods
        and lowest is not None
        and any(pod_class.pods and pod_class.priority > lowest for pod_class in pod_classes)
    ):
        # The scheduler will give a node to the higher priority, whoever it was launched for.
        fresh = _place_all(view, displaced, futile, opened, hinted=False)
        if all(fresh.placement.room_in(group) >= placement.room_in(group) for group in view.groups):
            placement, pod_classes, gangs = fresh
    for pod_class in pod_classes:
        if pod_class.pods:
            placement.report(pod_class.pods, *blocked_verdict(pod_class, placement))
    return placement, GangTimeouts(placement, [each.status for each in gangs])


def _place_all(
    view: ClusterView, displaced: Sequence[Pod], futile: Mapping[str, Why], opening: Sequence[GroupView], hinted: bool
) -> _Placed:
    """Gangs that have nodes come first, and any other comes before the lone pods of its priority."""
    placement = Placement(view, futile)
    demand, refused, gangs = _demand(placement, displaced)
    beginning = []
    for gang in [gang for gang in gangs if not gang.continue_attempt()]:
        if gang.status.is_stalled:
            gang.begin()
        else:
            beginning.append(gang)
    rest = _on_ready(placement, classify_pods(demand, placement.scheduler_state.topology))
    refused += (pod for pod in rest if pod.key in futile)
    pod_classes = classify_pods((pod for pod in rest if pod.key not in futile), placement.scheduler_state.topology)
    for group in opening:
        labels = {
            key: value
            for key, value in group.template_node.variants[group.template_node.likely].items()
            if key != HOSTNAME
        }
        placement.scheduler_state.topology.add_node(
            NodeInfo(f"{group.name}#zone", (labels,), group.template_node.taints, {})
        )
    _hold_minimums(placement)
    _wait_or_give_up(placement, refused)
    if hinted:
        reuse_last_packing(placement, pod_classes)
    for rank, alike in groupby(beginning, key=lambda gang: gang.order[0]):
        provision(placement, [pod_class for pod_class in pod_classes if pod_class.priority > -rank])
        for gang in alike:
            gang.begin()
    provision(placement, pod_classes)
    return _Placed(placement, pod_classes, gangs)


def _demand(placement: Placement, displaced: Sequence[Pod]) -> tuple[list[Pod], list[Pod], list[GangScheduler]]:
    """The lone pods to find room for, those that have had their one node, and the gangs. Others get their verdict."""
    cluster, demand, refused = placement.view.snapshot.cluster, [], []
    gangs: dict[Gang, list[Pod]] = {
        gang: []
        for gang in gangs_of(cluster.pods, cluster.pod_groups)
        if any(pod.wants_device(placement.view.declared) for pod in gang.members)
    }
    gang_of = {pod.key: gang for gang in gangs for pod in gang.members}
    # A batch scheduler marks only the members that it has found no room for.
    tried = {gang for gang in gangs if any(pod.unschedulable for pod in gang.members)}
    held = held_back(placement.view)
    ready = {node.name: node for node in placement.ready}
    for waiting in (*filter(is_waiting, cluster.pods), *displaced):
        gang = gang_of.get(waiting.key) if gang_of else None
        why = why_ignored(waiting, placement.view.declared)
        if why and not (why.reason is Reason.NOT_TRIED and gang in tried):
            placement.report([waiting], Verdict.IGNORED, why)
        elif held and waiting.key in held:
            placement.report([waiting], *held[waiting.key])
        elif waiting.resource_claims:
            message = f"it has the ResourceClaim {abbreviate(waiting.resource_claims)}, and claims are not modelled"
            placement.report([waiting], Verdict.BLOCKED, Why(Reason.RESOURCE_CLAIM, message))
        elif isinstance(pod := placement.scheduler_state.with_volumes(waiting), Why):
            placement.report([waiting], Verdict.BLOCKED, pod)
        elif pod.nominated and not pod.node:
            if node := ready.get(pod.nominated):
                placement.scheduler_state.place(pod, node)
            why = Why(Reason.PREEMPTING, f"waits for the pods that it preempts to leave {pod.nominated}")
            placement.report([pod], Verdict.WAIT, why, node)
        elif gang:
            gangs[gang].append(pod)
        elif placement.scheduler_mismatches.has_had_its_launch(pod):
            refused.append(pod)
        else:
            demand.append(pod)
    if not gangs:
        return demand, refused, []
    places = NodeIndex.of(placement)
    schedulers = [GangScheduler(gang, pods, placement, places) for gang, pods in gangs.items()]
    return demand, refused, sorted(schedulers, key=lambda gang: gang.order)


def _on_ready(placement: Placement, pod_classes: Sequence[PodClass]) -> list[Pod]:
    """Seat pods in the scheduler's order, since it is about to do the same. Returns the rest."""
    devices = {name for pod_class in pod_classes for name in pod_class.requirements.devices(placement.view.declared)}
    roomy = [node for node in reversed(placement.ready) if any(node.free.get(name, 0) > 0 for name in devices)]
    nodes = {node.name: node for node in placement.view.snapshot.cluster.nodes}
    open_to = {
        pod_class: [
            node
            for node in roomy
            if node.holds(pod_class.requirements.requests) and not why_constraints_fail(pod_class.requirements, node)
        ]
        for pod_class in pod_classes
    }
    rest = []
    for _, pod, pod_class in sorted(
        (place, pod, each) for each in pod_classes for place, pod in zip(each.places, each.pods, strict=True)
    ):
        node = _last_to_admit(placement, pod, open_to[pod_class])
        if node is None or placement.scheduler_mismatches.is_overdue(pod):
            rest.append(pod)
        else:
            placement.scheduler_state.place(pod, node)
            remark = placement.scheduler_mismatches.remark(pod, nodes[node.name])
            placement.report(
                [pod], Verdict.FITS, Why(Reason.ROOM_ON_NODE, f"fits on {node.name}, which is ready{remark}"), node
            )
    return rest


def _last_to_admit(placement: Placement, pod: Pod, nodes: list[NodeInfo]) -> NodeInfo | None:
    while nodes and not nodes[-1].holds(pod.requirements.requests):
        nodes.pop()
    return next((node for node in reversed(nodes) if placement.scheduler_state.admits(pod, node)), None)


def _hold_minimums(placement: Placement) -> None:
    """A group at its minimum will replace an interrupted instance whatever we do, so its pods go there."""
    for group in placement.view.groups:
        lost = sum(each.interruption is Purpose.INTERRUPTED and each.instance.fills_a_place for each in group.nodes)
        for index in range(
            min(lost, group.asg.minimum - group.asg.size + lost) if group.node_template and group.can_resize else 0
        ):
            if placement.why_no_more(group):
                placement.upcoming.append(group.expected(f"{group.name}#replacement{index}", index))
            else:
                placement.add_new_node(group, "its minimum")


def _wait_or_give_up(placement: Placement, pods: Sequence[Pod]) -> None:
    for pod_class in classify_pods(pods, placement.scheduler_state.topology):
        for node in placement.upcoming:
            while pod_class.pods and placement.scheduler_state.admits(pod_class.pods[0], node):
                placement.assign(pod_class, 1, node)
        for pod in pod_class.pods:
            placement.report([pod], Verdict.BLOCKED, placement.futile.get(pod.key) or why_refused(pod))
