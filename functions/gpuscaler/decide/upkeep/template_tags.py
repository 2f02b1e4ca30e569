"""Keep a group's Cluster Autoscaler node-template tags in line with its predicted node."""

from collections.abc import Iterator

from gpuscaler.decide.view.cluster import GroupView
from gpuscaler.errors import InputError
from gpuscaler.model import well_known
from gpuscaler.model.actions import Tag
from gpuscaler.model.constraints import EFFECTS
from gpuscaler.model.dra import DEVICES
from gpuscaler.model.formatting import abbreviate, pluralize
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.gpu_labels import GPU_LABELS, SETTABLE_LABELS
from gpuscaler.model.group import Mode
from gpuscaler.model.node_template import NodeTemplate
from gpuscaler.model.own_tags import mark_for, own_tags
from gpuscaler.model.plan import Finding, Severity
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import format_quantity, is_accelerator, is_extended, parse_quantity
from gpuscaler.model.well_known import MAX_TAGS
from gpuscaler.model.why import Why
from gpuscaler.predict.draft import HARDWARE, NODE, TAG, TEMPLATE
from gpuscaler.schedule.devices import free_counts

MAX_KEY = 128

_NOT_WORTH_A_TAG = (
    *("kubernetes.io/", "beta.kubernetes.io/", "node.kubernetes.io/instance-type", "topology.", "failure-domain."),
    *("nvidia.com/gpu.deploy.", "nvidia.com/cuda", "nvidia.com/gpu.machine", "nvidia.com/vgpu", "k8s.io/"),
    *("eks.amazonaws.com/sourceLaunchTemplate", "eks.amazonaws.com/nodegroup-image"),
)
"""Cluster Autoscaler makes these itself, or no pod selects on them."""
_MOST_SELECTED = ("nvidia.com/gpu.product", "nvidia.com/gpu.memory", "nvidia.com/gpu.present")


def retag(group: GroupView) -> Iterator[Tag | Finding]:
    """Return the change that brings the group's tags up to date, and report tags that exceed AWS's limits."""
    asg, node_template = group.asg, group.node_template
    if asg.mode is Mode.OBSERVE or not group.settings.write_tags or not node_template or asg.deleting:
        return
    ours = own_tags(asg.tags)
    corrected = _corrections(node_template, {key: value for key, value in asg.tags.items() if key not in ours})
    # A corrected count becomes ours, so that it follows the config from then on. A corrected 0 stays theirs.
    taken_over = corrected.keys() & dict(_wanted(node_template)).keys()
    theirs = asg.tags.keys() - ours.keys() - taken_over - {well_known.OWN_TAGS_TAG}
    wanted = {key: value for key, value in _wanted(node_template) if key not in theirs}
    if any(bootstrap.unreadable for bootstrap in asg.bootstraps):
        # What cannot be read may still be true, so only the device counts change and startup taints go.
        wanted |= {
            key: value
            for key, value in ours.items()
            if not is_accelerator(key.removeprefix(well_known.RESOURCE_TAG)) and not _is_startup_taint_tag(key, group)
        }
    room = MAX_TAGS - sum(not key.startswith("aws:") for key in theirs) - 1
    kept = dict([(key, value) for key, value in wanted.items() if len(key) <= MAX_KEY][: max(0, room)])
    goal = kept | ({well_known.OWN_TAGS_TAG: mark_for(kept)} if kept else {}) | corrected
    if len(theirs | goal.keys()) - sum(key.startswith("aws:") for key in theirs) > MAX_TAGS:
        # There is no room for the own-tags tag, but a correction needs no new tag.
        goal = corrected
    changed = {key: value for key, value in goal.items() if asg.tags.get(key) != value}
    stale = sorted(key for key in (*ours, well_known.OWN_TAGS_TAG) if key in asg.tags and key not in goal)
    if changed or stale:
        yield Tag(
            asg.name,
            FrozenDict(changed),
            tuple(stale),
            Why(Reason.TAGS_OUT_OF_DATE, _described(asg.name, changed, stale)),
        )
    if left_out := [key.removeprefix(well_known.TEMPLATE_TAG) for key in wanted if key not in goal]:
        message = (
            f"group {asg.name}: AWS allows {MAX_TAGS} tags, with keys of up to {MAX_KEY} characters, "
            f"so these are left out: {abbreviate(left_out, 12)}"
        )
        yield Finding(f"group/{asg.name}", Severity.WARNING, Why(Reason.TAG_LIMIT, message))


