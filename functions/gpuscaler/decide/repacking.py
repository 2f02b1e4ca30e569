"""What the pods that hold devices would cost on the cheapest fleet. Only reported: moving them kills work."""

from dataclasses import replace

from gpuscaler.decide.limits import hourly_cost
from gpuscaler.decide.pools import View
from gpuscaler.decide.scale_up import scale_up
from gpuscaler.model.actions import Launch
from gpuscaler.model.plan import Finding, NodeState, Severity, Verdict
from gpuscaler.model.state import State
from gpuscaler.model.why import Why
from gpuscaler.model.words import counted, hourly

_WORTH_SAYING = 0.01


def repacking(view: View) -> list[Finding]:
    pools = [pool for pool in view.pools if pool.is_ours and pool.shape and pool.price is not None]
    pools = [pool for pool in pools if not pool.group.reservation]
    busy = {pool: [each for each in pool.members if each.state is NodeState.READY] for pool in pools}
    pods = [
        replace(pod, node="", unschedulable=True)
        for members in busy.values()
        for member in members
        for pod in member.work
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
        pools=tuple(replace(pool, members=(), group=replace(pool.group, instances=(), desired=0)) for pool in pools),
    )
    seating, _ = scale_up(empty)
    if any(report.verdict is not Verdict.LAUNCH for report in seating.reports):
        return []
    launches = {each.group: each.count for each in seating.launches() if isinstance(each, Launch)}
    best = sum((pool.price or 0) * launches.get(pool.name, 0) for pool in pools)
    cost = sum(
        hourly_cost(
            replace(
                pool,
                members=(),
                group=replace(pool.group, desired=0, instances=tuple(each.instance for each in members)),
            ),
            view,
        )
        for pool, members in busy.items()
    )
    if cost - best < _WORTH_SAYING:
        return []
    message = (
        f"repacking {counted(len(pods), 'pod')} from {counted(sum(map(len, busy.values())), 'node')} onto "
        f"{sum(launches.values())} would save {hourly(cost - best)} of {hourly(cost)}; "
        "they are never moved for that"
    )
    return [Finding("cluster", Severity.INFO, Why("RepackingWouldSave", message))]
