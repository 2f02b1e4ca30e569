"""The verdict on pods that no group serves: the groups' refusals, with the nearest miss first."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuscaler.decide.placement.group_filters import why_group_cannot_run
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.placement.pod_classes import PodClass
from gpuscaler.decide.scale_up.suggest import suggestion
from gpuscaler.decide.scale_up.verdicts import Refusal, described
from gpuscaler.decide.view.cluster import GroupView
from gpuscaler.model.formatting import pluralize
from gpuscaler.model.group import Mode
from gpuscaler.model.plan import Verdict
from gpuscaler.model.pool_settings import POOL_LABEL
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import STORAGE
from gpuscaler.model.well_known import CLUSTER_TAG, MODE_TAG
from gpuscaler.model.why import Why

_NO_ROOM = Why(Reason.GROUP_AT_MAXIMUM, "has no room left within the limits")
_NEAREST_FIRST = (
    *(Reason.PAUSED, Reason.PAUSE_UNREADABLE),
    *(Reason.COST_LIMIT, Reason.GROUP_AT_MAXIMUM, Reason.PREDICTION_WRONG),
    *(Reason.DEVICES_UNKNOWN, Reason.TOO_FEW_DEVICES, Reason.SELECTOR_ERROR),
    *(Reason.TOO_LARGE, Reason.TAINT_NOT_TOLERATED, Reason.MAY_LAND_ELSEWHERE),
)
_FARTHEST_LAST = (
    Reason.AFFINITY_MISMATCH,
    Reason.SELECTOR_MISMATCH,
    Reason.NO_MATCHING_DEVICE,
    Reason.RESOURCE_NOT_OFFERED,
)
_GROUPS_NAMED = 3


class _Miss(NamedTuple):
    cannot_run: bool
    """False if the group could run the pods, but cannot launch."""
    group: GroupView
    why: Why


def refuse(pod_class: PodClass, placement: Placement) -> Refusal:
    view, pods, misses, others = placement.view, tuple(pod_class.pods), [], []
    for group in view.groups:
        why = why_group_cannot_run(pod_class, group, placement)
        if group.asg.mode is Mode.SCALE:
            if why and why.reason is Reason.DEVICES_UNKNOWN and (limit := placement.why_no_more(group)):
                why = limit
            misses.append(_Miss(why is not None, group, why or placement.why_no_more(group) or _NO_ROOM))
        elif why is None:
            others.append(group)
    if others and all(miss.cannot_run for miss in misses):
        return Refusal(pods, Verdict.IGNORED, _why_not_ours(others))
    if not misses and view.groups and view.groups[0].node_template:
        misses = [
            _Miss(True, group, why_group_cannot_run(pod_class, group, placement) or _NO_ROOM) for group in view.groups
        ]
    if not misses:
        tags = f"{CLUSTER_TAG}={view.settings.cluster or '<cluster>'} and {MODE_TAG}=scale"
        return Refusal(pods, Verdict.BLOCKED, Why(Reason.NO_GROUPS, f"no group is ours to scale; tag one with {tags}"))
    misses.sort(key=lambda miss: (miss.cannot_run, miss_rank(miss.why), miss.group.price or 0))
    _, nearest, why = misses[0]
    message = listed([(miss.group, miss.why) for miss in misses])
    if why.reason is Reason.TOO_LARGE and why.subject != STORAGE and not pod_class.requirements.device_claims:
        message += suggestion(pod_class.requirements, nearest, view)
    unaffordable = [nearest.price] if why.reason is Reason.COST_LIMIT and nearest.price else []
    return Refusal(pods, Verdict.BLOCKED, Why(why.reason, message), unaffordable)


def _why_not_ours(groups: Sequence[GroupView]) -> Why:
    cheapest = min(groups, key=lambda group: (group.price is None, group.price or 0))
    which = (
        f"only {described(cheapest)} can serve it"
        if len(groups) == 1
        else f"of the {len(groups)} groups that can serve it, {described(cheapest)} has the cheapest node"
    )
    message = f"{which}, and its mode is {cheapest.asg.mode}; {MODE_TAG}=scale lets gpuscaler launch there"
    return Why(Reason.NOT_IN_SCALE_MODE, message)


def listed(refusals: Sequence[tuple[GroupView, Why]]) -> str:
    """Join the first refusals. A pool's type that is refused alike in several zones is named once."""
    alike: dict[object, list[tuple[GroupView, Why]]] = {}
    for group, why in refusals:
        pool = group.node_template.labels.get(POOL_LABEL) if group.node_template else None
        alike.setdefault((pool, group.asg.types, why) if pool else group.name, []).append((group, why))
    named, rest = [], len(refusals)
    for (group, why), *others in list(alike.values())[:_GROUPS_NAMED]:
        zones = f" (as in {pluralize(len(others), 'other zone')})" if others else ""
        named.append(f"group {group.name}{zones} {why.message}")
        rest -= 1 + len(others)
    if rest:
        named.append(f"the other {rest} cannot take it either")
    return "; ".join(named)


def miss_rank(why: Why) -> int:
    """Rank a refusal by how far the group is from serving the pod."""
    if why.reason in _NEAREST_FIRST:
        return _NEAREST_FIRST.index(why.reason)
    return len(_NEAREST_FIRST) + (1 + _FARTHEST_LAST.index(why.reason) if why.reason in _FARTHEST_LAST else 0)
