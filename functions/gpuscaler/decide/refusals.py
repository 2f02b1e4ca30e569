"""Why a group's next node is no use to a pod, and the verdict on a pod that no group serves."""

import math
from collections.abc import Sequence

from gpuscaler.decide.demand import Kind
from gpuscaler.decide.pools import Pool, View
from gpuscaler.decide.seating import Seating
from gpuscaler.decide.suggest import suggestion
from gpuscaler.model.group import Mode
from gpuscaler.model.marks import CLUSTER_TAG, INSTANCE_TYPE, MODE_TAG, RESOURCE_TAG
from gpuscaler.model.plan import Verdict
from gpuscaler.model.pod import Needs
from gpuscaler.model.resources import GIB, STORAGE, is_accelerator, rounded
from gpuscaler.model.shape import Shape
from gpuscaler.model.why import Why
from gpuscaler.model.words import some
from gpuscaler.predict.draft import NODE, TAG, TEMPLATE
from gpuscaler.schedule.fit import real_host, why_barred, why_too_small

_TAKEN = Why("GroupAtMaximum", "has no room left within the limits")
_NEAREST_FIRST = ("CostLimit", "GroupAtMaximum", "PredictionWrong", "TooLarge", "TaintNotTolerated", "MayLandElsewhere")
_FARTHEST_LAST = ("AffinityMismatch", "SelectorMismatch", "ResourceNotOffered")
_GROUPS_NAMED = 3
MOST_CORDONED = 3
_NAMES_THE_HARDWARE = ("/instance-type", "/gpu.product", "/gpu.memory", "/gpu.machine")
_ON_ANY_GPU_NODE = (
    *("kubernetes.io/", "beta.", "topology.", "feature.node.", "nvidia.com/gpu", "k8s.amazonaws.com/"),
    "eks.amazonaws.com/capacityType",
)


def why_unsuited(kind: Kind, pool: Pool, seating: Seating) -> Why | None:
    """The message continues "the group ..."."""
    shape, needs = pool.shape, kind.needs
    if shape is None:
        return pool.closed
    host = pool.blank
    if shape.futile and any(_maker(name) in map(_maker, shape.hardware) for name in needs.requests):
        return why_barred(needs, host) or shape.futile
    small = None if host.holds(needs.requests) else _why_too_small(needs, shape)
    if small and small.reason == "ResourceNotOffered":
        return small
    return (
        why_barred(needs, host)
        or small
        or why_rejected(needs, shape)
        or _why_not_a_fraction(needs, shape, seating.view)
        or _why_disproved(kind, pool)
        or _why_not_paid(kind, pool, seating)
        or seating.layout.topology.why_not(kind.pods[0], seating.next_of(pool) if needs.spread else host)
    )


def _why_not_paid(kind: Kind, pool: Pool, seating: Seating) -> Why | None:
    for other in () if pool.group.reservation else seating.view.pools:
        forbids = other.group.reservation and not other.settings.paid_fallback
        if forbids and other.shape and not why_unsuited(kind, other, seating):
            return Why("NoPaidFallback", f"is paid capacity, and paidFallback is false for group {other.name}")
    return None


def why_rejected(needs: Needs, shape: Shape) -> Why | None:
    for name in shape.one_at_most:
        if (count := needs.most_to_a_container.get(name, 0)) > 1:
            return Why(
                "RequestWouldBeRejected",
                f"shares its GPUs with failRequestsGreaterThanOne, so the kubelet would fail a container that asks "
                f"for {count} {name}; ask for 1, or switch that off",
            )
    return None


def _maker(resource: str) -> str:
    return resource.partition("/")[0]


def _why_too_small(needs: Needs, shape: Shape) -> Why | None:
    if not (short := why_too_small(needs.requests, shape.room)):
        return None
    name, (reason, message) = short
    if reason == "ResourceNotOffered" and not is_accelerator(name):
        message += f"; if something adds it after boot, declare it with the tag {RESOURCE_TAG}{name}"
    elif taken := shape.daemons.get(name):
        message += f" (DaemonSets take {rounded(name, taken)} of {rounded(name, shape.allocatable.get(name, 0))})"
    if name == STORAGE and shape.volume_gib and shape.sources.get(name) != TAG:
        # A tenth of each added GiB is kept free for eviction.
        needed = shape.volume_gib + math.ceil((needs.requests[name] - shape.room.get(name, 0)) / GIB / 0.88)
        message += f", on a {shape.volume_gib} GiB volume. A volume of {needed} GiB would fit it"
    return Why(reason, message)


