"""Why a group's next node cannot run a pod. Each message continues "the group ..."."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.placement.pod_classes import PodClass
from gpuscaler.decide.view.cluster import ClusterView, GroupView
from gpuscaler.decide.view.node import NodeView
from gpuscaler.model.formatting import abbreviate
from gpuscaler.model.gpu_labels import GPU_LABELS, GPU_MEMORY, SETTABLE_LABELS
from gpuscaler.model.group import Mode
from gpuscaler.model.node_template import NodeTemplate
from gpuscaler.model.pod import PodRequirements
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import GIB, STORAGE, is_accelerator, rounded
from gpuscaler.model.well_known import AWS_TOPOLOGY, INSTANCE_TYPE, LABEL_TAG, MODE_TAG, RESOURCE_TAG, UNKNOWN_VALUE
from gpuscaler.model.why import Why
from gpuscaler.predict.draft import NODE, TAG, TEMPLATE
from gpuscaler.schedule.allocator import Allocation
from gpuscaler.schedule.devices import allocation
from gpuscaler.schedule.filters import NodeInfo, existing_node_info, why_constraints_fail, why_too_small

MAX_CORDONED = 3
_NAMES_THE_HARDWARE = (
    "/instance-type",
    "/gpu.product",
    "/gpu.memory",
    "/gpu.machine",
    "/instance-family",
    "/instance-gpu-memory",
)
_ON_ANY_GPU_NODE = (
    *("kubernetes.io/", "beta.", "topology.", "feature.node.", "nvidia.com/gpu", "k8s.amazonaws.com/"),
    *("eks.amazonaws.com/capacityType", *SETTABLE_LABELS),
)


def why_group_cannot_run(pod_class: PodClass, group: GroupView, placement: Placement) -> Why | None:
    node_template, requirements = group.node_template, pod_class.requirements
    if node_template is None:
        return group.launch_blocker
    node_info = group.template_node
    if node_template.why_no_devices and any(
        _maker(name) in map(_maker, node_template.hardware) for name in requirements.requests
    ):
        return why_constraints_fail(requirements, node_info) or node_template.why_no_devices
    if requirements.device_claims and (why := _why_claims_fail(requirements, group, placement)):
        return why
    small = None if node_info.holds(requirements.requests) else _why_too_small(requirements, node_template, node_info)
    if small and small.reason is Reason.RESOURCE_NOT_OFFERED:
        return small
    return (
        _with_missing_label(why_constraints_fail(requirements, node_info), requirements, group)
        or small
        or _why_rejected(requirements, node_template)
        or _why_not_a_fraction(requirements, node_template, placement.view)
        or _why_disproved(pod_class, group)
        or _why_landed_badly(pod_class, group, placement)
        or _why_not_paid(pod_class, group, placement)
        or placement.scheduler_state.topology.why_not(
            pod_class.pods[0], placement.next_node(group) if requirements.spread else node_info
        )
        or _why_unsure(requirements, group)
    )


def _why_claims_fail(requirements: PodRequirements, group: GroupView, placement: Placement) -> Why | None:
    """Say why the group's next node cannot serve the claims, as whichever of its instance types it comes."""
    node = group.template_node
    why = why_constraints_fail(requirements, node) or placement.scheduler_state.why_no_devices(requirements, node)
    if why and why.reason is Reason.NO_MATCHING_DEVICE and group.node_template and group.node_template.why_no_devices:
        return group.node_template.why_no_devices
    for name, found in () if why else _allocations(requirements, group).items():
        if isinstance(found, Why):
            return Why(Reason.MAY_LAND_ELSEWHERE, f"may launch as {name}, which {found.message}")
    return _with_missing_label(why, requirements, group)


