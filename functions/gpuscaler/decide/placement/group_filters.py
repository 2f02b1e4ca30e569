"""Why a group's next node is no use to a pod, and the verdict on a pod that no group serves."""

import math
from collections.abc import Sequence

from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.placement.pod_classes import PodClass
from gpuscaler.decide.scale_up.suggest import suggestion
from gpuscaler.decide.view.cluster import ClusterView, GroupView
from gpuscaler.model.formatting import abbreviate
from gpuscaler.model.group import Mode
from gpuscaler.model.node_template import NodeTemplate
from gpuscaler.model.plan import Verdict
from gpuscaler.model.pod import PodRequirements
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import GIB, STORAGE, is_accelerator, rounded
from gpuscaler.model.well_known import CLUSTER_TAG, INSTANCE_TYPE, MODE_TAG, RESOURCE_TAG
from gpuscaler.model.why import Why
from gpuscaler.predict.draft import NODE, TAG, TEMPLATE
from gpuscaler.schedule.filters import existing_node_info, why_constraints_fail, why_too_small

_TAKEN = Why(Reason.GROUP_AT_MAXIMUM, "has no room left within the limits")
_NEAREST_FIRST = (
    Reason.COST_LIMIT,
    Reason.GROUP_AT_MAXIMUM,
    Reason.PREDICTION_WRONG,
    Reason.TOO_LARGE,
    Reason.TAINT_NOT_TOLERATED,
    Reason.MAY_LAND_ELSEWHERE,
)
_FARTHEST_LAST = (Reason.AFFINITY_MISMATCH, Reason.SELECTOR_MISMATCH, Reason.RESOURCE_NOT_OFFERED)
_GROUPS_NAMED = 3
MAX_CORDONED = 3
_NAMES_THE_HARDWARE = ("/instance-type", "/gpu.product", "/gpu.memory", "/gpu.machine")
_ON_ANY_GPU_NODE = (
    *("kubernetes.io/", "beta.", "topology.", "feature.node.", "nvidia.com/gpu", "k8s.amazonaws.com/"),
    "eks.amazonaws.com/capacityType",
)


def why_group_cannot_run(pod_class: PodClass, group: GroupView, placement: Placement) -> Why | None:
    """The message continues "the group ..."."""
    node_template, requirements = group.node_template, pod_class.requirements
    if node_template is None:
        return group.launch_blocker
    node_info = group.template_node
    if node_template.why_no_devices and any(
        _maker(name) in map(_maker, node_template.hardware) for name in requirements.requests
    ):
        return why_constraints_fail(requirements, node_info) or node_template.why_no_devices
    small = None if node_info.holds(requirements.requests) else _why_too_small(requirements, node_template)
    if small and small.reason is Reason.RESOURCE_NOT_OFFERED:
        return small
    return (
        why_constraints_fail(requirements, node_info)
        or small
        or why_rejected(requirements, node_template)
        or _why_not_a_fraction(requirements, node_template, placement.view)
        or _why_disproved(pod_class, group)
        or _why_not_paid(pod_class, group, placement)
        or placement.scheduler_state.topology.why_not(
            pod_class.pods[0], placement.next_of(group) if requirements.spread else node_info
        )
    )


def _why_not_paid(pod_class: PodClass, group: GroupView, placement: Placement) -> Why | None:
    for other in () if group.asg.reservation else placement.view.groups:
        forbids = other.asg.reservation and not other.settings.paid_fallback
        if forbids and other.node_template and not why_group_cannot_run(pod_class, other, placement):
            return Why(Reason.NO_PAID_FALLBACK, f"is paid capacity, and paidFallback is false for group {other.name}")
    return None


def why_rejected(requirements: PodRequirements, node_template: NodeTemplate) -> Why | None:
    for name in node_template.one_at_most:
        if (count := requirements.most_to_a_container.get(name, 0)) > 1:
            return Why(
                Reason.REQUEST_WOULD_BE_REJECTED,
                f"shares its GPUs with failRequestsGreaterThanOne, so the kubelet would fail a container that asks "
                f"for {count} {name}; ask for 1, or switch that off",
            )
    return None


def _maker(resource: str) -> str:
    return resource.partition("/")[0]


def _why_too_small(requirements: PodRequirements, node_template: NodeTemplate) -> Why | None:
    if not (short := why_too_small(requirements.requests, node_template.room)):
        return None
    reason, message, name = short.reason, short.message, short.subject
    if reason is Reason.RESOURCE_NOT_OFFERED and not is_accelerator(name):
        message += f"; if something adds it after boot, declare it with the tag {RESOURCE_TAG}{name}"
    elif taken := node_template.daemons.get(name):
        message += (
            f" (DaemonSets take {rounded(name, taken)} of {rounded(name, node_template.allocatable.get(name, 0))})"
        )
    if name == STORAGE and node_template.volume_gib and node_template.sources.get(name) != TAG:
        # A tenth of each added GiB is kept free for eviction.
        needed = node_template.volume_gib + math.ceil(
            (requirements.requests[name] - node_template.room.get(name, 0)) / GIB / 0.88
        )
        message += f", on a {node_template.volume_gib} GiB volume. A volume of {needed} GiB would fit it"
    return short._replace(message=message)


