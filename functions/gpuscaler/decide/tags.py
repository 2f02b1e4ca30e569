"""The node-template tags that a group should carry, and the change that gets it there."""

from collections.abc import Iterator

from gpuscaler.decide.pools import Pool
from gpuscaler.errors import InputError
from gpuscaler.model import marks
from gpuscaler.model.actions import Tag
from gpuscaler.model.constraints import EFFECTS
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.group import Mode
from gpuscaler.model.own_tags import mark_for, own_tags
from gpuscaler.model.plan import Finding, Severity
from gpuscaler.model.resources import amount, is_accelerator, is_extended, quantity
from gpuscaler.model.shape import Shape
from gpuscaler.model.why import Why
from gpuscaler.model.words import counted, some
from gpuscaler.predict.draft import HARDWARE, NODE, TAG, TEMPLATE

MAX_TAGS = 50
MAX_KEY = 128

_NOT_WORTH_A_TAG = (
    *("kubernetes.io/", "beta.kubernetes.io/", "node.kubernetes.io/instance-type", "topology.", "failure-domain."),
    *("nvidia.com/gpu.deploy.", "nvidia.com/cuda", "nvidia.com/gpu.machine", "nvidia.com/vgpu", "k8s.io/"),
    *("eks.amazonaws.com/sourceLaunchTemplate", "eks.amazonaws.com/nodegroup-image"),
)
"""Cluster Autoscaler makes these itself, or no pod selects on them."""
_MOST_SELECTED = ("nvidia.com/gpu.product", "nvidia.com/gpu.memory", "nvidia.com/gpu.present")


def retag(pool: Pool) -> Iterator[Tag | Finding]:
    group, shape = pool.group, pool.shape
    if group.mode is Mode.OBSERVE or not pool.settings.write_tags or not shape or group.deleting:
        return
    ours = own_tags(group.tags)
    corrected = _corrections(shape, {key: value for key, value in group.tags.items() if key not in ours})
    # A corrected count becomes ours, so that it follows the config from then on. A corrected 0 stays theirs.
    taken_over = corrected.keys() & dict(_wanted(shape)).keys()
    theirs = group.tags.keys() - ours.keys() - taken_over - {marks.OWN_TAGS_TAG}
    wanted = {key: value for key, value in _wanted(shape) if key not in theirs}
    if any(boot.unreadable for boot in group.boots):
        # What cannot be read may still be true, so only the device counts change.
        wanted |= {
            key: value for key, value in ours.items() if not is_accelerator(key.removeprefix(marks.RESOURCE_TAG))
        }
    room = MAX_TAGS - sum(not key.startswith("aws:") for key in theirs) - 1
    kept = dict([(key, value) for key, value in wanted.items() if len(key) <= MAX_KEY][: max(0, room)])
    goal = kept | ({marks.OWN_TAGS_TAG: mark_for(kept)} if kept else {}) | corrected
    if len(theirs | goal.keys()) - sum(key.startswith("aws:") for key in theirs) > MAX_TAGS:
        # No place for the mark, but a correction takes none.
        goal = corrected
    changed = {key: value for key, value in goal.items() if group.tags.get(key) != value}
    stale = sorted(key for key in (*ours, marks.OWN_TAGS_TAG) if key in group.tags and key not in goal)
    if changed or stale:
        yield Tag(
            group.name, Frozen(changed), tuple(stale), Why("TagsOutOfDate", _described(group.name, changed, stale))
        )
    if left_out := [key.removeprefix(marks.TEMPLATE_TAG) for key in wanted if key not in goal]:
        message = (
            f"group {group.name}: AWS allows {MAX_TAGS} tags, with keys of up to {MAX_KEY} characters, "
            f"so these are left out: {some(left_out, 12)}"
        )
        yield Finding(f"group/{group.name}", Severity.WARNING, Why("TagLimit", message))


def _wanted(shape: Shape) -> Iterator[tuple[str, str]]:
    """The most needed first."""
    # Without a 0, Cluster Autoscaler would take the physical count for a name that the node does not advertise.
    resources = dict.fromkeys(shape.hardware, 0) | shape.allocatable
    tags = [(marks.RESOURCE_TAG + name, quantity(name, value), is_extended(name)) for name, value in resources.items()]
    yield from ((key, value) for key, value, device in tags if device)
    by_key = {
        taint.key: taint for taint in sorted(shape.taints, key=lambda taint: taint.effect == EFFECTS[-1], reverse=True)
    }
    yield from ((marks.TAINT_TAG + key, f"{taint.value}:{taint.effect}") for key, taint in sorted(by_key.items()))
    labels = {key: value for key, value in sorted(shape.labels.items()) if _is_worth_a_tag(key, shape)}
    stated = {key for key in labels if shape.sources.get(key) in (TEMPLATE, TAG)}
    yield from ((marks.LABEL_TAG + key, value) for key, value in labels.items() if key in stated)
    yield from ((key, value) for key, value, device in tags if not device)
    for key in sorted(labels.keys() - stated, key=lambda key: (key not in _MOST_SELECTED, "nvidia.com/" in key, key)):
        yield marks.LABEL_TAG + key, labels[key]


def _is_worth_a_tag(key: str, shape: Shape) -> bool:
    if key.startswith("feature.node.kubernetes.io/") and shape.sources.get(key) == NODE:
        return "10de" in key
    return shape.sources.get(key) != HARDWARE and not key.startswith(_NOT_WORTH_A_TAG)


def _corrections(shape: Shape, theirs: dict[str, str]) -> dict[str, str]:
    """The one thing of an operator's that is changed: a device count that the sharing config contradicts."""
    corrected = {}
    for key, value in theirs.items() if shape.configured and not shape.futile else ():
        name = key.removeprefix(marks.RESOURCE_TAG)
        if key != name and name.startswith("nvidia.com/") and is_accelerator(name):
            true = shape.allocatable.get(name, 0)
            try:
                if amount(name, value) == true:
                    continue
            except InputError:
                pass
            corrected[key] = str(true)
    return corrected


def _described(group: str, changed: dict[str, str], stale: list[str]) -> str:
    def short(key: str) -> str:
        return key.removeprefix(marks.TEMPLATE_TAG)

    written = [f"{short(key)}={value}" for key, value in changed.items() if key != marks.OWN_TAGS_TAG]
    steps = [f"set {counted(len(written), 'tag')} ({some(written, 2)})"] if written else []
    steps += [f"delete {some([short(key) for key in stale])}"] if stale else []
    return f"{' and '.join(steps) or 'note which tags are ours'} on group {group}"
