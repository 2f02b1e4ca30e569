"""Assigns pods to nodes that are on their way, and to the cheapest new ones."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, compress, filterfalse, groupby

from gpuscaler.binpack.pack import pack
from gpuscaler.binpack.problem import Bin, Item, Limit
from gpuscaler.decide.placement.candidates import Candidates
from gpuscaler.decide.placement.group_filters import is_unsure_of, why_group_cannot_run
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.placement.pod_classes import PodClass
from gpuscaler.decide.scale_up.device_sizes import DeviceSizes, FreeDevices
from gpuscaler.decide.scale_up.offers import launchable_groups, offers, rank_price
from gpuscaler.decide.scale_up.shared_claims import node_for_all, sharing_classes
from gpuscaler.decide.view.cluster import GroupView
from gpuscaler.model.frozen import EMPTY
from gpuscaler.model.resources import is_extended
from gpuscaler.model.well_known import HOSTNAME
from gpuscaler.schedule.filters import NodeInfo, pods_that_fit

_Alike = tuple[tuple[int, ...], frozenset[PodClass], FreeDevices]


def provision(
    placement: Placement, pod_classes: Sequence[PodClass], *, as_scheduled: bool = False, may_defer: bool = False
) -> None:
    """Assign classes that are in queue order: pod by pod where topology matters, and the rest by bin packing.

    `as_scheduled` is for pods that are pending while their nodes join, so that one may take another's room. It
    applies to the last packing only, since what it spends on larger nodes must not be missing for pods that follow.
    If it `may_defer`, that packing can leave some pods to a second round.
    """
    independent: list[PodClass] = []
    for _, same_priority in groupby(pod_classes, key=lambda pod_class: pod_class.priority):
        tier = list(same_priority)
        if dependent := [pod_class for pod_class in tier if pod_class.has_topology_constraints]:
            _bin_pack(placement, independent)
            _place_sharers(placement, dependent)
            _place_sequentially(placement, dependent)
            independent = []
        independent += [pod_class for pod_class in tier if not pod_class.has_topology_constraints]
    _bin_pack(placement, independent, as_scheduled, may_defer)


def _assign(placement: Placement, pod_class: PodClass, count: int, node: NodeInfo) -> None:
    if pods := pod_class.take(count):
        placement.assign(pods, node, digest=pod_class.digest)


def _bin_pack(
    placement: Placement, pod_classes: Sequence[PodClass], as_scheduled: bool = False, may_defer: bool = False
) -> None:
    if not (pod_classes := [pod_class for pod_class in pod_classes if pod_class.pods]):
        return
    names = sorted({name for pod_class in pod_classes for name in pod_class.requirements.requests})
    alike = _interchangeable_nodes(placement, pod_classes, names)
    bins = [Bin(free, 0, len(nodes)) for (free, *_), nodes in alike.items()]
    takes = [suited for _, suited, _ in alike]
    new = list(offers(placement))
    for offer in new:
        group = offer.group
        room = tuple(group.template_node.free.get(name, 0) for name in names)
        bins.append(Bin(room, offer.price, offer.most))
        takes.append(
            frozenset(pod_class for pod_class in pod_classes if not why_group_cannot_run(pod_class, group, placement))
        )
    devices = [*(free for *_, free in alike), *(_free_devices(placement, offer.group.template_node) for offer in new)]
    claims = DeviceSizes(pod_classes, list(zip(devices, takes, strict=True)))
    bins = [Bin(each.capacity + claims.capacity(index), each.price, each.limit) for index, each in enumerate(bins)]
    items = [
        Item(
            size=tuple(pod_class.requirements.requests.get(name, 0) for name in names) + claims.size(pod_class),
            count=len(pod_class.pods),
            bins=frozenset(index for index, suited in enumerate(takes) if pod_class in suited),
            priority=pod_class.priority,
            queue=tuple(pod_class.queue_positions[-len(pod_class.pods) :]),
        )
        for pod_class in pod_classes
    ]
    limits = [
        Limit(limit.left, (0,) * len(alike) + tuple(limit.cost(group, 1, is_reserved) for group, is_reserved, _ in new))
        for limit in placement.limits
    ]
    upcoming, misfits = list(alike.values()), set()
    for fill in sorted(pack(items, bins, limits, as_scheduled=as_scheduled, may_defer=may_defer)):
        for _ in range(fill.times):
            is_new = fill.bin >= len(upcoming)
            node = placement.add_new_node(new[fill.bin - len(upcoming)].group) if is_new else upcoming[fill.bin].pop()
            for index, count in fill.contents:
                if not _assign_all(placement, pod_classes[index], count, node):
                    misfits.add(index)
    _place_sequentially(placement, [pod_classes[index] for index in sorted(misfits)])


def _assign_all(placement: Placement, pod_class: PodClass, count: int, node: NodeInfo) -> bool:
    """Assign the pods, and tell whether all had room. The scheduler may not find an allocation that the sizes allow."""
    if not node.devices:
        _assign(placement, pod_class, count, node)
        return True
    for _ in range(count):
        if placement.scheduler_state.why_no_devices(pod_class.requirements, node):
            return False
        _assign(placement, pod_class, 1, node)
    return True


def _free_devices(placement: Placement, node: NodeInfo) -> FreeDevices:
    return FreeDevices(node.devices, placement.scheduler_state.taken(node))


def _interchangeable_nodes(
    placement: Placement, pod_classes: Sequence[PodClass], names: Sequence[str]
) -> dict[_Alike, list[NodeInfo]]:
    """Gather the upcoming nodes by their free room and the classes that they admit.

    Classes that differ only in size are filtered once, and nodes with the same room are measured once.
    """
    state = placement.scheduler_state
    by_constraints: dict[object, list[PodClass]] = defaultdict(list)
    for pod_class in pod_classes if placement.upcoming else ():
        constraints = replace(pod_class.requirements, requests=EMPTY, most_to_a_container=EMPTY)
        by_constraints[constraints, pod_class.identity].append(pod_class)
    families = list(by_constraints.values())
    devices = [name for name in names if is_extended(name)]
    alike: dict[_Alike, list[NodeInfo]] = defaultdict(list)
    known: dict[tuple[tuple[int, ...], tuple[bool, ...]], frozenset[PodClass]] = {}
    for node in placement.upcoming:
        free = state.free(node)
        if not any(free.get(name, 0) > 0 for name in devices):
            continue
        room = tuple(max(0, free.get(name, 0)) for name in names)
        allowed = tuple(
            state.allows(family[0].pods[0], node) and not is_unsure_of(family[0], node, placement)
            for family in families
        )
        if (room, allowed) not in known:
            classes = chain.from_iterable(compress(families, allowed))
            known[room, allowed] = frozenset(
                pod_class for pod_class in classes if pods_that_fit(pod_class.requirements.requests, free)
            )
        if suited := known[room, allowed]:
            alike[room, suited, _free_devices(placement, node)].append(node)
    return alike


def _place_sharers(placement: Placement, pod_classes: Sequence[PodClass]) -> None:
    """Put the pods that share a claim on one node, where one can hold them all."""
    for sharers in sharing_classes(pod_classes):
        if not (sharers := [pod_class for pod_class in sharers if pod_class.pods]):
            continue
        groups = sorted(launchable_groups(placement), key=lambda group: rank_price(placement, group))
        if node := node_for_all(placement, sharers, groups):
            for pod_class in sharers:
                while pod_class.pods and placement.scheduler_state.admits(pod_class.pods[0], node):
                    _assign(placement, pod_class, 1, node)


def _place_sequentially(placement: Placement, pod_classes: Sequence[PodClass]) -> None:
    """Repeat until a whole round assigns no pod, since one pod's node may be what another was waiting for."""
    assigned = True
    while assigned:
        assigned = False
        for pod_class in pod_classes:
            roomy = placement.upcoming_with_room(pod_class.requirements.requests)
            nodes = Candidates(filterfalse(partial(is_unsure_of, pod_class, placement=placement), roomy))
            while pod_class.pods:
                if not (node := nodes.first(placement.scheduler_state, pod_class.pods[0])):
                    if not (group := _best_group(placement, pod_class)):
                        break
                    nodes.add(node := placement.add_new_node(group))
                _assign(placement, pod_class, 1, node)
                assigned = True


