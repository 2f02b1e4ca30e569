"""Places the pending pods: on ready nodes first, then on nodes that are on their way, then on the cheapest new ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import fsum
from typing import NamedTuple

from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.placement.pod_classes import PodClass, classify_pods
from gpuscaler.decide.placement.scheduler_mismatch import SchedulerMismatches, waited_suffix
from gpuscaler.decide.scale_up.admission import Demand, admit
from gpuscaler.decide.scale_up.blocked import refuse
from gpuscaler.decide.scale_up.gangs.schedule import GangScheduler, gang_schedulers
from gpuscaler.decide.scale_up.gangs.status import GangStatus
from gpuscaler.decide.scale_up.last_packing import reuse_last_packing
from gpuscaler.decide.scale_up.offers import rank_price
from gpuscaler.decide.scale_up.provision import provision
from gpuscaler.decide.scale_up.second_round import provision_in_rounds
from gpuscaler.decide.scale_up.unknown_devices import try_one_node, try_one_node_for_gang
from gpuscaler.decide.scale_up.verdicts import Refusal, assigned_pods, refused_pods
from gpuscaler.decide.view.cluster import ClusterView, GroupView
from gpuscaler.model.actions import Purpose
from gpuscaler.model.frozen import EMPTY
from gpuscaler.model.plan import PodReport, Verdict
from gpuscaler.model.pod import Pod
from gpuscaler.model.state import SchedulerMismatch
from gpuscaler.model.why import Why
from gpuscaler.schedule.filters import NodeInfo, why_constraints_fail
from gpuscaler.schedule.scheduler_state import SchedulerState


@dataclass(frozen=True)
class PlacedPods:
    placement: Placement
    reports: tuple[PodReport, ...]
    unaffordable: tuple[float, ...]
    """The hourly price of each launch that `maxHourlyCost` refused."""
    gangs: tuple[GangStatus, ...]
    mismatches: Mapping[str, SchedulerMismatch]


class _Attempt(NamedTuple):
    """One way to place all the pods."""

    placement: Placement
    pod_classes: list[PodClass]
    """With the pods that are left over."""
    gangs: list[GangScheduler]
    refusals: list[Refusal]
    fitting: list[Pod]
    """The lone pods that a ready node has room for."""
    is_as_planned: bool
    """Whether the pods that the nodes on their way were launched for are all still pending."""


def place_pods(view: ClusterView, displaced: Sequence[Pod] = (), futile: Mapping[str, Why] = EMPTY) -> PlacedPods:
    """Place the pending pods and the `displaced` ones. No node is launched for a pod in `futile`."""
    empty, mismatches = Placement(view), SchedulerMismatches.of(view)
    demand = admit(empty, displaced, mismatches)

    def attempt(opening: Sequence[GroupView] = (), reuse: bool = True) -> _Attempt:
        return _place_all(empty.fork(), demand, mismatches, futile, opening, reuse)

    best = attempt()
    opened = [group for group in view.groups if group.name in best.placement.launched]
    if len(opened) > 1 and any(pod_class.requirements.spread for pod_class in best.pod_classes):
        # A zone that gets its first node changes the skew of the pods that were assigned before it did.
        best = attempt(opened)
    if view.snapshot.state.planned_pods and _passes_over_a_higher_priority(best.pod_classes):
        # The scheduler will give a node to the higher priority, whichever pod it was launched for.
        fresh = attempt(opened, reuse=False)
        if all(fresh.placement.launchable(group) >= best.placement.launchable(group) for group in view.groups):
            best = fresh
    elif not best.is_as_planned and best.placement.launched and len(best.pod_classes) > 1:
        # The pods that are left may fit the nodes on their way in another arrangement.
        best = _cheaper(best, attempt(opened, reuse=False), empty)
    placement = best.placement
    refusals = [try_one_node_for_gang(placement, each) for gang in best.gangs for each in gang.refusals] + best.refusals
    refusals += (refuse(pod_class, placement) for pod_class in best.pod_classes if pod_class.pods)
    overdue = {pod.uid for pod in best.fitting if mismatches.is_overdue(pod)}
    launched = {
        pod.uid: str(node.group) for pods, node, *_ in placement.assignments if placement.is_new(node) for pod in pods
    }
    return PlacedPods(
        placement,
        (*refused_pods(demand.refusals, overdue), *assigned_pods(placement, overdue), *refused_pods(refusals, overdue)),
        tuple(price for refusal in refusals for price in refusal.unaffordable),
        tuple(gang.status for gang in best.gangs),
        mismatches.after(demand.lone, (*best.fitting, *demand.bindable), launched),
    )


def _cheaper(first: _Attempt, second: _Attempt, empty: Placement) -> _Attempt:
    """Return the second attempt if it serves every pod that the first does, and launches for less."""

    def served(attempt: _Attempt) -> set[str]:
        return {pod.key for assignment in attempt.placement.assignments for pod in assignment.pods}

    def price(attempt: _Attempt) -> float:
        new = attempt.placement.launched
        return fsum(rank_price(empty, group, new[group.name].count) for group in empty.view.groups if group.name in new)

    return second if price(second) < price(first) and served(second) >= served(first) else first


def _passes_over_a_higher_priority(pod_classes: Sequence[PodClass]) -> bool:
    served = (pod_class for pod_class in pod_classes if len(pod_class.pods) < len(pod_class.queue_positions))
    lowest = min((pod_class.priority for pod_class in served), default=None)
    return lowest is not None and any(pod_class.pods and pod_class.priority > lowest for pod_class in pod_classes)


def _place_all(
    placement: Placement,
    demand: Demand,
    mismatches: SchedulerMismatches,
    futile: Mapping[str, Why],
    opening: Sequence[GroupView],
    reuse: bool,
) -> _Attempt:
    """Place the gangs that have nodes first, and any other gang before the lone pods of its priority."""
    for refusal in demand.refusals:
        if refusal.node:
            placement.occupy(refusal.pods[0], refusal.node)
    gangs = gang_schedulers(demand.gangs, demand.nominated, placement, futile)
    beginning = []
    for gang in [gang for gang in gangs if not gang.continue_attempt()]:
        if gang.status.is_stalled:
            gang.start_attempt()
        else:
            beginning.append(gang)
    paused = [pod for pod in demand.lone if mismatches.is_paused(pod)]
    fitting, rest = _on_ready(placement, [pod for pod in demand.lone if not mismatches.is_paused(pod)], mismatches)
    pod_classes = classify_pods((pod for pod in rest if pod.key not in futile), placement.scheduler_state.topology)
    for group in opening:
        placement.add_domains_of(group)
    _hold_minimums(placement)
    unserved = _on_upcoming(placement, paused + [pod for pod in rest if pod.key in futile])
    refusals = [Refusal([pod], Verdict.BLOCKED, futile.get(pod.key) or mismatches.why_paused(pod)) for pod in unserved]
    is_as_planned = reuse and reuse_last_packing(placement, pod_classes)
    for rank, alike in groupby(beginning, key=lambda gang: gang.order[0]):
        provision(placement, [pod_class for pod_class in pod_classes if pod_class.priority > -rank])
        for gang in alike:
            gang.start_attempt()
    refusals += provision_in_rounds(placement, pod_classes)
    refusals += try_one_node(placement, pod_classes)
    return _Attempt(placement, pod_classes, gangs, refusals, fitting, is_as_planned)


def _on_ready(
    placement: Placement, pods: Sequence[Pod], mismatches: SchedulerMismatches
) -> tuple[list[Pod], list[Pod]]:
    """Assign pods to ready nodes in the scheduler's order. Return those that fit one, and the unassigned."""
    state, view = placement.scheduler_state, placement.view
    pod_classes = classify_pods(pods, state.topology)
    devices = {name for pod_class in pod_classes for name in pod_class.requirements.devices(view.declared)}
    # A pod whose claim is allocated already, or is for admin access, needs no free device.
    needs_none = any(
        not pod_class.requirements.devices(view.declared)
        for pod_class in pod_classes
        if pod_class.requirements.device_claims
    )
    roomy = [
        node
        for node in reversed(placement.ready)
        if needs_none or any(state.free(node).get(name, 0) > 0 for name in devices)
    ]
    nodes = {node.name: node for node in view.snapshot.cluster.nodes}
    candidates = {
        pod_class: [
            node
            for node in roomy
            if state.holds(pod_class.requirements.requests, node)
            and not why_constraints_fail(pod_class.requirements, node)
        ]
        for pod_class in pod_classes
    }
    queue = (
        (position, pod, pod_class)
        for pod_class in pod_classes
        for position, pod in zip(pod_class.queue_positions, pod_class.pods, strict=True)
    )
    fitting, rest = [], []
    for _, pod, pod_class in sorted(queue):
        if node := _last_to_admit(state, pod, candidates[pod_class]):
            fitting.append(pod)
        if node is None or mismatches.is_overdue(pod):
            rest.append(pod)
        else:
            placement.assign([pod], node, waited_suffix(pod, nodes[node.name], view.snapshot.now))
    return fitting, rest


