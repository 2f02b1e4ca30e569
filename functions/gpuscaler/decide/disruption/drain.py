"""The one sequence by which a node is drained, whatever the reason: taint, wait, evict, wait, terminate."""

from collections.abc import Sequence
from datetime import timedelta

from gpuscaler.decide.view.node import NodeView
from gpuscaler.model import well_known
from gpuscaler.model.actions import Purpose, Step
from gpuscaler.model.constraints import Taint
from gpuscaler.model.formatting import abbreviate
from gpuscaler.model.pod import Pod

DRAIN_LIMIT = timedelta(minutes=10)
TAINT_SEEN = timedelta(seconds=3)
"""By then the scheduler has seen the taint, and any binding that it had begun has landed."""


def next_drain_step(
    node_view: NodeView, purpose: Purpose, evict: Sequence[Pod], overdue: bool, awaited: Sequence[Pod]
) -> tuple[Step, str]:
    """Return the step that is due, and its description."""
    since, left = node_view.timer(well_known.LEAVING_SINCE), node_view.tenants or awaited
    if node_view.node and (node_view.purpose is not purpose or since is None):
        return Step.TAINT, "taint it"
    if since and node_view.now - since < TAINT_SEEN:
        return Step.WAIT, "wait for the scheduler to see the taint"
    if evict and not overdue:
        return Step.EVICT, f"evict {abbreviate([pod.key for pod in evict])}"
    if left and not overdue:
        return Step.WAIT, f"wait for {abbreviate([pod.key for pod in left])} to leave"
    return Step.TERMINATE, "terminate it"


def may_come_back(pod: Pod, purpose: Purpose) -> bool:
    """Tell whether the pod tolerates the taint of a drain, so that its replacement may land on the same node."""
    taint = Taint(well_known.LEAVING_TAINT, purpose, "NoSchedule")
    return any(toleration.tolerates(taint) for toleration in pod.requirements.tolerations)