def is_unsure_of(pod_class: PodClass, node: NodeInfo, placement: Placement) -> bool:
    """Tell whether a node on its way has yet to show that it serves the claims. Other pods get its room first."""
    if not (requirements := pod_class.requirements).device_claims:
        return False
    found = allocation(requirements, node.devices, node.taken)
    groups = (group for group in placement.view.groups if group.name == node.group and group.node_template)
    return isinstance(found, Allocation) and found.is_unsure and any(_why_unsure(requirements, each) for each in groups)


def _why_unsure(requirements: PodRequirements, group: GroupView) -> Why | None:
    found = _allocations(requirements, group).values() if requirements.device_claims else ()
    if not found or not all(isinstance(each, Allocation) and each.is_unsure for each in found):
        return None
    return Why(Reason.DEVICES_UNKNOWN, "has devices of which a claim asks what is not known before a node shows it")


def _allocations(requirements: PodRequirements, group: GroupView) -> dict[str, Allocation | Why]:
    by_type = {name: group.node_templates[name].devices for name in group.asg.types}
    return {
        name: allocation(requirements, node, frozenset(node.taken if node else ())) for name, node in by_type.items()
    }


def _with_missing_label(why: Why | None, requirements: PodRequirements, group: GroupView) -> Why | None:
    """Add to a selector's mismatch why the group lacks a label that gpuscaler could set."""
    if not why or why.reason not in (Reason.SELECTOR_MISMATCH, Reason.AFFINITY_MISMATCH):
        return why
    rules = (*requirements.node_selector, *(rule for term in requirements.node_affinity or () for rule in term.labels))
    labels = group.template_node.variants[0]
    for key in (rule.key for rule in rules if rule.key in SETTABLE_LABELS and not rule.matches(labels)):
        if key in labels:
            continue
        if key not in GPU_LABELS and not group.settings.karpenter_labels:
            cause = "the setting karpenterLabels gives nodes that label"
        elif group.asg.mode is Mode.OBSERVE:
            cause = f"gpuscaler sets {key} once {MODE_TAG} is assist or scale"
        else:
            cause = f"no one value of {key} is known for it, which the tag {LABEL_TAG}{key} can state"
        return why._replace(message=f"{why.message} ({cause})")
    return why


def _why_not_paid(pod_class: PodClass, group: GroupView, placement: Placement) -> Why | None:
    for other in () if group.asg.reservation else placement.view.groups:
        forbids = other.asg.reservation and not other.settings.paid_fallback
        if forbids and other.node_template and not why_group_cannot_run(pod_class, other, placement):
            return Why(Reason.NO_PAID_FALLBACK, f"is paid capacity, and paidFallback is false for group {other.name}")
    return None


def _why_rejected(requirements: PodRequirements, node_template: NodeTemplate) -> Why | None:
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


def _why_too_small(requirements: PodRequirements, node_template: NodeTemplate, node: NodeInfo) -> Why | None:
    if not (short := why_too_small(requirements.requests, node.free)):
        return None
    reason, message, name = short.reason, short.message, short.subject
    if reason is Reason.RESOURCE_NOT_OFFERED and name in node_template.why_not_offered:
        message += f": {node_template.why_not_offered[name]}"
    elif reason is Reason.RESOURCE_NOT_OFFERED and not is_accelerator(name):
        message += f"; if something adds it after boot, declare it with the tag {RESOURCE_TAG}{name}"
    elif taken := node_template.daemons.get(name):
        whole = rounded(name, node_template.allocatable.get(name, 0))
        message += f" (DaemonSets take {rounded(name, taken)} of {whole}: {_largest_daemons(name, node_template)})"
    if name == STORAGE and node_template.volume_gib and node_template.sources.get(name) != TAG:
        # A tenth of each added GiB is kept free for eviction.
        needed = node_template.volume_gib + math.ceil(
            (requirements.requests[name] - node_template.room.get(name, 0)) / GIB / 0.88
        )
        message += f", on a {node_template.volume_gib} GiB volume. A volume of {needed} GiB would fit it"
    return short._replace(message=message)


