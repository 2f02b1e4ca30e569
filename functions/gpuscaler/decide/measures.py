"""The few numbers that say how a cluster is doing."""

from collections import Counter
from collections.abc import Sequence

from gpuscaler.decide.limits import hourly_cost
from gpuscaler.decide.pools import View
from gpuscaler.decide.stranded import Unused
from gpuscaler.model.actions import Action, Mark
from gpuscaler.model.group import Mode
from gpuscaler.model.marks import USABLE
from gpuscaler.model.metrics import Metric
from gpuscaler.model.plan import Finding, NodeState, PodReport, Verdict

_MOST_SAMPLES = 50
_STATES = {
    NodeState.STARTING: Metric.STARTING,
    NodeState.READY: Metric.READY,
    NodeState.IDLE: Metric.IDLE,
    NodeState.UNHEALTHY: Metric.UNHEALTHY,
}


def measures(
    view: View, pods: Sequence[PodReport], results: Sequence[Action | Finding], unused: Unused
) -> dict[Metric, tuple[float, ...]]:
    now = view.snapshot.now
    since = {pod.key: pod.refused_since or pod.created or now for pod in view.snapshot.cluster.pods if not pod.node}

    def waits(verdict: Verdict) -> list[float]:
        return [max(0, (now - since.get(pod.name, now)).total_seconds()) for pod in pods if pod.verdict is verdict]

    ours = [pool for pool in view.pools if pool.group.mode is Mode.SCALE]
    states = Counter(NodeState.UNHEALTHY if each.sick else each.state for each in view.members)
    gauges: dict[Metric, float] = {
        Metric.PENDING_PODS: sum(pod.verdict is not Verdict.IGNORED for pod in pods),
        Metric.BLOCKED_PODS: len(waits(Verdict.BLOCKED)),
        Metric.LONGEST_BLOCKED: max(waits(Verdict.BLOCKED), default=0),
        Metric.HOURLY_COST: sum(hourly_cost(pool, view) for pool in ours),
        Metric.IDLE_COST: sum(each.price or 0 for each in unused.members if each.group.mode is Mode.SCALE),
        Metric.STRANDED: sum(each.group.mode is Mode.SCALE for each in unused.stranded),
        Metric.UNMATCHED: sum(each.why.reason == "NodeUnmatched" for each in view.members),
        Metric.FAILING_ACTIONS: sum(each.why.reason == "ActionFailing" for each in results),
        Metric.BREAKERS: sum(pool.breaker.record.until is not None for pool in ours),
        Metric.COST_LIMIT: any(pod.why.reason == "CostLimit" for pod in pods),
        Metric.FLEET_FAILING: any(each.why.reason == "FleetFailing" for each in results),
    }
    gauges |= {metric: states[state] for state, metric in _STATES.items()}
    came_up = {each.node for each in results if isinstance(each, Mark) and USABLE in each.annotations}
    samples = {
        # A dry run decides on the same launch again and again.
        Metric.TO_LAUNCH: [] if view.settings.dry_run else waits(Verdict.LAUNCH),
        Metric.TO_USABLE: [(now - each.began).total_seconds() for each in view.members if each.name in came_up],
    }
    found: dict[Metric, tuple[float, ...]] = {metric: (float(value),) for metric, value in gauges.items()}
    return found | {metric: tuple(values[:_MOST_SAMPLES]) for metric, values in samples.items() if values}
