"""Why one pod has the verdict that it has, group by group."""

from gpuscaler.decide.demand import kinds_of
from gpuscaler.decide.refusals import why_unsuited
from gpuscaler.decide.seating import Seating
from gpuscaler.decide.survey import survey
from gpuscaler.model.group import Mode
from gpuscaler.model.plan import Plan, PodReport, Verdict
from gpuscaler.model.pod import Pod
from gpuscaler.model.settings import Settings
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.why import Why
from gpuscaler.model.words import hourly


def by_group(waiting: Pod, report: PodReport, plan: Plan, snapshot: Snapshot, settings: Settings) -> dict[str, Why]:
    seating = Seating(survey(snapshot, settings))
    if isinstance(pod := seating.layout.with_volumes(waiting), Why) or pod.resource_claims:
        return {}
    [kind] = kinds_of([pod], seating.layout.topology)
    unsuited = {pool.name: why_unsuited(kind, pool, seating) for pool in seating.view.pools}
    for pool in seating.view.pools:
        for _ in range(plan.launches.get(pool.name, 0)):
            seating.open(pool)
    found = {}
    for pool in sorted(
        seating.view.pools, key=lambda pool: (pool.name != report.group, pool.price is None, pool.price)
    ):
        if pool.name == report.group and report.verdict is not Verdict.BLOCKED:
            why = Why("Chosen", f"takes it, at {hourly(pool.price)} a node")
        elif unsuited[pool.name] is None and pool.group.mode is not Mode.SCALE:
            why = Why("NotInScaleMode", f"would fit it, but its mode is {pool.group.mode}")
        else:
            why = (
                unsuited[pool.name]
                or seating.why_no_more(pool)
                or Why("WouldFit", f"would fit it, at {hourly(pool.price)} a node")
            )
        found[pool.name] = why
    return found
