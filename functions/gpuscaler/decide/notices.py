"""Kubernetes Events: a pod is told its verdict when that has changed."""

from collections.abc import Iterable
from hashlib import blake2b

from gpuscaler.model.plan import Notice, PodReport, Verdict
from gpuscaler.model.snapshot import Snapshot

MAX_TOLD = 2000
"""Of more subjects than this, the others are told as these are resolved."""
_REASONS = {Verdict.LAUNCH: "NodeLaunched", Verdict.WAIT: "WaitingForNode", Verdict.BLOCKED: "NoNodePossible"}


def pod_notices(reports: Iterable[PodReport], snapshot: Snapshot) -> list[Notice]:
    """One for each pod, whether or not it has been told so already."""
    uids = {pod.key: pod.uid for pod in snapshot.cluster.pods if not pod.node and pod.uid}
    notices: list[Notice] = []
    for report in reports:
        if report.verdict in _REASONS and report.name in uids and len(notices) < MAX_TOLD:
            blocked = report.verdict is Verdict.BLOCKED
            gist = digest(
                report.verdict, f"{report.why.reason} {half_hour(snapshot)}" if blocked else str(report.group)
            )
            notices.append(
                Notice(
                    "Pod", report.name, uids[report.name], _REASONS[report.verdict], report.why.message, blocked, gist
                )
            )
    return notices


def half_hour(snapshot: Snapshot) -> int:
    """Events expire after an hour, so a warning that still holds is said again."""
    return int(snapshot.now.timestamp()) // 1800


def digest(*facts: str) -> str:
    return blake2b(repr(tuple(map(str, facts))).encode(), digest_size=3).hexdigest()
