"""Finds the cheapest room for running pods that are to move: on ready nodes, on upcoming ones, and on new ones."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace

from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.placement.pod_classes import classify_pods
from gpuscaler.decide.scale_up.blocked import refuse
from gpuscaler.decide.scale_up.offers import rank_price
from gpuscaler.decide.scale_up.provision import provision
from gpuscaler.model.pod import Pod
from gpuscaler.model.why import Why
from gpuscaler.schedule.filters import NodeInfo


@dataclass(frozen=True)
class Room:
    """A placement, and where it puts some running pods."""

    placement: Placement
    targets: Mapping[str, NodeInfo]
    """By pod, its new node."""
    refusal: Why | None = None
    """Why some pod has none."""

    @property
    def groups(self) -> set[str]:
        return {node.group for node in self.targets.values() if node.group}


def make_room(base: Placement, pods: Sequence[Pod], barred: Set[str], more: Mapping[str, int]) -> Room:
    """Place the pods on a fork of `base`, on no `barred` node, and with at most `more` new nodes in those groups.

    At the same price, the new nodes go in the groups that the pods leave, so that a fleet stays in its zones.
    """
    cheapest = _place(base, pods, barred, more)
    if cheapest.refusal or not (new := _new_nodes(base, cheapest)):
        return cheapest
    left, targets = {pod.node for pod in pods}, set(cheapest.targets.values())
    busy = {node.name for node in base.view.nodes if node.work}
    owed = Counter(node.asg.name for node in base.view.nodes if node.name in left)
    owed -= Counter(
        str(node.group) for node in targets if node.name not in busy and not _is_added(node, base, cheapest)
    )
    if new <= owed:
        return cheapest
    caps = {group.name: min(owed[group.name], more.get(group.name, len(left))) for group in base.view.groups}
    at_home = _place(base, pods, barred, caps)
    return cheapest if at_home.refusal or _price(base, at_home) > _price(base, cheapest) else at_home


def _is_added(node: NodeInfo, base: Placement, room: Room) -> bool:
    return room.placement.is_new(node) and not base.is_new(node)


def _new_nodes(base: Placement, room: Room) -> Counter[str]:
    return Counter(str(node.group) for node in set(room.targets.values()) if _is_added(node, base, room))


def _price(base: Placement, room: Room) -> float:
    new = _new_nodes(base, room)
    return round(sum(rank_price(base, group, new[group.name]) for group in base.view.groups if group.name in new), 6)


def _place(base: Placement, pods: Sequence[Pod], barred: Set[str], more: Mapping[str, int]) -> Room:
    placement, before = base.fork(), len(base.assignments)
    state, topology = placement.scheduler_state, placement.scheduler_state.topology
    state.topology = topology.without(pods)
    pod_classes = classify_pods((replace(pod, node="") for pod in pods), state.topology)
    upcoming = [node for node in placement.upcoming if node.name not in barred]
    # Ready nodes are packed as new ones were, or pods that were bought one fleet could seem not to fit it.
    placement.narrow(
        (node for node in placement.ready if node.name not in barred), {group.name: 0 for group in base.view.groups}
    )
    provision(placement, pod_classes)
    placement.narrow(upcoming, more)
    provision(placement, pod_classes)
    refusal = next((refuse(pod_class, placement).why for pod_class in pod_classes if pod_class.pods), None)
    moves = [(pod, node) for assigned, node, *_ in placement.assignments[before:] for pod in assigned]
    if state.topology is not topology:
        state.topology = topology
        for pod, node in moves:
            topology.add_node(node)
            topology.place(pod, node)
    return Room(placement, {pod.key: node for pod, node in moves}, refusal)
