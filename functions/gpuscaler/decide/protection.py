"""Scale-in protection for busy instances, so that a group never picks one to terminate.

A group picks its own victim when it rebalances its zones, when its size is lowered, and when it is about to be deleted.
Our own terminations name their instance, and ignore protection. The annotation on the Node says that it is ours.
"""

from collections.abc import Iterator, Set
from datetime import timedelta

from gpuscaler.decide.members import Member, is_control_plane, why_do_not_disrupt
from gpuscaler.decide.pools import Pool, View
from gpuscaler.model.actions import Protect, Purpose, Unprotect
from gpuscaler.model.plan import Finding, Severity
from gpuscaler.model.why import Why
from gpuscaler.model.words import clock_time, duration, some

_LIFETIME_WARNING = timedelta(days=1)


def protect(pool: Pool, terminating: Set[str]) -> Iterator[Protect]:
    group = pool.group
    exposed = tuple(
        member.instance.id
        for member in pool.members
        if member.instance.lifecycle == "InService"
        and not member.instance.protected
        and not member.instance.ending
        and member.instance.id not in terminating
        and member.doom not in (Purpose.INTERRUPTED, Purpose.EXPIRING)
        and is_busy(member)
    )
    if exposed and pool.is_ours and not (group.updating or _why_standing_aside(pool)):
        yield Protect(pool.name, exposed, Why("NodeBusy", f"protect {some(exposed)} from scale-in while busy"))


def unprotect(pool: Pool, view: View, terminating: Set[str]) -> Iterator[Unprotect | Finding]:
    """Lift our protection from nodes that are no longer busy, unless the group would then end them undrained."""
    ours = [
        member
        for member in pool.members
        if member.protected_by_us
        and member.instance.lifecycle in ("InService", "Standby")
        and not member.instance.ending
        and member.instance.id not in terminating
    ]
    intent = view.snapshot.state.intents.get(pool.name)
    settled = (intent is None or intent.until <= view.snapshot.now) and pool.group.placed <= pool.group.desired
    if not pool.is_ours:
        if left := [member.instance.id for member in ours if member.instance.protected]:
            message = f"group {pool.name} is no longer ours to change, and {some(left)} keep our scale-in protection"
            yield Finding(
                f"group/{pool.name}", Severity.INFO, Why("ProtectionLeft", f"{message}; gpuscaler cleanup lifts it")
            )
        return
    if cause := _why_standing_aside(pool):
        ids = tuple(member.instance.id for member in ours)
        why = Why("GroupChanging", f"lift our scale-in protection from {some(ids)}, since {cause}")
    else:
        ids = tuple(member.instance.id for member in ours if settled and not pool.cancelled and not is_busy(member))
        why = Why("NodeNotBusy", f"lift our scale-in protection from {some(ids)}")
    if ids:
        yield Unprotect(pool.name, ids, why)


def lifetime_findings(pool: Pool) -> Iterator[Finding]:
    """Name each busy node that is near its group's MaxInstanceLifetime, which protection puts off."""
    if (lifetime := pool.group.max_lifetime) is None:
        return
    for member in pool.members:
        ends = member.began + lifetime
        if member.instance.fills_a_place and member.now >= ends - _LIFETIME_WARNING and is_busy(member):
            is_protected = member.instance.protected or (pool.is_ours and not _why_standing_aside(pool))
            fate = (
                "Scale-in protection puts its replacement off while it is busy"
                if is_protected
                else "AWS will end it and its work"
            )
            limit = f"the maximum instance lifetime of group {pool.name}, {duration(lifetime)}"
            message = f"{member.name} reaches {limit}, at {clock_time(ends, member.now)}. {fate}"
            yield Finding(f"node/{member.name}", Severity.WARNING, Why("MaxInstanceLifetime", message))


def is_busy(member: Member) -> bool:
    """Tell whether ending the instance undrained could lose something, or we cannot see that it would not."""
    return bool(
        member.work
        or member.why.reason in ("NodeUnmatched", "Unreadable")
        or any(pod.owner is None and not pod.is_expendable for pod in member.tenants)
        or why_do_not_disrupt(member.node, member.tenants)
        or is_control_plane(member.node, member.pods)
    )


def _why_standing_aside(pool: Pool) -> str | None:
    """Say who is replacing the group's instances on its owner's orders, and would wait in vain for protected ones."""
    group = pool.group
    if group.refreshing:
        return "an instance refresh would wait for it and fail"
    if group.deleting and group.managed:
        return "EKS is deleting the group"
    # EKS also reports an update when it has only lowered the size.
    only_resized = group.placed > group.desired and all(instance.current for instance in group.instances)
    return "EKS is updating the group" if group.updating and not only_resized else None
