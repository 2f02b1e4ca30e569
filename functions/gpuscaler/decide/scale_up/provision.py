"""Seats for pods on nodes that are on their way, and on the cheapest new ones."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from gpuscaler.binpack.pack import pack
from gpuscaler.binpack.problem import Bin, Item, Limit
from gpuscaler.decide.placement.group_filters import why_group_cannot_run
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.placement.pod_classes import PodClass
from gpuscaler.decide.view.cluster import GroupView
from gpuscaler.model.reason import Reason
from gpuscaler.model.well_known import HOSTNAME
from gpuscaler.schedule.filters import NodeInfo

_UNKNOWN_PRICE = 10_000.0
_SPOT_AT_RISK = 1_000.0
_MIN_PRICE = 0.0001
"""Even a prepaid node is not launched where one on its way will do."""


def reuse_last_packing(placement: Placement, pod_classes: Sequence[PodClass]) -> None:
    """Give nodes on their way the pods that they were launched for. Packing them anew might not succeed."""
    by_digest: dict[str, list[PodClass]] = defaultdict(list)
    for pod_class in pod_classes:
        by_digest[pod_class.digest].append(pod_class)
    left = Counter({digest: sum(len(pod_class.pods) for pod_class in alike) for digest, alike in by_digest.items()})
    assignments: list[tuple[NodeInfo, str]] = []
    for asg, loads in placement.view.snapshot.state.planned_pods.items():
        unused = [
            node for node in reversed(placement.upcoming) if node.group == asg and node.name not in placement.held
        ]
        for load in loads:
            for _ in range(min(load.nodes, len(unused))):
                if all(left[digest] >= count for digest, count in load.pods.items()):
                    left.subtract(load.pods)
                    node = unused.pop()
                    assignments += [(node, digest) for digest in Counter(load.pods).elements()]

    def takes(node: NodeInfo, digest: str) -> bool:
        pod_class = next(
            (
                pod_class
                for pod_class in by_digest[digest]
                if pod_class.pods and placement.scheduler_state.admits(pod_class.pods[0], node)
            ),
            None,
        )
        if pod_class:
            placement.assign(pod_class, 1, node)
        return pod_class is not None

    # A spread admits a pod to one zone only once the others have caught up.
    while len(assignments) > len(assignments := [assign for assign in assignments if not takes(*assign)]):
        pass


def provision(placement: Placement, pod_classes: Sequence[PodClass]) -> None:
    """Kinds are in queue order. Those whose place depends on each other go one by one; the rest are packed together."""
    free: list[PodClass] = []
    for priority in dict.fromkeys(pod_class.priority for pod_class in pod_classes):
        tier = [pod_class for pod_class in pod_classes if pod_class.priority == priority]
        if has_topology_constraints := [pod_class for pod_class in tier if pod_class.has_topology_constraints]:
            _bin_pack(placement, free)
            _place_sequentially(placement, has_topology_constraints)
            free = []
        free += [pod_class for pod_class in tier if not pod_class.has_topology_constraints]
    _bin_pack(placement, free)


def rank_price(group: GroupView) -> float:
    """What one more node counts for in the choice between groups."""
    if group.asg.reservation:
        return _MIN_PRICE
    return _UNKNOWN_PRICE if group.price is None else max(group.price, _MIN_PRICE) + _SPOT_AT_RISK * group.spot_at_risk


def _launchable_groups(placement: Placement) -> list[GroupView]:
    return [group for group in placement.view.groups if not placement.why_no_more(group)]


def _bin_pack(placement: Placement, pod_classes: Sequence[PodClass]) -> None:
    if not (pod_classes := [pod_class for pod_class in pod_classes if pod_class.pods]):
        return
    scheduler_state, names = (
        placement.scheduler_state,
        sorted({name for pod_class in pod_classes for name in pod_class.requirements.requests}),
    )
    alike: dict[tuple[tuple[int, ...], frozenset[PodClass]], list[NodeInfo]] = defaultdict(list)
    for node in placement.upcoming:
        if suited := frozenset(
            pod_class for pod_class in pod_classes if scheduler_state.admits(pod_class.pods[0], node)
        ):
            alike[tuple(max(0, node.free.get(name, 0)) for name in names), suited].append(node)
    bins = [Bin(free, 0, len(nodes)) for (free, _), nodes in alike.items()]
    takes = [suited for _, suited in alike]
    groups = _launchable_groups(placement)
    for group in groups:
        bins.append(
            Bin(
                tuple(group.template_node.free.get(name, 0) for name in names),
                rank_price(group),
                placement.room_in(group),
            )
        )
        takes.append(
            frozenset(pod_class for pod_class in pod_classes if not why_group_cannot_run(pod_class, group, placement))
        )
    items = [
        Item(
            size=tuple(pod_class.requirements.requests.get(name, 0) for name in names),
            count=len(pod_class.pods),
            bins=frozenset(index for index, suited in enumerate(takes) if pod_class in suited),
            priority=pod_class.priority,
            queue=tuple(pod_class.places[-len(pod_class.pods) :]),
        )
        for pod_class in pod_classes
    ]
    limits = [
        Limit(each.left, (0,) * len(alike) + tuple(each.costs.get(group.name, 0) for group in groups))
        for each in placement.shared_limits
    ]
    waiting = list(alike.values())
    for fill in sorted(pack(items, bins, limits)):
        for _ in range(fill.times):
            node = (
                waiting[fill.bin].pop()
                if fill.bin < len(waiting)
                else placement.add_new_node(groups[fill.bin - len(waiting)])
            )
            for index, count in fill.contents:
                placement.assign(pod_classes[index], count, node)


def _place_sequentially(placement: Placement, pod_classes: Sequence[PodClass]) -> None:
    """Until a whole round seats nobody: one pod's seat may be what another was waiting for."""
    assigned = True
    while assigned:
        assigned = False
        for pod_class in pod_classes:
            nodes = list(placement.upcoming)
            while pod_class.pods and (
                node := _first_to_admit(placement, pod_class, nodes) or _open_for(placement, pod_class, nodes)
            ):
                placement.assign(pod_class, 1, node)
                assigned = True