def _best_group(placement: Placement, pod_class: PodClass) -> GroupView | None:
    """Choose the group whose next node costs least for each pod of the class that its constraints let it take."""
    requirements, topology = pod_class.requirements, placement.scheduler_state.topology
    groups = [group for group in launchable_groups(placement) if not why_group_cannot_run(pod_class, group, placement)]
    identity, spreads = pod_class.identity, requirements.spread
    alone = bool(requirements.ports) or any(
        identity and topology.matches(term, identity) for term in requirements.anti_affinity
    )
    together = any(term.key == HOSTNAME for term in requirements.affinity) or any(
        claim.key for claim in requirements.device_claims
    )
    wide_keys = [spread.term.key for spread in spreads if spread.term.key != HOSTNAME]
    domains = max(
        (len(set().union(*(group.template_node.domains(key) for group in groups))) for key in wide_keys), default=1
    )
    to_a_node = [spread.max_skew for spread in spreads if spread.term.key == HOSTNAME]
    share = 1 if alone else min([-(-len(pod_class.pods) // max(1, domains)), *to_a_node])

    def merit(group: GroupView) -> tuple[int, float, float]:
        served = min(share, group.template_node.holds(requirements.requests))
        price = rank_price(placement, group)
        return -served if together else 0, price / served, price

    return min(groups, key=merit, default=None)
