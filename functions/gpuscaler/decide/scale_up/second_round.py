"""Leaves some pods of a large burst to a second round, until the nodes of the first have joined.

The state holds only when that happened, so that no pod is deferred twice. Losing it can cost one more round.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from gpuscaler.decide.placement.group_filters import why_group_cannot_run
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.placement.pod_classes import PodClass, is_waiting
from gpuscaler.decide.scale_up.offers import launchable_groups
from gpuscaler.decide.scale_up.provision import provision
from gpuscaler.decide.scale_up.verdicts import Refusal
from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.model.formatting import clock_time
from gpuscaler.model.plan import Verdict
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why

FIRST_ROUND_LIMIT = timedelta(minutes=5)


def deferred_at(view: ClusterView) -> datetime | None:
    """Return when pods were last left to a second round, while any pod of that burst is still pending."""
    at = view.snapshot.state.deferred_at
    pods = (pod for pod in view.snapshot.cluster.pods if is_waiting(pod) and pod.wants_device(view.declared))
    return at if at and any(_is_of(pod, at) for pod in pods) else None


def provision_in_rounds(placement: Placement, pod_classes: Sequence[PodClass]) -> list[Refusal]:
    """Provision the pods as the scheduler will place them, and return the verdicts on those that are deferred."""
    view, now = placement.view, placement.view.snapshot.now
    at = deferred_at(view)
    if at is None:
        # A manifest's pod, or one whose node is being taken, needs its whole answer now.
        is_pending = all(_is_of(pod, now) for pod_class in pod_classes for pod in pod_class.pods)
        provision(placement, pod_classes, as_scheduled=True, may_defer=is_pending)
        return _defer(placement, pod_classes, now) if is_pending else []
    refusals = []
    if now < at + FIRST_ROUND_LIMIT and not any(group.cancelled or group.stuck for group in view.groups):
        placement.narrow(placement.upcoming, {group.name: 0 for group in view.groups})
        provision(placement, pod_classes)
        placement.narrow(placement.upcoming, {})
        coming = (each for each in placement.assignments if not placement.is_ready(each.node))
        if any(_is_of(each.pods[0], at) and not placement.is_new(each.node) for each in coming):
            refusals = _defer(placement, pod_classes, at)
    provision(placement, pod_classes, as_scheduled=True)
    return refusals


def _defer(placement: Placement, pod_classes: Sequence[PodClass], at: datetime) -> list[Refusal]:
    """Take from their classes the burst's pods that have no node, although one could be launched."""
    latest = clock_time(at + FIRST_ROUND_LIMIT, placement.view.snapshot.now)
    message = (
        "waits to see which pods the scheduler puts on the nodes that are on their way; "
        f"if it is left over, it gets a node once they have joined, or at {latest}"
    )
    groups, pods = launchable_groups(placement), []
    for pod_class in pod_classes:
        is_packed = pod_class.pods and not pod_class.has_topology_constraints
        if is_packed and not all(why_group_cannot_run(pod_class, group, placement) for group in groups):
            while pod_class.pods and _is_of(pod_class.pods[0], at):
                pods += pod_class.take(1)
    return [Refusal(pods, Verdict.WAIT, Why(Reason.SECOND_ROUND, message))] if pods else []


def _is_of(pod: Pod, at: datetime) -> bool:
    return not pod.node and pod.created is not None and pod.created <= at
