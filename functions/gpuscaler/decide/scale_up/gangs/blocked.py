"""The verdict on the members of a gang that have no seat."""

from collections.abc import Sequence

from gpuscaler.decide.placement.group_filters import blocked_verdict, listed, miss_rank, why_group_cannot_run
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.placement.pod_classes import PodClass
from gpuscaler.decide.scale_up.gangs.fit import GangPlacement
from gpuscaler.decide.scale_up.gangs.status import GangStatus, paused_until
from gpuscaler.model.formatting import abbreviate, clock_time
from gpuscaler.model.plan import Verdict
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why


def blocked_gang_verdict(
    status: GangStatus, pod_classes: Sequence[PodClass], fits: Sequence[GangPlacement], placement: Placement
) -> tuple[Verdict, Why]:
    gang, record, now = status.gang, status.record, placement.view.snapshot.now
    if gang.fault:
        return Verdict.BLOCKED, gang.fault
    if (short := status.required - len(status.pods)) > 0:
        lack = f"gang {gang.key} has only {gang.minimum - short} of its {gang.minimum} members ready to be scheduled"
        return Verdict.BLOCKED, Why(Reason.GANG_INCOMPLETE, lack)
    ours = [group for group in placement.view.groups if group.can_resize]
    for pod_class in pod_classes:
        if all(why_group_cannot_run(pod_class, group, placement) for group in ours):
            return blocked_verdict(pod_class, placement)
    refused = {fit.group: fit.refusal for fit in reversed(fits) if fit.group and fit.refusal}
    for group in ours:
        if (until := paused_until(record, group.name, now)) and not record.attempt:
            refused[group] = Why(Reason.GANG_PAUSED, f"is tried at {clock_time(until, now)}, after a pause")
    placement.unaffordable += [
        fit.lacks * fit.group.price
        for fit in fits
        if fit.group and fit.group.price and fit.refusal and fit.refusal.reason is Reason.COST_LIMIT
    ]
    sites = abbreviate(sorted(" in ".join(filter(None, pin)) for pin in status.pins()))
    lead = f"gang {gang.key} needs its {gang.minimum} members in one group and zone"
    lead += f", and has some in {sites}" if sites else ""
    if not (refusals := sorted(refused.items(), key=lambda each: (miss_rank(each[1]), each[0].price or 0))):
        return Verdict.BLOCKED, Why(Reason.MAY_LAND_ELSEWHERE, f"{lead}, where no group of ours can grow")
    return Verdict.BLOCKED, Why(refusals[0][1].reason, f"{lead}: {listed(refusals)}")
