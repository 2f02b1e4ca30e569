"""Gathers what the stages have decided into the plan."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from gpuscaler.decide.disruption.drift.rollout import Rollout
from gpuscaler.decide.disruption.run import Disruption
from gpuscaler.decide.report.bus_events import found_events
from gpuscaler.decide.report.costs import fleet_costs, node_costs
from gpuscaler.decide.report.events import fault_events, pod_events
from gpuscaler.decide.report.failed_nodes import failed_nodes
from gpuscaler.decide.report.metrics import metrics, pods_in_a_shortage
from gpuscaler.decide.report.next_due import next_due
from gpuscaler.decide.report.outdated import outdated_findings
from gpuscaler.decide.report.rollout import progress_events, rollout_findings
from gpuscaler.decide.report.shared_gpus import ambiguous_sharing
from gpuscaler.decide.report.stalled_pods import stalled_findings
from gpuscaler.decide.report.stopped_rollouts import stopped_rollouts
from gpuscaler.decide.report.stranded import failing_actions, unused_nodes
from gpuscaler.decide.scale_up.run import ScaleUp
from gpuscaler.decide.upkeep.run import Upkeep
from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.decide.view.pricing import BUNDLED_REGION, has_foreign_price
from gpuscaler.model.formatting import MAX_MESSAGE, abbreviate, shortened
from gpuscaler.model.plan import Finding, Memory, NodeReport, Plan, PodReport, Severity, Verdict
from gpuscaler.model.reason import Reason
from gpuscaler.model.snapshot import Unreadable
from gpuscaler.model.well_known import PRICE_TAG
from gpuscaler.model.why import Why

_Report = TypeVar("_Report", Finding, NodeReport, PodReport)


def build_plan(
    view: ClusterView,
    growth: ScaleUp,
    rollout: Rollout,
    disruption: Disruption,
    upkeep: Upkeep,
    advice: Sequence[Finding],
) -> Plan:
    # In the order in which they are taken: what pods wait for comes first, and protection before any removal.
    actions = (
        *growth.actions,
        *disruption.urgent,
        *upkeep.before_removals,
        *disruption.actions,
        *upkeep.after_removals,
    )
    if pause := view.snapshot.pause:
        actions = tuple(action for action in actions if not pause.forbids(action))
    unused = unused_nodes(view, disruption.kept, growth.timeouts.stalled)
    stopped = stopped_rollouts(view, rollout)
    costs = node_costs(view)
    findings = (
        *_pause_findings(view),
        *(finding for stop in stopped for finding in stop.findings()),
        *_group_findings(view),
        *ambiguous_sharing(view),
        *outdated_findings(view),
        *(*growth.findings, *rollout_findings(rollout), *disruption.findings, *upkeep.findings),
        *stalled_findings(view, costs),
        *(*unused.findings, *failing_actions(view), *advice, *_unreadable_findings(view)),
    )
    pods = tuple(map(_shortened, (*growth.pods, *_unreadable_pods(view))))
    memory = _memory(view) | growth.memory | rollout.memory | disruption.memory | Memory(leaving=unused.leaving)
    return Plan(
        groups=tuple(group.report(view.snapshot) for group in view.groups),
        actions=actions,
        pods=tuple(sorted(pods, key=lambda pod: pod.name)),
        nodes=tuple(_shortened(node.report(costs[node.instance.id])) for node in view.nodes),
        findings=tuple(map(_shortened, findings)),
        events=(
            *(event for stop in stopped for event in stop.events(view, rollout)),
            *(*fault_events(view, pods), *pod_events(pods, view.snapshot), *progress_events(rollout)),
        ),
        bus_events=(*found_events(view, pods, actions), *growth.bus_events, *(stop.bus_event() for stop in stopped)),
        metrics=metrics(view, pods, (*actions, *findings), unused, len(rollout.turns), len(stopped)),
        memory=memory | Memory(in_shortage=pods_in_a_shortage(view, pods)),
        pause=pause,
        next_due=next_due(view, memory, pods, rollout),
        costs=fleet_costs(costs.values()),
    )


def _shortened(report: _Report) -> _Report:
    """Bound the report's message, which may quote whatever an object holds."""
    if len(report.why.message) <= MAX_MESSAGE:
        return report
    if isinstance(report, PodReport):
        report = replace(report, cause=shortened(report.cause))
    return replace(report, why=report.why._replace(message=shortened(report.why.message)))


def _memory(view: ClusterView) -> Memory:
    histories = {group.name: group.breaker.record for group in view.groups}
    return Memory(
        launch_histories={
            name: history for name, history in histories.items() if history.outcomes or history.last_good
        },
        failed_nodes=failed_nodes(view),
        paused=view.snapshot.pause is not None,
        resumed_at=None if view.snapshot.pause else view.snapshot.resumed_at,
        backoffs=view.backoffs,
        protected=tuple(node.instance.id for node in view.nodes if node.protected_by_us),
        learned={group.name: group.learned for group in view.groups if group.learned},
    )


def _pause_findings(view: ClusterView) -> Iterator[Finding]:
    if pause := view.snapshot.pause:
        yield Finding(
            "cluster", Severity.WARNING if pause.until else Severity.ERROR, pause.described(view.snapshot.now)
        )


def _group_findings(view: ClusterView) -> Iterator[Finding]:
    yield from (finding for group in view.groups for finding in group.findings)
    for key in view.settings.unmatched([group.name for group in view.groups]):
        why = Why(Reason.UNKNOWN_GROUP, f"the settings under groups.{key} match no opted-in Auto Scaling group")
        yield Finding("cluster", Severity.WARNING, why)
    if foreign := [group.asg for group in view.groups if has_foreign_price(group.asg, view.snapshot)]:
        is_limited = view.settings.max_hourly_cost is not None
        message = (
            f"no price in {foreign[0].region} has been read for {abbreviate([group.name for group in foreign])}, so "
            f"the bundled prices of {BUNDLED_REGION} stand in{', also against maxHourlyCost' * is_limited}. A "
            f"reconcile reads the region's own where AWS has a Price List; otherwise set the tag {PRICE_TAG}"
        )
        yield Finding("cluster", Severity.WARNING if is_limited else Severity.INFO, Why(Reason.BUNDLED_PRICE, message))


def _unreadable_findings(view: ClusterView) -> Iterator[Finding]:
    for item in view.snapshot.cluster.unreadable + view.snapshot.account.unreadable:
        yield Finding(f"{item.kind.lower()}/{item.name}", Severity.ERROR, _why_unreadable(item))


def _unreadable_pods(view: ClusterView) -> Iterator[PodReport]:
    for item in view.snapshot.cluster.unreadable:
        if item.kind == "Pod" and not item.host and not item.bound:
            yield PodReport(item.name, Verdict.BLOCKED, _why_unreadable(item))


def _why_unreadable(item: Unreadable) -> Why:
    return Why(Reason.UNREADABLE, f"{item.kind} {item.name} cannot be read, and is passed over: {item.cause}")
