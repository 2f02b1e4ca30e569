"""The few numbers that say how a cluster is doing."""

from collections import Counter
from collections.abc import Sequence

from gpuscaler.decide.placement.limits import hourly_cost
from gpuscaler.decide.report.stranded import Unused
from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.model.actions import Action, PatchNode
from gpuscaler.model.group import Mode
from gpuscaler.model.metrics import Metric
from gpuscaler.model.plan import Finding, NodeState, PodReport, Verdict
from gpuscaler.model.reason import Reason
from gpuscaler.model.well_known import USABLE

_MAX_SAMPLES = 50
_STATES = {
    NodeState.STARTING: Metric.STARTING,
    NodeState.READY: Metric.READY,
    NodeState.IDLE: Metric.IDLE,
    NodeState.UNHEALTHY: Metric.UNHEALTHY,
}


def metrics(
    view: ClusterView, pods: Sequence[PodReport], results: Sequence[Action | Finding], unused: Unused
) -> dict[Metric, tuple[float, ...]]:
    now = view.snapshot.now
    since = {pod.key: pod.refused_since or pod.created or now for pod in view.snapshot.cluster.pods if not pod.node}

    def waits(verdict: Verdict) -> list[float]:
        return [max(0, (now - since.get(pod.name, now)).total_seconds()) for pod in pods if pod.verdict is verdict]

    ours = [group for group in view.groups if group.asg.mode is Mode.SCALE]
    states = Counter(NodeState.UNHEALTHY if node.unhealthy else node.state for node in view.nodes)
    gauges: dict[Metric, float] = {
        Metric.PENDING_PODS: sum(pod.verdict is not Verdict.IGNORED for pod in pods),
        Metric.BLOCKED_PODS: len(waits(Verdict.BLOCKED)),
        Metric.LONGEST_BLOCKED: max(waits(Verdict.BLOCKED), default=0),
        Metric.HOURLY_COST: sum(hourly_cost(group, view) for group in ours),
        Metric.IDLE_COST: sum(node.price or 0 for node in unused.node_views if node.asg.mode is Mode.SCALE),
        Metric.STRANDED: sum(node.asg.mode is Mode.SCALE for node in unused.stranded),
        Metric.UNMATCHED: sum(node.why.reason is Reason.NODE_UNMATCHED for node in view.nodes),
        Metric.FAILING_ACTIONS: sum(result.why.reason is Reason.ACTION_FAILING for result in results),
        Metric.BREAKERS: sum(group.breaker.record.until is not None for group in ours),
        Metric.COST_LIMIT: any(pod.why.reason is Reason.COST_LIMIT for pod in pods),
        Metric.FLEET_FAILING: any(result.why.reason is Reason.FLEET_FAILING for result in results),
    }
    gauges |= {metric: states[state] for state, metric in _STATES.items()}
    came_up = {result.node for result in results if isinstance(result, PatchNode) and USABLE in result.annotations}
    samples = {
        # A dry run decides on the same launch again and again.
        Metric.TO_LAUNCH: [] if view.settings.dry_run else waits(Verdict.LAUNCH),
        Metric.TO_USABLE: [(now - node.started_at).total_seconds() for node in view.nodes if node.name in came_up],
    }
    found: dict[Metric, tuple[float, ...]] = {metric: (float(value),) for metric, value in gauges.items()}
    return found | {metric: tuple(values[:_MAX_SAMPLES]) for metric, values in samples.items() if values}
