"""Annotate and report node health, and delete the pods that a kubelet rejected."""

from collections.abc import Iterator

from gpuscaler.decide.view.cluster import ClusterView, GroupView
from gpuscaler.decide.view.node import NodeView
from gpuscaler.decide.view.shed_taints import why_taint_stays
from gpuscaler.diagnose.health import difference
from gpuscaler.diagnose.monitoring_agent import stale_complaint
from gpuscaler.diagnose.resource_slices import why_slices_differ
from gpuscaler.model import well_known
from gpuscaler.model.actions import DeletePod, PatchNode
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.plan import Finding, Severity
from gpuscaler.model.reason import Reason
from gpuscaler.model.snapshot import Cluster
from gpuscaler.model.why import Why
from gpuscaler.parsing.fields import rfc3339

_MAX_DELETIONS = 50


def note_health(view: ClusterView) -> Iterator[PatchNode | Finding]:
    """Report health problems, and annotate each Node with when it became usable or unhealthy."""
    for group in view.groups:
        for node_view in group.nodes:
            yield from _findings(group, node_view, view.snapshot.cluster)
            in_service = node_view.instance.lifecycle == "InService" and not node_view.instance.ending
            if group.can_resize and in_service and not node_view.interruption:
                yield from _timers(node_view)


def _timers(node_view: NodeView) -> Iterator[PatchNode]:
    def mark(reason: Reason, fact: str, key: str, value: str | None) -> PatchNode:
        why = Why(reason, f"note that {node_view.name} {fact}")
        return PatchNode(node_view.asg.name, node_view.name, why, annotations=FrozenDict({key: value}))

    if node_view.node is None:
        return
    if node_view.unhealthy and not node_view.timer(well_known.UNHEALTHY_SINCE):
        yield mark(Reason.BECAME_UNHEALTHY, "is unhealthy", well_known.UNHEALTHY_SINCE, rfc3339(node_view.now))
    elif not node_view.unhealthy and well_known.UNHEALTHY_SINCE in node_view.node.annotations:
        yield mark(Reason.NO_LONGER_UNHEALTHY, "is no longer unhealthy", well_known.UNHEALTHY_SINCE, None)
    if node_view.usable and node_view.within_startup_timeout and well_known.USABLE not in node_view.node.annotations:
        yield mark(Reason.BECAME_USABLE, "has started", well_known.USABLE, rfc3339(node_view.now))


def _findings(group: GroupView, node_view: NodeView, cluster: Cluster) -> Iterator[Finding]:
    subject, node_template = f"node/{node_view.name}", group.node_template_of(node_view.instance)
    if node_view.why.reason in (Reason.DRIVER_UPGRADE_FAILED, Reason.CORDONED_AND_BROKEN):
        yield Finding(subject, Severity.ERROR, node_view.report().why)
    if not node_view.usable or node_view.node is None:
        return
    for why in why_taint_stays(node_view, group.learned.taints if group.learned else {}):
        yield Finding(subject, Severity.WARNING, why)
    if complaint := stale_complaint(node_view.node, node_view.pods):
        message = f"{node_view.name} {complaint}, but has worked since, so the condition is ignored"
        yield Finding(subject, Severity.WARNING, Why(Reason.STALE_CONDITION, message))
    if not node_template or node_template.why_no_devices or not node_view.instance.current:
        return
    if lack := why_slices_differ(node_view.node, node_view.pods, node_template, cluster):
        yield Finding(subject, Severity.WARNING, lack.prefixed(f"{node_view.name} stays in service, but it "))
    if how := difference(node_view.node, node_template):
        cause = "its plugin may still run an earlier config, or a tag may be wrong"
        yield Finding(
            subject, Severity.WARNING, Why(Reason.DIFFERS_FROM_PREDICTION, f"{node_view.name} {how}; {cause}")
        )


def delete_refused_pods(view: ClusterView) -> Iterator[DeletePod]:
    """Delete ReplicaSet pods that the kubelet rejected, which are already replaced and would pile up.

    A Job's failed pods are kept, because they are its record.
    """
    groups = {node_view.name: group.name for group in view.groups if group.can_resize for node_view in group.nodes}
    refused = [
        pod
        for pod in view.snapshot.cluster.pods
        if pod.refused_by_kubelet
        and pod.node in groups
        and not pod.deleting
        and pod.owner
        and pod.owner.kind == "ReplicaSet"
    ]
    for pod in refused[:_MAX_DELETIONS]:
        why = Why(Reason.REFUSED_BY_KUBELET, f"delete {pod.key}, which the kubelet refused ({pod.reason})")
        yield DeletePod(groups[pod.node], pod.key, why)