def _largest_daemons(resource: str, node_template: NodeTemplate) -> str:
    takers = sorted((-own[resource], key) for key, own in node_template.daemons_by_name.items() if own.get(resource))
    return abbreviate([f"{rounded(resource, -amount)} for {key}" for amount, key in takers])


def _why_not_a_fraction(requirements: PodRequirements, node_template: NodeTemplate, view: ClusterView) -> Why | None:
    """Give a fractional GPU only to a pod that selects it, since it is advertised as one whole GPU."""
    if not node_template.fractional:
        return None
    selectors = [
        term.labels for term in requirements.node_affinity or () if term.matches("", node_template.variants[0])
    ]
    asked = [term for selector in (requirements.node_selector, *selectors) for term in selector]
    wholes = [
        labels
        for group in view.groups
        if group.node_template and not group.node_template.fractional
        for labels in group.node_template.variants
    ]
    for term in asked:
        if term.key == GPU_MEMORY and term.operator in ("In", "Gt", "Lt"):
            return None
        if term.key.endswith(_NAMES_THE_HARDWARE) and (term.operator == "In" or not any(map(term.matches, wholes))):
            return None
        picks = term.operator in ("In", "Exists") and node_template.sources.get(term.key) in (TEMPLATE, TAG, NODE)
        if picks and not term.key.startswith(_ON_ANY_GPU_NODE) and not any(map(term.matches, wholes)):
            return None
    return Why(
        Reason.FRACTIONAL_GPU,
        f"has only a fraction of a GPU; a pod that wants one must select it, as by {INSTANCE_TYPE} or {GPU_MEMORY}",
    )


def _why_disproved(pod_class: PodClass, group: GroupView) -> Why | None:
    """Stop at a node that came while the pod waited and cannot take it, since the next would be no better."""
    since, requirements = pod_class.pods[0].created, pod_class.requirements
    later = [node for node in group.nodes if node.node and since and (node.node.created or since) > since]
    if len(cordoned := [node.name for node in later if node.why.reason is Reason.CORDONED]) >= MAX_CORDONED:
        message = f"launched {abbreviate(cordoned)} while the pod waited, and each was cordoned"
        return Why(Reason.PREDICTION_WRONG, message)
    for node, empty in empty_current_nodes(later):
        barred = None if node.within_startup_timeout else why_constraints_fail(requirements, empty)
        if why := barred or why_too_small(requirements.requests, empty.free):
            fix = "correct the group's node-template tags"
            return Why(Reason.PREDICTION_WRONG, f"launched {node.name}, which {why.message}; {fix}")
    return None


def _why_landed_badly(pod_class: PodClass, group: GroupView, placement: Placement) -> Why | None:
    """Stop at a node that came while the pod waited, in a part of EC2's network that the pod cannot use."""
    pod, labels = pod_class.pods[0], group.template_node.variants[0]
    keys = [term.key for term in pod.requirements.terms if term.key.startswith(AWS_TOPOLOGY)]
    if not pod.created or not any(labels.get(key, "").startswith(UNKNOWN_VALUE) for key in keys):
        return None
    later = [node for node in group.nodes if node.node and (node.node.created or pod.created) > pod.created]
    for node, empty in empty_current_nodes(later):
        if why := placement.scheduler_state.topology.why_not(pod, empty):
            message = f"launched {node.name}, which {why.message}; EC2 chooses where in its network a node goes"
            return Why(Reason.PREDICTION_WRONG, message)
    return None


def empty_current_nodes(nodes: Iterable[NodeView]) -> Iterator[tuple[NodeView, NodeInfo]]:
    """Yield the idle nodes that show what their group's next node will really offer."""
    for node in nodes:
        if node.idle and node.usable and node.node and node.instance.current:
            empty = existing_node_info(node.node, (pod for pod in node.pods if pod.is_daemon), node.asg.name)
            yield node, replace(empty, variants=(node.labels,))
