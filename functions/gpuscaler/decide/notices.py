"""Kubernetes Events: a pod is told its verdict when that has changed, and a node and its waiting pods its fault."""

from collections.abc import Iterable, Iterator

from gpuscaler.decide.members import Member
from gpuscaler.decide.pools import Pool, View
from gpuscaler.model.digests import digest
from gpuscaler.model.plan import Notice, PodReport, Verdict
from gpuscaler.model.pod import Pod
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.schedule.fit import why_barred

MAX_TOLD = 2000
"""Of more subjects than this, the others are told as these are resolved."""
_MOST_PODS_TOLD = 100
_REASONS = {Verdict.LAUNCH: "NodeLaunched", Verdict.WAIT: "WaitingForNode", Verdict.BLOCKED: "NoNodePossible"}


def pod_notices(reports: Iterable[PodReport], snapshot: Snapshot) -> list[Notice]:
    """One for each pod, whether or not it has been told so already."""
    uids = {pod.key: pod.uid for pod in snapshot.cluster.pods if not pod.node and pod.uid}
    notices: list[Notice] = []
    for report in reports:
        if report.verdict in _REASONS and report.name in uids and len(notices) < MAX_TOLD:
            blocked = report.verdict is Verdict.BLOCKED
            gist = _gist(report.verdict, f"{report.why.reason} {half_hour(snapshot)}" if blocked else str(report.group))
            notices.append(
                Notice(
                    "Pod", report.name, uids[report.name], _REASONS[report.verdict], report.why.message, blocked, gist
                )
            )
    return notices


def fault_notices(view: View, reports: Iterable[PodReport]) -> Iterator[Notice]:
    ours = {report.name for report in reports if report.verdict in _REASONS}
    waiting = [pod for pod in view.snapshot.cluster.pods if not pod.node and pod.uid and pod.key in ours]
    told: set[str] = set()
    for pool, member in ((each, member) for each in view.pools for member in each.members if member.sick):
        reason, message = member.report().why
        if member.node:
            # `kubectl describe node` looks for Events whose uid is the node's name, as the kubelet writes them.
            yield Notice(
                "Node", member.name, member.name, reason, message, True, _gist(reason, str(half_hour(view.snapshot)))
            )
        for pod in waiting if pool.shape else ():
            if len(told) < _MOST_PODS_TOLD and pod.uid not in told and _waited_for(pod, member, pool):
                told.add(pod.uid)
                said = f"a node that it waited for has failed: {message}"
                yield Notice("Pod", pod.key, pod.uid, "NodeFailed", said, True, _gist(member.instance.id), "/fault")


def _waited_for(pod: Pod, member: Member, pool: Pool) -> bool:
    suits = pool.blank.holds(pod.needs.requests) and not why_barred(pod.needs, pool.blank)
    return bool(suits and pod.created and (pod.created < member.deadline or member.never_worked))


def half_hour(snapshot: Snapshot) -> int:
    """Events expire after an hour, so a warning that still holds is said again."""
    return int(snapshot.now.timestamp()) // 1800


def _gist(*facts: str) -> str:
    return digest(facts, 3)
