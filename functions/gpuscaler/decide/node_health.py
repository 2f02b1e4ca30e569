"""The annotations that time a node's health, the findings about it, and clearing the pods that its kubelet refused."""

from collections.abc import Iterator

from gpuscaler.decide.members import Member
from gpuscaler.decide.pools import Pool, View
from gpuscaler.diagnose.agent import stale_complaint
from gpuscaler.diagnose.checkup import difference
from gpuscaler.model import marks
from gpuscaler.model.actions import DeletePod, Mark
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.plan import Finding, Severity
from gpuscaler.model.why import Why
from gpuscaler.wire.fields import stamp

_MOST_DELETIONS = 50


def note_health(view: View) -> Iterator[Mark | Finding]:
    for pool in view.pools:
        for member in pool.members:
            yield from _findings(pool, member)
            in_service = member.instance.lifecycle == "InService" and not member.instance.ending
            if pool.is_ours and in_service and not member.doom:
                yield from _timers(member)


def _timers(member: Member) -> Iterator[Mark]:
    def mark(reason: str, fact: str, key: str, value: str | None) -> Mark:
        why = Why(reason, f"note that {member.name} {fact}")
        return Mark(member.group.name, member.name, why, annotations=Frozen({key: value}))

    if member.node is None:
        return
    if member.sick and not member.timer(marks.UNHEALTHY_SINCE):
        yield mark("BecameUnhealthy", "is unhealthy", marks.UNHEALTHY_SINCE, stamp(member.now))
    elif not member.sick and marks.UNHEALTHY_SINCE in member.node.annotations:
        yield mark("NoLongerUnhealthy", "is no longer unhealthy", marks.UNHEALTHY_SINCE, None)
    if member.usable and member.young and marks.USABLE not in member.node.annotations:
        yield mark("BecameUsable", "has started", marks.USABLE, stamp(member.now))


def _findings(pool: Pool, member: Member) -> Iterator[Finding]:
    subject, shape = f"node/{member.name}", pool.shape_of(member.instance)
    if member.why.reason in ("DriverUpgradeFailed", "CordonedAndBroken"):
        yield Finding(subject, Severity.ERROR, member.report().why)
    if not member.usable or member.node is None:
        return
    if complaint := stale_complaint(member.node, member.pods):
        message = f"{member.name} {complaint}, but has worked since, so the condition is passed over"
        yield Finding(subject, Severity.WARNING, Why("StaleCondition", message))
    if shape and not shape.futile and member.instance.current and (how := difference(member.node, shape)):
        cause = "its plugin may still run an earlier config, or a tag may be wrong"
        yield Finding(subject, Severity.WARNING, Why("DiffersFromPrediction", f"{member.name} {how}; {cause}"))


def delete_refused_pods(view: View) -> Iterator[DeletePod]:
    """A ReplicaSet has made another pod, and would leave these to pile up. A Job's failed pod is its record."""
    groups = {member.name: pool.name for pool in view.pools if pool.is_ours for member in pool.members}
    refused = [
        pod
        for pod in view.snapshot.cluster.pods
        if pod.refused_by_kubelet
        and pod.node in groups
        and not pod.deleting
        and pod.owner
        and pod.owner.kind == "ReplicaSet"
    ]
    for pod in refused[:_MOST_DELETIONS]:
        why = Why("RefusedByKubelet", f"delete {pod.key}, which the kubelet refused ({pod.reason})")
        yield DeletePod(groups[pod.node], pod.key, why)