def _last_to_admit(state: SchedulerState, pod: Pod, nodes: list[NodeInfo]) -> NodeInfo | None:
    """Find the last node that admits the pod, and drop the full ones from the end of the list."""
    while nodes and not state.holds(pod.requirements.requests, nodes[-1]):
        nodes.pop()
    return next((node for node in reversed(nodes) if state.admits(pod, node)), None)


def _hold_minimums(placement: Placement) -> None:
    """Expect the node with which a group at its minimum will replace an interrupted one, whatever we do."""
    for group in (group for group in placement.view.groups if group.node_template and group.can_resize):
        lost = sum(node.interruption is Purpose.INTERRUPTED and node.instance.fills_a_place for node in group.nodes)
        for index in range(min(lost, group.asg.minimum - group.asg.size + lost)):
            if placement.why_no_more(group):
                placement.expect(group.expected(f"{group.name}#replacement{index}", index))
            else:
                placement.add_new_node(group, "its minimum")


def _on_upcoming(placement: Placement, pods: Sequence[Pod]) -> list[Pod]:
    """Assign pods to nodes that are on their way, and launch none. Return the pods that are left."""
    pod_classes = classify_pods(pods, placement.scheduler_state.topology)
    for pod_class in pod_classes:
        for node in placement.upcoming:
            while pod_class.pods and placement.scheduler_state.admits(pod_class.pods[0], node):
                placement.assign(pod_class.take(1), node, digest=pod_class.digest)
    return [pod for pod_class in pod_classes for pod in pod_class.pods]
