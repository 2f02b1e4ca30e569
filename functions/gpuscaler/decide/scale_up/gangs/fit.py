"""Trying a gang's pods in one place, without committing to it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field, replace

from gpuscaler.decide.placement.group_filters import why_group_cannot_run
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.placement.pod_classes import PodClass, classify_pods
from gpuscaler.decide.view.cluster import GroupView
from gpuscaler.model.formatting import pluralize
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import CPU, device_count
from gpuscaler.model.well_known import ZONE
from gpuscaler.model.why import Why
from gpuscaler.schedule.filters import NodeInfo
from gpuscaler.schedule.scheduler_state import SchedulerState

_DEPEND_ON_FELLOWS = (Reason.POD_AFFINITY, Reason.TOPOLOGY_SPREAD)
_SPANS_ZONES = Why(Reason.MAY_LAND_ELSEWHERE, "spans several zones, and a gang needs one; give it a group of one zone")


@dataclass
class GangPlacement:
    group: GroupView | None
    """None for ready nodes, wherever they are."""
    assignments: list[tuple[Pod, NodeInfo]] = field(default_factory=list)
    new: list[NodeInfo] = field(default_factory=list)
    """Stand-ins for the nodes that would be launched."""
    refusal: Why | None = None
    """Why some pod has no seat. The message continues "the group ..."."""
    lacks: int = 0
    """How many nodes it would take, where it is a limit or a closed group that refuses them."""

    @property
    def nodes(self) -> list[NodeInfo]:
        """Those that exist or were asked for."""
        new = set(self.new)
        return [node for node in dict.fromkeys(node for _, node in self.assignments) if node not in new]


class GangFitter:
    def __init__(self, placement: Placement, pods: Sequence[Pod], required: int, barred: Set[str]) -> None:
        """`required` of the pods must have seats, and none may be on a `barred` node."""
        self._placement, self._required, self._barred = placement, required, barred
        self.pod_classes = sorted(classify_pods(pods, placement.scheduler_state.topology), key=_largest_first)
        self.futile = next(filter(None, (placement.futile.get(pod.key) for pod in pods)), None)

    def suffices(self, fit: GangPlacement) -> bool:
        return len(fit.assignments) >= self._required

    def on_ready(self) -> GangPlacement:
        """The scheduler would bind these wherever they are."""
        return self._fill(GangPlacement(None), self._placement.ready)

    def in_zone(self, group: GroupView, zone: str, pinned: bool) -> GangPlacement:
        """`pinned` says that the gang has a node there already."""
        placement = self._placement
        nodes = [
            node
            for node in (*placement.ready, *placement.upcoming)
            if node.group == group.name and zone in (node.domains(ZONE) or {zone})
        ]
        fit = self._fill(GangPlacement(group), nodes, pinned, limited=True)
        if fit.lacks and not self.suffices(fit):
            unlimited = self._fill(GangPlacement(group), nodes, pinned)
            fit.lacks = len(unlimited.new) if self.suffices(unlimited) else 0
            why = placement.why_no_more(group, fit.lacks) if fit.lacks else None
            requirements = f"would need {pluralize(fit.lacks, 'new node')}, and "
            fit.refusal = Why(why.reason, requirements + why.message) if why else unlimited.refusal
        return fit

    def _fill(
        self, fit: GangPlacement, nodes: Sequence[NodeInfo], pinned: bool = False, limited: bool = False
    ) -> GangPlacement:
        scheduler_state = self._placement.scheduler_state.fork()
        order = [
            node
            for node in nodes
            if node.name not in self._barred
            and any(node.holds(pod_class.requirements.requests) for pod_class in self.pod_classes)
        ]
        # A young node is listed twice, under its present labels and its promised ones, and has only one room.
        rooms = {node.name: node.copy() for node in order}
        trial = {node: replace(node, free=rooms[node.name].free, ports=rooms[node.name].ports) for node in order}
        left = {pod_class: list(pod_class.pods) for pod_class in self.pod_classes}
        full: dict[PodClass, int] = defaultdict(int)
        while True:
            assigned = len(fit.assignments)
            for pod_class, pods in left.items():
                while pods:
                    while full[pod_class] < len(order) and _is_shut(
                        scheduler_state, pods[0], trial[order[full[pod_class]]]
                    ):
                        full[pod_class] += 1
                    able = self._in_one_zone(order[full[pod_class] :], fit, pinned)
                    node = next((each for each in able if scheduler_state.admits(pods[0], trial[each])), None)
                    if node is None and (node := self._next_node(pod_class, fit, pinned, limited)):
                        scheduler_state.topology.add_node(node)
                        if why := scheduler_state.why_not(pods[0], node):
                            fit.refusal, node = why, None
                        else:
                            fit.new.append(node)
                            order.append(node)
                            trial[node] = node.copy()
                    if node is None:
                        break
                    scheduler_state.place(pods[0], trial[node])
                    fit.assignments.append((pods.pop(0), node))
            if assigned == len(fit.assignments) or not any(left.values()):
                return fit

    def _in_one_zone(self, nodes: Sequence[NodeInfo], fit: GangPlacement, pinned: bool) -> Iterator[NodeInfo]:
        """A node whose zone EC2 has yet to pick will do only as the gang's one node."""
        first = fit.assignments[0][1] if fit.assignments else None
        for node in nodes:
            is_alone = node is first or not (first or pinned)
            if is_alone or not (_is_unsure(node) or (first and _is_unsure(first))):
                yield node

    def _next_node(self, pod_class: PodClass, fit: GangPlacement, pinned: bool, limited: bool) -> NodeInfo | None:
        if (group := fit.group) is None or self.futile:
            return None
        why = why_group_cannot_run(pod_class, group, self._placement)
        if not why or why.reason in _DEPEND_ON_FELLOWS:
            why = _SPANS_ZONES if _is_unsure(group.template_node) and (fit.assignments or pinned) else None
            if not why and limited and (why := self._placement.why_no_more(group, len(fit.new) + 1)):
                fit.lacks = len(fit.new) + 1
        fit.refusal = why or fit.refusal
        return None if why else group.expected(f"{group.name}#trial{len(fit.new)}", 0)


def _is_shut(scheduler_state: SchedulerState, pod: Pod, node: NodeInfo) -> bool:
    """Whether the host refuses the pod wherever the other members go."""
    if not node.holds(pod.requirements.requests):
        return True
    why = scheduler_state.why_not(pod, node)
    return why is not None and why.reason not in (*_DEPEND_ON_FELLOWS, Reason.MAY_LAND_ELSEWHERE)


def zones_for(group: GroupView, pins: Set[tuple[str, str]]) -> list[str]:
    """Those of its zones that a gang with members in these groups and zones may use."""
    return [zone for zone in group.asg.zones or ("",) if not pins or pins & {(group.name, zone), ("", zone)}]


def _is_unsure(node: NodeInfo) -> bool:
    return len(node.variants) > 1 and len(node.domains(ZONE)) > 1


def _largest_first(pod_class: PodClass) -> list[int]:
    requests = pod_class.requirements.requests
    return [-device_count(requests), -requests.get(CPU, 0)]
