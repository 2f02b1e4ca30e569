"""Finds one node for all the pods that share a claim, since the first of them to be placed decides for the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from gpuscaler.decide.placement.group_filters import is_unsure_of, why_group_cannot_run
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.placement.pod_classes import PodClass
from gpuscaler.decide.view.cluster import GroupView
from gpuscaler.schedule.filters import NodeInfo


def sharing_classes(pod_classes: Sequence[PodClass]) -> Iterable[list[PodClass]]:
    """Gather the classes by each shared claim that is not allocated yet."""
    by_claim: dict[str, list[PodClass]] = defaultdict(list)
    for pod_class in pod_classes:
        for claim in pod_class.requirements.device_claims:
            if claim.key and not claim.is_allocated:
                by_claim[claim.key].append(pod_class)
    return by_claim.values()


def node_for_all(placement: Placement, sharers: Sequence[PodClass], groups: Iterable[GroupView]) -> NodeInfo | None:
    """Return a node on its way that has room for all of the pods, or else add one of the first group that has."""
    state = placement.scheduler_state
    total: Counter[str] = Counter()
    for pod_class in sharers:
        total.update({name: value * len(pod_class.pods) for name, value in pod_class.requirements.requests.items()})
    for node in placement.upcoming:
        if state.holds(total, node) and all(
            state.admits(each.pods[0], node) and not is_unsure_of(each, node, placement) for each in sharers
        ):
            return node
    for group in groups:
        suits = not any(why_group_cannot_run(pod_class, group, placement) for pod_class in sharers)
        if suits and group.template_node.holds(total):
            return placement.add_new_node(group)
    return None