def _first_to_admit(placement: Placement, pod_class: PodClass, nodes: list[NodeInfo]) -> NodeInfo | None:
    """Drops the hosts that can never admit this kind again."""
    index = 0
    while index < len(nodes):
        why = placement.scheduler_state.why_not(pod_class.pods[0], nodes[index])
        if why is None:
            return nodes[index]
        if why.reason in (Reason.TOPOLOGY_SPREAD, Reason.POD_AFFINITY, Reason.MAY_LAND_ELSEWHERE):
            index += 1
        else:
            del nodes[index]
    return None


def _open_for(placement: Placement, pod_class: PodClass, nodes: list[NodeInfo]) -> NodeInfo | None:
    requirements, groups = (
        pod_class.requirements,
        [group for group in _launchable_groups(placement) if not why_group_cannot_run(pod_class, group, placement)],
    )
    alone = bool(requirements.ports) or any(
        pod_class.identity and placement.scheduler_state.topology.matches(term, pod_class.identity)
        for term in requirements.anti_affinity
    )
    together = any(term.key == HOSTNAME for term in requirements.affinity)
    domains = max(
        (
            len({*(each for group in groups for each in group.template_node.domains(spread.term.key))})
            for spread in requirements.spread
            if spread.term.key != HOSTNAME
        ),
        default=1,
    )
    to_a_node = [spread.max_skew for spread in requirements.spread if spread.term.key == HOSTNAME]
    share = 1 if alone else min([-(-len(pod_class.pods) // max(1, domains)), *to_a_node])

    def merit(group: GroupView) -> tuple[int, float, float]:
        served = min(share, group.template_node.holds(requirements.requests))
        return -served if together else 0, rank_price(group) / served, rank_price(group)

    if not groups:
        return None
    nodes.append(placement.add_new_node(min(groups, key=merit)))
    return nodes[-1]
