"""Whether EC2 is about to take an instance, and when.

A notice ends work only if it is current, not cancelled, of a kind that ends the instance, and confirmed wherever EC2
could be asked. Any other is reported.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from gpuscaler.decide.members import Member
from gpuscaler.decide.reservations import expiry
from gpuscaler.model import marks
from gpuscaler.model.actions import Action, Mark, Purpose
from gpuscaler.model.failures import WARNINGS, Confirmation, Omen, Threat
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.group import Instance, Mode
from gpuscaler.model.plan import Finding, Severity
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.why import Why
from gpuscaler.model.words import clock_time
from gpuscaler.wire.fields import stamp

IGNORED, UNCONFIRMED = "NoticeIgnored", "NoticeUnconfirmed"
"""The reasons of the findings about a notice that is not believed: for good, or until EC2 shows it."""

_EVENT_WINDOW = timedelta(days=1)
"""An instance that still runs this long after its scheduled event began has outlived it."""
_OUTLIVED = timedelta(minutes=5)
"""The same, after the deadline of a warning."""
_SPOT_NOTICE = timedelta(minutes=2)
_LONGEST_NOTICE = timedelta(hours=1)
_REBALANCE_LIFE = timedelta(minutes=10)
_CLOCK_SLACK = timedelta(minutes=2)
_CLOSURES_KEPT = 8
_CLOSURES = (Threat.CALLED_OFF, Threat.MAINTENANCE_OVER)
_SCHEDULED = (Threat.RETIREMENT, Threat.MAINTENANCE)
_NAMES = {
    Threat.INTERRUPTION: "spot interruption warning",
    Threat.RESERVATION_INTERRUPTION: "reservation interruption warning",
    Threat.REBALANCE: "rebalance recommendation",
    Threat.RETIREMENT: "notice of a scheduled stop or retirement",
    Threat.MAINTENANCE: "notice of scheduled maintenance",
}


def pending_interruption(member: Member, snapshot: Snapshot) -> tuple[Purpose | None, datetime | None]:
    """Return why EC2 will take the instance, and when."""
    if ends := _interrupted_at(member, snapshot):
        return Purpose.INTERRUPTED, ends
    if reclaimed := expiry(member.instance, snapshot):
        return Purpose.EXPIRING, reclaimed
    # Without a Node its work cannot be seen or moved, so it would be terminated at once, perhaps weeks early.
    if member.node and (times := _retirements(member, snapshot)):
        return Purpose.RETIRING, min(filter(None, times), default=None)
    return None, None


def report_notices(member: Member, snapshot: Snapshot) -> Iterator[Action | Finding]:
    """Report the notices about an instance that end no work, and note on its Node what EC2 may not tell again."""
    subject, now = f"node/{member.name}", snapshot.now
    omens = [each for each in _about(member, snapshot) if each.threat not in _CLOSURES]
    doubts = [(_NAMES[each.threat], why) for each in omens if (why := _why_doubted(each, member, snapshot))]
    for name, doubt in dict.fromkeys(doubts):
        message = f"a {name} about {member.name} is not acted on: {doubt.message}"
        yield Finding(subject, Severity.WARNING, Why(doubt.reason, message))
    events = _believed(member, snapshot, Threat.MAINTENANCE)
    until = _maintenance_until(member, snapshot, events)
    if not member.node:
        events += _believed(member, snapshot, Threat.RETIREMENT)
    if events or until:
        kinds = ", ".join(sorted({each.code for each in events if each.code})) or "maintenance"
        begins = min((each.at for each in events if each.at), default=None)
        when = f" from {clock_time(begins, now)}" if begins else f" until {clock_time(until, now)}" if until else ""
        message = f"EC2 has scheduled {kinds} for {member.name}{when}; its pods are not moved, and may be disturbed"
        yield Finding(subject, Severity.WARNING, Why("ScheduledMaintenance", message))
    if member.node and member.group.mode is Mode.SCALE:
        wanted = {
            marks.CLOSED_EVENTS: ",".join(_closed(member, snapshot)[-_CLOSURES_KEPT:]) or None,
            marks.MAINTENANCE_UNTIL: stamp(until) if until else None,
        }
        if changes := {key: value for key, value in wanted.items() if value != member.node.annotations.get(key)}:
            why = Why("EventNoted", f"note the scheduled events of {member.name}")
            yield Mark(member.group.name, member.name, why, annotations=Frozen(changes))


def why_not_believed(omen: Omen, instance: Instance, now: datetime) -> Why | None:
    """Return why a notice is not current, or what EC2 has against it."""
    if cause := _why_not_current(omen, instance, now):
        return Why(IGNORED, cause)
    if omen.confirmation is Confirmation.REFUTED:
        reserved = omen.threat is Threat.RESERVATION_INTERRUPTION
        return Why(IGNORED, "it is in no reservation that EC2 is taking back" if reserved else "it is no spot instance")
    if omen.confirmation is Confirmation.UNCONFIRMED:
        is_late = omen.threat in WARNINGS and omen.at and now >= omen.at + _SPOT_NOTICE
        return Why(IGNORED, "EC2 never confirmed it") if is_late else Why(UNCONFIRMED, "EC2 does not confirm it")
    return None


def _why_not_current(omen: Omen, instance: Instance, now: datetime) -> str:
    is_confirmed = omen.confirmation is Confirmation.CONFIRMED
    sent = omen.sent if omen.threat in _SCHEDULED else omen.at
    if sent and sent > now + _CLOCK_SLACK:
        return "it is dated in the future"
    if sent and instance.launched and sent < instance.launched.replace(microsecond=0):
        return "it is from before the instance was started"
    if omen.at is None:
        return "" if is_confirmed else "it names no time"
    if omen.threat in WARNINGS:
        if _deadline(omen, now) > omen.at + _LONGEST_NOTICE:
            return "its deadline is more than an hour after it"
        over = _deadline(omen, now) + (_OUTLIVED if is_confirmed else timedelta())
    elif omen.threat is Threat.MAINTENANCE:
        over = _end_of_maintenance(omen, now)
    else:
        over = omen.at + (_REBALANCE_LIFE if omen.threat is Threat.REBALANCE else _EVENT_WINDOW)
    return "its time has passed" if now > over else ""


def _why_doubted(omen: Omen, member: Member, snapshot: Snapshot) -> Why | None:
    if omen.threat in _SCHEDULED and omen.event and omen.event in _closed(member, snapshot):
        return Why(IGNORED, "its event has been closed")
    return why_not_believed(omen, member.instance, snapshot.now)


def _about(member: Member, snapshot: Snapshot) -> list[Omen]:
    return [each for each in snapshot.account.omens if each.instance == member.instance.id]


def _believed(member: Member, snapshot: Snapshot, *threats: Threat) -> list[Omen]:
    omens = (each for each in _about(member, snapshot) if each.threat in threats)
    return [each for each in omens if not _why_doubted(each, member, snapshot)]


def _closed(member: Member, snapshot: Snapshot) -> list[str]:
    """Return the events that Health has closed, oldest first."""
    noted = member.node.annotations.get(marks.CLOSED_EVENTS, "").split(",") if member.node else []
    new = [each.event for each in _about(member, snapshot) if each.threat in _CLOSURES]
    return list(dict.fromkeys(filter(None, noted + new)))


def _note_holds(member: Member, snapshot: Snapshot, closure: Threat) -> bool:
    """Return whether what the Node says of a scheduled event is still the latest word on it."""
    is_closed = any(each.threat is closure for each in _about(member, snapshot))
    return not is_closed and member.instance.id not in snapshot.account.events_read


def _deadline(warning: Omen, now: datetime) -> datetime:
    return warning.ends or (warning.at or now) + _SPOT_NOTICE


def _end_of_maintenance(omen: Omen, now: datetime) -> datetime:
    return omen.ends or (omen.at or now) + _EVENT_WINDOW


def _interrupted_at(member: Member, snapshot: Snapshot) -> datetime | None:
    instance, now = member.instance, snapshot.now
    deadlines = [_deadline(each, now) for each in _believed(member, snapshot, *WARNINGS)]
    if member.purpose_marked is Purpose.INTERRUPTED:
        since = member.timer(marks.LEAVING_SINCE)
        noted = member.timer(marks.ENDS_AT, future=True) or (since + _SPOT_NOTICE if since else None)
        if instance.ending or instance.power in ("stopping", "stopped"):
            deadlines.append(noted or now)
        elif noted and now <= noted + _OUTLIVED:
            deadlines.append(noted)
    return min(deadlines, default=None)


def _retirements(member: Member, snapshot: Snapshot) -> list[datetime | None]:
    """Return when each event that will end the instance begins, where that is known."""
    if told := _believed(member, snapshot, Threat.RETIREMENT):
        return [each.at for each in told]
    if member.purpose_marked is not Purpose.RETIRING or not _note_holds(member, snapshot, Threat.CALLED_OFF):
        return []
    noted = member.timer(marks.ENDS_AT, future=True)
    return [] if noted and snapshot.now - noted > _EVENT_WINDOW else [noted]


def _maintenance_until(member: Member, snapshot: Snapshot, events: list[Omen]) -> datetime | None:
    if ends := [_end_of_maintenance(each, snapshot.now) for each in events if each.at]:
        return max(ends)
    noted = member.timer(marks.MAINTENANCE_UNTIL, future=True)
    return noted if noted and snapshot.now <= noted and _note_holds(member, snapshot, Threat.MAINTENANCE_OVER) else None
