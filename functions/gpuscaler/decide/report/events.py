"""Kubernetes Events: one for a pod whose verdict changed, and one for a node's fault and each pod that waits on it."""

from collections.abc import Iterable, Iterator

from gpuscaler.decide.view.cluster import ClusterView, GroupView
from gpuscaler.decide.view.node import NodeView
from gpuscaler.model.digests import digest
from gpuscaler.model.plan import KubeEvent, PodReport, Verdict
from gpuscaler.model.pod import Pod
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.schedule.filters import why_constraints_fail

MAX_EVENT_SUBJECTS = 2000
"""The most objects that get Events at one time. The others get theirs as these are resolved."""
_MAX_POD_EVENTS = 100
_REASONS = {Verdict.LAUNCH: "NodeLaunched", Verdict.WAIT: "WaitingForNode", Verdict.BLOCKED: "NoNodePossible"}


def pod_events(reports: Iterable[PodReport], snapshot: Snapshot) -> list[KubeEvent]:
    """Build an Event for each pod, whether or not it has had the same one."""
    uids = {pod.key: pod.uid for pod in snapshot.cluster.pods if not pod.node and pod.uid}
    events: list[KubeEvent] = []
    for report in reports:
        if report.verdict in _REASONS and report.name in uids and len(events) < MAX_EVENT_SUBJECTS:
            blocked = report.verdict is Verdict.BLOCKED
            dedupe_key = _dedupe_key(
                report.verdict, f"{report.why.reason} {half_hour(snapshot)}" if blocked else str(report.group)
            )
            events.append(
                KubeEvent(
                    "Pod",
                    report.name,
                    uids[report.name],
                    _REASONS[report.verdict],
                    report.why.message,
                    blocked,
                    dedupe_key,
                )
            )
    return events


def fault_events(view: ClusterView, reports: Iterable[PodReport]) -> Iterator[KubeEvent]:
    ours = {report.name for report in reports if report.verdict in _REASONS}
    waiting = [pod for pod in view.snapshot.cluster.pods if not pod.node and pod.uid and pod.key in ours]
    posted: set[str] = set()
    unhealthy = [(group, node_view) for group in view.groups for node_view in group.nodes if node_view.unhealthy]
    for group, node_view in unhealthy:
        reason, message = node_view.why.reason, node_view.report().why.text
        if node_view.node:
            # `kubectl describe node` looks for Events whose uid is the node's name, as the kubelet writes them.
            yield KubeEvent(
                "Node",
                node_view.name,
                node_view.name,
                reason,
                message,
                True,
                _dedupe_key(reason, str(half_hour(view.snapshot))),
            )
        for pod in waiting if group.node_template else ():
            if len(posted) < _MAX_POD_EVENTS and pod.uid not in posted and _waited_for(pod, node_view, group):
                posted.add(pod.uid)
                said = f"a node that it waited for has failed: {message}"
                yield KubeEvent(
                    "Pod", pod.key, pod.uid, "NodeFailed", said, True, _dedupe_key(node_view.instance.id), "/fault"
                )


def _waited_for(pod: Pod, node_view: NodeView, group: GroupView) -> bool:
    suits = group.template_node.holds(pod.requirements.requests) and not why_constraints_fail(
        pod.requirements, group.template_node
    )
    return bool(suits and pod.created and (pod.created < node_view.deadline or node_view.never_worked))


def half_hour(snapshot: Snapshot) -> int:
    """Number the current half hour. Events expire after an hour, so a warning that still holds is repeated."""
    return int(snapshot.now.timestamp()) // 1800


def _dedupe_key(*facts: str) -> str:
    return digest(facts, 3)