def _is_startup_taint_tag(key: str, group: GroupView) -> bool:
    taint = key.removeprefix(well_known.TAINT_TAG)
    return taint != key and well_known.is_startup_taint(taint, group.settings.startup_taints)


def _wanted(node_template: NodeTemplate) -> Iterator[tuple[str, str]]:
    """Yield the tags that describe the node, most important first."""
    # Without a 0, Cluster Autoscaler would take the physical count for a name that the node does not advertise.
    resources = dict.fromkeys(node_template.hardware, 0) | _offered(node_template)
    tags = [
        (well_known.RESOURCE_TAG + name, format_quantity(name, value), is_extended(name))
        for name, value in resources.items()
    ]
    yield from ((key, value) for key, value, device in tags if device)
    by_key = {
        taint.key: taint
        for taint in sorted(node_template.taints, key=lambda taint: taint.effect == EFFECTS[-1], reverse=True)
    }
    yield from ((well_known.TAINT_TAG + key, f"{taint.value}:{taint.effect}") for key, taint in sorted(by_key.items()))
    labels = {key: value for key, value in sorted(node_template.labels.items()) if _is_worth_a_tag(key, node_template)}
    stated = {key for key in labels if node_template.sources.get(key) in (TEMPLATE, TAG) and key not in GPU_LABELS}
    yield from ((well_known.LABEL_TAG + key, value) for key, value in labels.items() if key in stated)
    yield from ((key, value) for key, value, device in tags if not device)
    for key in sorted(labels.keys() - stated, key=_rank):
        yield well_known.LABEL_TAG + key, labels[key]


def _offered(node_template: NodeTemplate) -> dict[str, int]:
    """Return what plain requests can get on the node, be it from a device plugin or through a DeviceClass."""
    served = free_counts(node_template.devices, frozenset())
    return {name: count for name, count in served.items() if name != DEVICES} | node_template.allocatable


def _rank(label: str) -> tuple[int, int, str]:
    """Rank a label that no template states by how likely a pod is to select on it."""
    if label in SETTABLE_LABELS:
        return 1 if label in GPU_LABELS else 3, SETTABLE_LABELS.index(label), label
    return 0 if label in _MOST_SELECTED else 4 if "nvidia.com/" in label else 2, 0, label


def _is_worth_a_tag(key: str, node_template: NodeTemplate) -> bool:
    if key.startswith("feature.node.kubernetes.io/") and node_template.sources.get(key) == NODE:
        return "10de" in key
    return node_template.sources.get(key) != HARDWARE and not key.startswith(_NOT_WORTH_A_TAG)


def _corrections(node_template: NodeTemplate, theirs: dict[str, str]) -> dict[str, str]:
    """Return new values for an operator's device counts that the sharing config contradicts.

    No other tag of an operator's is ever changed.
    """
    corrected = {}
    for key, value in theirs.items() if node_template.configured and not node_template.why_no_devices else ():
        name = key.removeprefix(well_known.RESOURCE_TAG)
        if key != name and name.startswith("nvidia.com/") and is_accelerator(name):
            true = _offered(node_template).get(name, 0)
            try:
                if parse_quantity(name, value) == true:
                    continue
            except InputError:
                pass
            corrected[key] = str(true)
    return corrected


def _described(group: str, changed: dict[str, str], stale: list[str]) -> str:
    def short(key: str) -> str:
        return key.removeprefix(well_known.TEMPLATE_TAG)

    written = [f"{short(key)}={value}" for key, value in changed.items() if key != well_known.OWN_TAGS_TAG]
    steps = [f"set {pluralize(len(written), 'tag')} ({abbreviate(written, 2)})"] if written else []
    steps += [f"delete {abbreviate([short(key) for key in stale])}"] if stale else []
    return f"{' and '.join(steps) or 'note which tags are ours'} on group {group}"