def _why_not_a_fraction(requirements: PodRequirements, node_template: NodeTemplate, view: ClusterView) -> Why | None:
    """A fraction advertises itself as one whole GPU, so only a pod that singles it out may be given one."""
    if not node_template.fractional:
        return None
    terms = [term.labels for term in requirements.node_affinity or () if term.matches("", node_template.variants[0])]
    asked = [each for selector in (requirements.node_selector, *terms) for each in selector]
    wholes = [
        labels
        for group in view.groups
        if group.node_template and not group.node_template.fractional
        for labels in group.node_template.variants
    ]
    for each in asked:
        if each.key.endswith(_NAMES_THE_HARDWARE) and (each.operator == "In" or not any(map(each.matches, wholes))):
            return None
        picks = each.operator in ("In", "Exists") and node_template.sources.get(each.key) in (TEMPLATE, TAG, NODE)
        if picks and not each.key.startswith(_ON_ANY_GPU_NODE) and not any(map(each.matches, wholes)):
            return None
    return Why(
        Reason.FRACTIONAL_GPU,
        f"has only a fraction of a GPU; a pod that wants one must select it, as by {INSTANCE_TYPE}",
    )


def blocked_verdict(pod_class: PodClass, placement: Placement) -> tuple[Verdict, Why]:
    view, refusals, theirs = placement.view, [], []
    for group in view.groups:
        why = why_group_cannot_run(pod_class, group, placement)
        if group.asg.mode is Mode.SCALE:
            refusals.append((why is not None, group, why or placement.why_no_more(group) or _TAKEN))
        elif why is None:
            theirs.append(group)
    if theirs and all(unsuited for unsuited, _, _ in refusals):
        asg = theirs[0].asg
        message = f"only group {asg.name} can serve it, and its mode is {asg.mode}; {MODE_TAG}=scale would launch it"
        return Verdict.IGNORED, Why(Reason.NOT_IN_SCALE_MODE, message)
    if not refusals and view.groups and view.groups[0].node_template:
        refusals = [(True, group, why_group_cannot_run(pod_class, group, placement) or _TAKEN) for group in view.groups]
    if not refusals:
        tags = f"{CLUSTER_TAG}={view.settings.cluster or '<cluster>'} and {MODE_TAG}=scale"
        return Verdict.BLOCKED, Why(Reason.NO_GROUPS, f"no group is ours to scale; tag one with {tags}")
    refusals.sort(key=lambda each: (each[0], miss_rank(each[2]), each[1].price or 0))
    _, nearest, why = refusals[0]
    if why.reason is Reason.COST_LIMIT and nearest.price:
        placement.unaffordable.append(nearest.price)
    hint = (
        suggestion(pod_class.requirements, nearest, view)
        if why.reason is Reason.TOO_LARGE and why.subject != STORAGE
        else ""
    )
    return Verdict.BLOCKED, Why(why.reason, listed([(group, why) for _, group, why in refusals]) + hint)


def listed(refusals: Sequence[tuple[GroupView, Why]]) -> str:
    named = [f"group {group.name} {why.message}" for group, why in refusals[:_GROUPS_NAMED]]
    if len(refusals) > _GROUPS_NAMED:
        named.append(f"the other {len(refusals) - _GROUPS_NAMED} cannot take it either")
    return "; ".join(named)


def miss_rank(why: Why) -> int:
    if why.reason in _NEAREST_FIRST:
        return _NEAREST_FIRST.index(why.reason)
    return len(_NEAREST_FIRST) + (1 + _FARTHEST_LAST.index(why.reason) if why.reason in _FARTHEST_LAST else 0)


def _why_disproved(pod_class: PodClass, group: GroupView) -> Why | None:
    """A node that came while the pod waited, and stands idle because the pod does not fit it, disproves the
    prediction. The next would be no better, and launching on would fill the group."""
    since = pod_class.pods[0].created
    later = [each for each in group.nodes if each.node and since and (each.node.created or since) > since]
    if len(cordoned := [each.name for each in later if each.why.reason is Reason.CORDONED]) >= MAX_CORDONED:
        return Why(
            Reason.PREDICTION_WRONG, f"launched {abbreviate(cordoned)} while the pod waited, and each was cordoned"
        )
    for node_view in later:
        if node_view.idle and node_view.usable and node_view.node and node_view.instance.current:
            node_info = existing_node_info(node_view.node, (pod for pod in node_view.pods if pod.is_daemon), group.name)
            barred = (
                None if node_view.within_startup_timeout else why_constraints_fail(pod_class.requirements, node_info)
            )
            small = why_too_small(pod_class.requirements.requests, node_info.free)
            if why := barred or small:
                fix = "correct the group's node-template tags"
                return Why(Reason.PREDICTION_WRONG, f"launched {node_view.name}, which {why.message}; {fix}")
    return None