def _why_not_a_fraction(needs: Needs, shape: Shape, view: View) -> Why | None:
    """A fraction advertises itself as one whole GPU, so only a pod that singles it out may be given one."""
    if not shape.fractional:
        return None
    terms = [term.labels for term in needs.node_affinity or () if term.matches("", shape.variants[0])]
    asked = [each for selector in (needs.node_selector, *terms) for each in selector]
    wholes = [
        labels for pool in view.pools if pool.shape and not pool.shape.fractional for labels in pool.shape.variants
    ]
    for each in asked:
        if each.key.endswith(_NAMES_THE_HARDWARE) and (each.operator == "In" or not any(map(each.matches, wholes))):
            return None
        picks = each.operator in ("In", "Exists") and shape.sources.get(each.key) in (TEMPLATE, TAG, NODE)
        if picks and not each.key.startswith(_ON_ANY_GPU_NODE) and not any(map(each.matches, wholes)):
            return None
    return Why(
        "FractionalGpu", f"has only a fraction of a GPU; a pod that wants one must select it, as by {INSTANCE_TYPE}"
    )


def verdict_on_unserved(kind: Kind, seating: Seating) -> tuple[Verdict, Why]:
    view, refusals, theirs = seating.view, [], []
    for pool in view.pools:
        why = why_unsuited(kind, pool, seating)
        if pool.group.mode is Mode.SCALE:
            refusals.append((why is not None, pool, why or seating.why_no_more(pool) or _TAKEN))
        elif why is None:
            theirs.append(pool)
    if theirs and all(unsuited for unsuited, _, _ in refusals):
        group = theirs[0].group
        message = (
            f"only group {group.name} can serve it, and its mode is {group.mode}; {MODE_TAG}=scale would launch it"
        )
        return Verdict.IGNORED, Why("NotInScaleMode", message)
    if not refusals and view.pools and view.pools[0].shape:
        refusals = [(True, pool, why_unsuited(kind, pool, seating) or _TAKEN) for pool in view.pools]
    if not refusals:
        tags = f"{CLUSTER_TAG}={view.settings.cluster or '<cluster>'} and {MODE_TAG}=scale"
        return Verdict.BLOCKED, Why("NoGroups", f"no group is ours to scale; tag one with {tags}")
    refusals.sort(key=lambda each: (each[0], distance(each[2]), each[1].price or 0))
    _, nearest, why = refusals[0]
    if why.reason == "CostLimit" and nearest.price:
        seating.unaffordable.append(nearest.price)
    hint = suggestion(kind.needs, nearest, view) if why.reason == "TooLarge" and STORAGE not in why.message else ""
    return Verdict.BLOCKED, Why(why.reason, listed([(pool, why) for _, pool, why in refusals]) + hint)


def listed(refusals: Sequence[tuple[Pool, Why]]) -> str:
    named = [f"group {pool.name} {why.message}" for pool, why in refusals[:_GROUPS_NAMED]]
    if len(refusals) > _GROUPS_NAMED:
        named.append(f"the other {len(refusals) - _GROUPS_NAMED} cannot take it either")
    return "; ".join(named)


def distance(why: Why) -> int:
    if why.reason in _NEAREST_FIRST:
        return _NEAREST_FIRST.index(why.reason)
    return len(_NEAREST_FIRST) + (1 + _FARTHEST_LAST.index(why.reason) if why.reason in _FARTHEST_LAST else 0)


def _why_disproved(kind: Kind, pool: Pool) -> Why | None:
    """A node that came while the pod waited, and stands idle because the pod does not fit it, disproves the
    prediction. The next would be no better, and launching on would fill the group."""
    since = kind.pods[0].created
    later = [each for each in pool.members if each.node and since and (each.node.created or since) > since]
    if len(cordoned := [each.name for each in later if each.why.reason == "Cordoned"]) >= MOST_CORDONED:
        return Why("PredictionWrong", f"launched {some(cordoned)} while the pod waited, and each was cordoned")
    for member in later:
        if member.idle and member.usable and member.node and member.instance.current:
            host = real_host(member.node, (pod for pod in member.pods if pod.is_daemon), pool.name)
            barred = None if member.young else why_barred(kind.needs, host)
            small = why_too_small(kind.needs.requests, host.free)
            if why := barred or (small and small[1]):
                cure = "correct the group's node-template tags"
                return Why("PredictionWrong", f"launched {member.name}, which {why.message}; {cure}")
    return None
