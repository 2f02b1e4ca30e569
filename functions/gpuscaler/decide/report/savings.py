"""What the pods that hold devices would cost on the cheapest fleet. It is only reported."""

from dataclasses import replace

from gpuscaler.decide.placement.limits import hourly_cost
from gpuscaler.decide.scale_up.pods import place_pods
from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.model.formatting import hourly, pluralize
from gpuscaler.model.plan import Finding, NodeState, Severity, Verdict
from gpuscaler.model.reason import Reason
from gpuscaler.model.state import State
from gpuscaler.model.why import Why

_WORTH_SAYING = 0.01


def repacking(view: ClusterView) -> list[Finding]:
    groups = [group for group in view.groups if group.can_resize and group.node_template and group.price is not None]
    groups = [group for group in groups if not group.asg.reservation and not group.asg.first_reservation]
    busy = {group: [node for node in group.nodes if node.state is NodeState.READY] for group in groups}
    pods = [
        replace(pod, node="", unschedulable=True)
        for node_views in busy.values()
        for node_view in node_views
        for pod in node_view.work
        if pod.wants_device(view.declared) and not pod.deleting
    ]
    if not pods:
        return []
    snapshot = view.snapshot
    empty = replace(
        view,
        snapshot=replace(
            snapshot,
            cluster=replace(snapshot.cluster, pods=tuple(pods), nodes=()),
            state=State(facts=snapshot.state.facts),
        ),
        settings=view.settings.model_copy(update={"max_hourly_cost": None}),
        groups=tuple(replace(group, nodes=(), asg=replace(group.asg, instances=(), desired=0)) for group in groups),
    )
    placed = place_pods(empty)
    if any(report.verdict is not Verdict.LAUNCH for report in placed.reports):
        return []
    launches = {name: new.count for name, new in placed.placement.launched.items()}
    best = sum((group.price or 0) * launches.get(group.name, 0) for group in groups)
    cost = sum(
        hourly_cost(
            replace(
                group,
                nodes=(),
                asg=replace(group.asg, desired=0, instances=tuple(node.instance for node in node_views)),
            ),
            view,
        )
        for group, node_views in busy.items()
    )
    if cost - best < _WORTH_SAYING:
        return []
    message = (
        f"repacking {pluralize(len(pods), 'pod')} from {pluralize(sum(map(len, busy.values())), 'node')} onto "
        f"{sum(launches.values())} would save {hourly(cost - best)} of {hourly(cost)}, if every pod could move"
    )
    return [Finding("cluster", Severity.INFO, Why(Reason.REPACKING_WOULD_SAVE, message))]
