"""The few numbers that say how a cluster is doing."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import timedelta

from gpuscaler.decide.placement.limits import hourly_cost
from gpuscaler.decide.report.stranded import Unused
from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.decide.view.node import NodeView
from gpuscaler.model.actions import Action, PatchNode
from gpuscaler.model.group import Mode
from gpuscaler.model.metrics import Metric
from gpuscaler.model.plan import Finding, NodeState, PodReport, Verdict
from gpuscaler.model.reason import Reason
from gpuscaler.model.well_known import UNHEALTHY_SINCE, USABLE

_MAX_SAMPLES = 50
_SHORTAGES = (Reason.NO_CAPACITY, Reason.QUOTA_EXCEEDED)
_NOT_TRIED = (Reason.PAUSED, Reason.PAUSE_UNREADABLE, Reason.NOT_IN_SCALE_MODE)
_MAX_REMEMBERED = 20
_SEEN_IN_A_ROLLOUT = (
    Reason.PLUGIN_ABSENT,
    Reason.PLUGIN_NOT_READY,
    Reason.DRA_DRIVER_ABSENT,
    Reason.DRA_DRIVER_NOT_READY,
    Reason.TOOLKIT_NOT_READY,
    Reason.VALIDATION_PENDING,
)
_ROLLOUT_TIME = timedelta(minutes=3)
_STATES = {
    NodeState.STARTING: Metric.STARTING,
    NodeState.READY: Metric.READY,
    NodeState.IDLE: Metric.IDLE,
    NodeState.UNHEALTHY: Metric.UNHEALTHY,
}


def metrics(
    view: ClusterView,
    pods: Sequence[PodReport],
    results: Sequence[Action | Finding],
    unused: Unused,
    replacing: int,
    stopped_rollouts: int,
) -> dict[Metric, tuple[float, ...]]:
    now = view.snapshot.now
    since = {pod.key: pod.refused_since or pod.created or now for pod in view.snapshot.cluster.pods if not pod.node}

    def waits(waiting: Iterable[PodReport]) -> list[float]:
        return [max(0, (now - since.get(pod.name, now)).total_seconds()) for pod in waiting]

    # Neither a dry run nor a group's mode takes a pod or a node out of the metrics.
    pending = [pod for pod in pods if pod.verdict is not Verdict.IGNORED or pod.why.reason is Reason.NOT_IN_SCALE_MODE]
    unserved = (Verdict.BLOCKED, Verdict.IGNORED, *((Verdict.LAUNCH,) if view.settings.dry_run else ()))
    blocked = waits(pod for pod in pending if pod.verdict in unserved)
    states = Counter(map(_counted_state, view.nodes))
    gauges: dict[Metric, float] = {
        Metric.PENDING_PODS: len(pending),
        Metric.BLOCKED_PODS: len(blocked),
        Metric.LONGEST_BLOCKED: max(blocked, default=0),
        Metric.LONGEST_SHORTAGE: max(waits(_in_a_shortage(view, pods)), default=0),
        Metric.BROKEN_GPUS: sum(map(_has_broken_gpu, view.nodes)),
        Metric.HOURLY_COST: sum(hourly_cost(group, view) for group in view.groups),
        Metric.IDLE_COST: sum(node.price or 0 for node in unused.node_views),
        Metric.STRANDED: len(unused.stranded),
        Metric.UNMATCHED: sum(node.why.reason is Reason.NODE_UNMATCHED for node in view.nodes),
        Metric.FAILING_ACTIONS: sum(result.why.reason is Reason.ACTION_FAILING for result in results),
        Metric.BREAKERS: sum(group.breaker.record.until is not None for group in view.groups),
        Metric.OUTDATED: sum(bool(node.outdated) and node.instance.fills_a_place for node in view.nodes),
        Metric.REPLACING: replacing,
        Metric.STOPPED_ROLLOUTS: stopped_rollouts,
        Metric.PAUSED: view.snapshot.pause is not None,
        Metric.COST_LIMIT: any(pod.why.reason is Reason.COST_LIMIT for pod in pods),
        Metric.FLEET_FAILING: any(result.why.reason is Reason.FLEET_FAILING for result in results),
    }
    gauges |= {metric: states[state] for state, metric in _STATES.items()}
    came_up = {result.node for result in results if isinstance(result, PatchNode) and USABLE in result.annotations}
    samples = {
        # A dry run decides on the same launch again and again.
        Metric.TO_LAUNCH: [] if view.settings.dry_run else waits(pod for pod in pods if pod.verdict is Verdict.LAUNCH),
        Metric.TO_USABLE: [(now - node.started_at).total_seconds() for node in view.nodes if node.name in came_up],
    }
    found: dict[Metric, tuple[float, ...]] = {metric: (float(value),) for metric, value in gauges.items()}
    return found | {metric: tuple(values[:_MAX_SAMPLES]) for metric, values in samples.items() if values}


def pods_in_a_shortage(view: ClusterView, pods: Sequence[PodReport]) -> tuple[str, ...]:
    """Name the pods that have waited longest for EC2's capacity, for the state to remember."""
    if not (names := {pod.name for pod in _in_a_shortage(view, pods)}):
        return ()
    now, waiting = view.snapshot.now, (pod for pod in view.snapshot.cluster.pods if pod.key in names)
    oldest = sorted((pod.refused_since or pod.created or now, pod.key) for pod in waiting)
    return tuple(key for _, key in oldest[:_MAX_REMEMBERED])


def _in_a_shortage(view: ClusterView, pods: Sequence[PodReport]) -> list[PodReport]:
    """Return the pods that wait for EC2's capacity. Only a new attempt ends that, so a pause or a mode does not."""
    # A gang between two attempts waits for capacity too, if EC2 has lately lacked it.
    is_short = any(backoff.reason in _SHORTAGES for backoff in view.backoffs.values())
    shortages = (*_SHORTAGES, Reason.GANG_PAUSED) if is_short else _SHORTAGES
    known = set(view.snapshot.state.in_shortage)
    return [pod for pod in pods if pod.why.reason in shortages or (pod.name in known and pod.why.reason in _NOT_TRIED)]


def _counted_state(node: NodeView) -> NodeState:
    if node.unhealthy:
        return NodeState.UNHEALTHY
    return node.condition if node.is_finishing else node.state


def _has_broken_gpu(node: NodeView) -> bool:
    """Tell whether the node's GPU fault is worth an alarm. One that a plugin's rollout also causes must last first."""
    if not node.has_gpu_fault or not node.fault:
        return False
    # Only the nodes of a group that gpuscaler scales have the timer.
    if node.fault.reason not in _SEEN_IN_A_ROLLOUT or node.never_worked or node.asg.mode is not Mode.SCALE:
        return True
    return node.purpose is not None or node.now - (node.timer(UNHEALTHY_SINCE) or node.now) >= _ROLLOUT_TIME
