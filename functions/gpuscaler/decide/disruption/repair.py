"""Ending what is broken without ending work that is not."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from gpuscaler.decide.disruption.drain import DRAIN_LIMIT
from gpuscaler.decide.disruption.evidence import hardware_failure, is_replica, may_end
from gpuscaler.decide.disruption.gate import Gate, Kept, Removal
from gpuscaler.decide.members import Member
from gpuscaler.decide.pools import Pool, View
from gpuscaler.model import marks
from gpuscaler.model.actions import Action, Evidence, Grounds, Purpose, Quarantine, Restore
from gpuscaler.model.plan import Finding, Severity
from gpuscaler.model.resources import EFA, may_be_device
from gpuscaler.model.why import Why
from gpuscaler.model.words import clock_time, hourly, some

UNREACHABLE_LIMIT = timedelta(hours=1)
"""A node that we cannot reach may still be training."""
_MANY = 3


def repair(view: View, gate: Gate) -> Iterator[Action | Finding | Kept]:
    fleet = [member for member in view.members if member.instance.fills_a_place]
    sick = [member.name for member in fleet if member.sick]
    if fleet_failing := len(sick) >= _MANY and 3 * len(sick) > len(fleet):
        message = (
            f"{len(sick)} of {len(fleet)} nodes are unhealthy together ({some(sick)}). "
            "The network or our own view may be at fault, so only nodes with no work on them are removed"
        )
        yield Finding("cluster", Severity.ERROR, Why("FleetFailing", message))
    for pool in view.pools:
        inspected = _kept_for_inspection(pool)
        for member in pool.members:
            if member.doom or member.instance.lifecycle != "InService" or member.instance.ending:
                continue
            if pool.is_ours and _is_due(pool, member) and not pool.group.updating:
                removal = _removal(member, view)
                keeper = _why_fleet_keeps(member, view) if fleet_failing else None
                keeper = keeper or gate.why_refused(removal) or _why_waits(pool, member, member is inspected, gate)
                yield from _keep(removal, keeper, gate) if keeper else [gate.grant(removal)]
            elif member.purpose is Purpose.REPAIR or (member.quarantined and not member.purpose):
                cause = "its fault has cleared" if pool.is_ours and not member.sick else "it is not ours to repair now"
                why = Why("FaultCleared", f"lift our taint from {member.name}: {cause}")
                yield Restore(pool.name, member.name, why)


def _unhealthy_since(member: Member) -> datetime:
    return member.deadline if member.never_worked else member.timer(marks.UNHEALTHY_SINCE) or member.now


def _is_due(pool: Pool, member: Member) -> bool:
    since = member.timer(marks.UNHEALTHY_SINCE)
    lasted = since and member.now - since >= pool.settings.unhealthy_timeout
    return member.sick and bool(member.never_worked or lasted or member.purpose)


def _kept_for_inspection(pool: Pool) -> Member | None:
    recent = [
        member
        for member in pool.members
        if _is_due(pool, member)
        and not member.purpose
        and member.now < _unhealthy_since(member) + pool.settings.keep_failed_for
    ]
    return min(recent, key=lambda member: (not member.quarantined, _unhealthy_since(member)), default=None)


def _removal(member: Member, view: View) -> Removal:
    node, now, grounds = member.node, member.now, Grounds(Evidence.FAULT, hardware_failure(member))
    working = [pod for pod in member.pods if view.work.includes(pod) and pod.phase == "Running"]
    limit: timedelta | None
    if node and node.ready:
        # On a node that answers, a pod that works leaves only as its budget allows.
        limit = None if any(pod.ready or pod in working for pod in member.tenants) else DRAIN_LIMIT
    else:
        limit = UNREACHABLE_LIMIT if working else DRAIN_LIMIT
    since = member.timer(marks.LEAVING_SINCE) if member.purpose else None
    return Removal(
        member,
        Purpose.REPAIR,
        Why(member.why.reason, f"remove {member.name}, which {member.why.message.partition('. Next: ')[0]}"),
        grounds,
        [pod for pod in member.tenants if not pod.deleting and may_end(pod, node, grounds, view.work, now)],
        overdue=bool(since and limit and now - since > limit),
        awaited=() if node and node.ready else working,
    )


def _why_fleet_keeps(member: Member, view: View) -> Why | None:
    """Keep a node that has anything but replicas without a device, or that could not let even those go."""
    reachable = member.node is not None and member.node.ready
    if any(map(view.work.includes, member.pods)) or any(not reachable or not is_replica(pod) for pod in member.tenants):
        return Why("FleetFailing", "its work, while so many nodes fail together")
    return None


def _why_waits(pool: Pool, member: Member, inspected: bool, gate: Gate) -> Why | None:
    if inspected:
        until = clock_time(_unhealthy_since(member) + pool.settings.keep_failed_for, member.now)
        return Why("KeptForInspection", f"keepFailedFor, for inspection until {until}")
    has_had_its_trial = pool.breaker.half_open and gate.replacements_in(pool.name)
    if gate.would_be_replaced(member) and (pool.breaker.why_open or has_had_its_trial):
        return Why("BreakerOpen", "its group's minimum, since its replacement would fail too")
    return None


def _keep(removal: Removal, keeper: Why, gate: Gate) -> Iterator[Action | Kept]:
    member, node, group = removal.member, removal.member.node, removal.member.group.name
    yield Kept(member, f"is unhealthy at {hourly(member.price)}, and", keeper)
    if member.purpose:
        yield Restore(group, member.name, Why(keeper.reason, f"stop removing {member.name}"))
    elif node and keeper.reason in ("WorkRunning", "KeptForInspection"):
        # A node that offers no device draws no work, and the taint would keep a mended plugin's pod off it.
        offers = any(count and may_be_device(name) and name != EFA for name, count in node.allocatable.items())
        closed = offers or keeper.reason == "KeptForInspection" or removal.grounds.hardware_failed is not None
        evict = gate.grant_evictions(pod for pod in removal.evict if is_replica(pod) and pod in member.work)
        if evict or (closed and not member.quarantined):
            keys = tuple(pod.key for pod in evict)
            message = f"keep new pods off {member.name}" + (f", and evict {some(keys)}" if keys else "")
            yield Quarantine(group, member.name, keys, Why(member.why.reason, message))
        elif member.quarantined and not closed:
            why = Why(keeper.reason, f"lift our taint from {member.name}, so that its device plugin can be replaced")
            yield Restore(group, member.name, why)
