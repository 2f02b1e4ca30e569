"""The verdict on the members of a gang that have no seat."""

from collections.abc import Sequence

from gpuscaler.decide.demand import Kind
from gpuscaler.decide.gang_fit import Fit
from gpuscaler.decide.gang_standing import Standing, paused_until
from gpuscaler.decide.refusals import distance, listed, verdict_on_unserved, why_unsuited
from gpuscaler.decide.seating import Seating
from gpuscaler.model.plan import Verdict
from gpuscaler.model.why import Why
from gpuscaler.model.words import clock_time, some


def verdict_on_gang(
    standing: Standing, kinds: Sequence[Kind], fits: Sequence[Fit], seating: Seating
) -> tuple[Verdict, Why]:
    gang, record, now = standing.gang, standing.record, seating.view.snapshot.now
    if gang.fault:
        return Verdict.BLOCKED, gang.fault
    if (short := standing.required - len(standing.pods)) > 0:
        lack = f"gang {gang.key} has only {gang.minimum - short} of its {gang.minimum} members ready to be scheduled"
        return Verdict.BLOCKED, Why("GangIncomplete", lack)
    ours = [pool for pool in seating.view.pools if pool.is_ours]
    for kind in kinds:
        if all(why_unsuited(kind, pool, seating) for pool in ours):
            return verdict_on_unserved(kind, seating)
    refused = {fit.pool: fit.refusal for fit in reversed(fits) if fit.pool and fit.refusal}
    for pool in ours:
        if (until := paused_until(record, pool.name, now)) and not record.attempt:
            refused[pool] = Why("GangPaused", f"is tried at {clock_time(until, now)}, after a pause")
    seating.unaffordable += [
        fit.lacks * fit.pool.price
        for fit in fits
        if fit.pool and fit.pool.price and fit.refusal and fit.refusal.reason == "CostLimit"
    ]
    sites = some(sorted(" in ".join(filter(None, pin)) for pin in standing.pins()))
    lead = f"gang {gang.key} needs its {gang.minimum} members in one group and zone"
    lead += f", and has some in {sites}" if sites else ""
    if not (refusals := sorted(refused.items(), key=lambda each: (distance(each[1]), each[0].price or 0))):
        return Verdict.BLOCKED, Why("MayLandElsewhere", f"{lead}, where no group of ours can grow")
    return Verdict.BLOCKED, Why(refusals[0][1].reason, f"{lead}: {listed(refusals)}")
