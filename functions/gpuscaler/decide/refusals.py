"""Why a group's next node is no use to a pod, and the verdict on a pod that no group serves."""

from gpuscaler.decide.capacity import real_host
from gpuscaler.decide.demand import Kind
from gpuscaler.decide.pools import Pool, View
from gpuscaler.model.group import Mode
from gpuscaler.model.marks import CLUSTER_TAG, MODE_TAG
from gpuscaler.model.plan import NodeState, Verdict, Why
from gpuscaler.schedule.fit import expected_host, why_barred, why_too_small

_NEAREST_FIRST = ("GroupAtMaximum", "PredictionWrong", "TooLarge", "TaintNotTolerated", "MayLandElsewhere")
_FARTHEST_LAST = ("AffinityMismatch", "SelectorMismatch", "ResourceNotOffered")
_GROUPS_NAMED = 3


def why_unsuited(kind: Kind, pool: Pool) -> Why | None:
    """The message continues "the group ..."."""
    if pool.shape is None:
        return pool.closed
    host = expected_host(f"{pool.name}#new", pool.shape, pool.name)
    small = why_too_small(kind.needs.requests, host.free, pool.shape.notes)
    if small and small.reason == "ResourceNotOffered":
        return small
    return why_barred(kind.needs, host) or small or _why_disproved(kind, pool)


def verdict_on_unserved(kind: Kind, view: View) -> tuple[Verdict, Why]:
    refusals, theirs = [], []
    for pool in view.pools:
        why = why_unsuited(kind, pool)
        if pool.group.mode is Mode.SCALE:
            refusals.append((why is not None, pool, why or pool.closed or _at_maximum(pool)))
        elif why is None:
            theirs.append(pool)
    if theirs and all(unsuited for unsuited, _, _ in refusals):
        group = theirs[0].group
        message = (
            f"only group {group.name} can serve it, and its mode is {group.mode}; {MODE_TAG}=scale would launch it"
        )
        return Verdict.IGNORED, Why("NotInScaleMode", message)
    if not refusals:
        tags = f"{CLUSTER_TAG}={view.settings.cluster or '<cluster>'} and {MODE_TAG}=scale"
        return Verdict.BLOCKED, Why("NoGroups", f"no group is ours to scale; tag one with {tags}")
    refusals.sort(key=lambda each: (each[0], _distance(each[2]), each[1].price or 0))
    named = [f"group {pool.name} {why.message}" for _, pool, why in refusals[:_GROUPS_NAMED]]
    if len(refusals) > _GROUPS_NAMED:
        named.append(f"the other {len(refusals) - _GROUPS_NAMED} cannot take it either")
    return Verdict.BLOCKED, Why(refusals[0][2].reason, "; ".join(named))


def _at_maximum(pool: Pool) -> Why:
    return Why("GroupAtMaximum", f"is at its maximum size of {pool.group.maximum}; raise MaxSize")


def _distance(why: Why) -> int:
    if why.reason in _NEAREST_FIRST:
        return _NEAREST_FIRST.index(why.reason)
    return len(_NEAREST_FIRST) + (1 + _FARTHEST_LAST.index(why.reason) if why.reason in _FARTHEST_LAST else 0)


def _why_disproved(kind: Kind, pool: Pool) -> Why | None:
    """A node that came while the pod waited, and stands idle because the pod does not fit it, disproves the
    prediction. The next would be no better, and launching on would fill the group."""
    since = min((pod.created for pod in kind.pods if pod.created), default=None)
    for member in pool.members:
        if member.state is NodeState.IDLE and member.node and since and (member.node.created or since) > since:
            host = real_host(member.node, (pod for pod in member.pods if pod.is_daemon), pool.name)
            barred = None if member.young else why_barred(kind.needs, host)
            if why := barred or why_too_small(kind.needs.requests, host.free, {}):
                cure = "correct the group's node-template tags"
                return Why("PredictionWrong", f"launched {member.name}, which {why.message}; {cure}")
    return None
