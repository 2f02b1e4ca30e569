"""What the pods that hold devices would cost on the cheapest fleet. Only reported: moving them kills work."""

from dataclasses import replace

from gpuscaler.decide.placement.limits import hourly_cost
from gpuscaler.decide.scale_up.run import scale_up
from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.model.actions import Launch
from gpuscaler.model.formatting import hourly, pluralize
from gpuscaler.model.plan import Finding, NodeState, Severity, Verdict
from gpuscaler.model.reason import Reason
from gpuscaler.model.state import State
from gpuscaler.model.why import Why

_WORTH_SAYING = 0.01


def repacking(view: ClusterView) -> list[Finding]:
    group_views = [
        group_view
        for group_view in view.group_views
        if group_view.can_resize and group_view.node_template and group_view.price is not None
    ]
    group_views = [group_view for group_view in group_views if not group_view.group.reservation]
    busy = {
        group_view: [each for each in group_view.node_views if each.state is NodeState.READY]
        for group_view in group_views
    }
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
        group_views=tuple(
            replace(group_view, node_views=(), group=replace(group_view.group, instances=(), desired=0))
            for group_view in group_views
        ),
    )
    placement, _ = scale_up(empty)
    if any(report.verdict is not Verdict.LAUNCH for report in placement.reports):
        return []
    launches = {each.group: each.count for each in placement.launches() if isinstance(each, Launch)}
    best = sum((group_view.price or 0) * launches.get(group_view.name, 0) for group_view in group_views)
    cost = sum(
        hourly_cost(
            replace(
                group_view,
                node_views=(),
                group=replace(group_view.group, desired=0, instances=tuple(each.instance for each in node_views)),
            ),
            view,
        )
        for group_view, node_views in busy.items()
    )
    if cost - best < _WORTH_SAYING:
        return []
    message = (
        f"repacking {pluralize(len(pods), 'pod')} from {pluralize(sum(map(len, busy.values())), 'node')} onto "
        f"{sum(launches.values())} would save {hourly(cost - best)} of {hourly(cost)}; "
        "they are never moved for that"
    )
    return [Finding("cluster", Severity.INFO, Why(Reason.REPACKING_WOULD_SAVE, message))]
