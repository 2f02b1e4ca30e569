"""Whether EC2 is about to take an instance, and when.

A notice ends work only if it is current, not cancelled, of a kind that ends the instance, and confirmed wherever EC2
could be asked. Any other is reported.
"""

from datetime import datetime, timedelta

from gpuscaler.decide.view.node import NodeView
from gpuscaler.decide.view.reservations import expiry
from gpuscaler.model import well_known
from gpuscaler.model.actions import Purpose
from gpuscaler.model.failures import WARNINGS, Confirmation, InterruptionNotice, NoticeType
from gpuscaler.model.group import Instance
from gpuscaler.model.reason import Reason
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.why import Why

_EVENT_WINDOW = timedelta(days=1)
"""An instance that still runs this long after its scheduled event began has outlived it."""
_OUTLIVED = timedelta(minutes=5)
"""An instance that still runs this long after the deadline of an interruption warning has outlived it."""
_SPOT_NOTICE = timedelta(minutes=2)
_LONGEST_NOTICE = timedelta(hours=1)
_REBALANCE_LIFE = timedelta(minutes=10)
_CLOCK_SLACK = timedelta(minutes=2)
CLOSURES = (NoticeType.CALLED_OFF, NoticeType.MAINTENANCE_OVER)
_SCHEDULED = (NoticeType.RETIREMENT, NoticeType.MAINTENANCE)


def pending_interruption(node_view: NodeView, snapshot: Snapshot) -> tuple[Purpose | None, datetime | None]:
    """Return why EC2 will take the instance, and when."""
    if ends := _interrupted_at(node_view, snapshot):
        return Purpose.INTERRUPTED, ends
    if reclaimed := expiry(node_view.instance, snapshot):
        return Purpose.EXPIRING, reclaimed
    # Without a Node its work cannot be seen or moved, so it would be terminated at once, perhaps weeks early.
    if node_view.node and (times := _retirements(node_view, snapshot)):
        return Purpose.RETIRING, min(filter(None, times), default=None)
    return None, None


def why_not_believed(notice: InterruptionNotice, instance: Instance, now: datetime) -> Why | None:
    """Return why a notice is not believed: it is not current, or EC2 refutes it or does not confirm it."""
    if cause := _why_not_current(notice, instance, now):
        return Why(Reason.NOTICE_IGNORED, cause)
    if notice.confirmation is Confirmation.REFUTED:
        reserved = notice.notice_type is NoticeType.RESERVATION_INTERRUPTION
        return Why(
            Reason.NOTICE_IGNORED,
            "it is in no reservation that EC2 is reclaiming" if reserved else "it is not a spot instance",
        )
    if notice.confirmation is Confirmation.UNCONFIRMED:
        is_late = notice.notice_type in WARNINGS and notice.at and now >= notice.at + _SPOT_NOTICE
        return (
            Why(Reason.NOTICE_IGNORED, "EC2 never confirmed it")
            if is_late
            else Why(Reason.NOTICE_UNCONFIRMED, "EC2 does not confirm it")
        )
    return None


def _why_not_current(notice: InterruptionNotice, instance: Instance, now: datetime) -> str:
    is_confirmed = notice.confirmation is Confirmation.CONFIRMED
    sent = notice.sent if notice.notice_type in _SCHEDULED else notice.at
    if sent and sent > now + _CLOCK_SLACK:
        return "it is dated in the future"
    if sent and instance.launched and sent < instance.launched.replace(microsecond=0):
        return "it is from before the instance was started"
    if notice.at is None:
        return "" if is_confirmed else "it names no time"
    if notice.notice_type in WARNINGS:
        if _deadline(notice, now) > notice.at + _LONGEST_NOTICE:
            return "its deadline is more than an hour after it"
        over = _deadline(notice, now) + (_OUTLIVED if is_confirmed else timedelta())
    elif notice.notice_type is NoticeType.MAINTENANCE:
        over = _end_of_maintenance(notice, now)
    else:
        over = notice.at + (_REBALANCE_LIFE if notice.notice_type is NoticeType.REBALANCE else _EVENT_WINDOW)
    return "its time has passed" if now > over else ""


def why_not_acted_on(notice: InterruptionNotice, node_view: NodeView, snapshot: Snapshot) -> Why | None:
    """Return why a notice is not acted on: its event is closed, or it is not believed."""
    if notice.notice_type in _SCHEDULED and notice.event and notice.event in closed_events(node_view, snapshot):
        return Why(Reason.NOTICE_IGNORED, "its event has been closed")
    return why_not_believed(notice, node_view.instance, snapshot.now)


def notices_about(node_view: NodeView, snapshot: Snapshot) -> list[InterruptionNotice]:
    """Return all the notices about the node's instance."""
    return [notice for notice in snapshot.account.interruption_notices if notice.instance == node_view.instance.id]


def believed_notices(node_view: NodeView, snapshot: Snapshot, *notice_types: NoticeType) -> list[InterruptionNotice]:
    """Return the node's notices of the given types that may be acted on."""
    interruption_notices = (
        notice for notice in notices_about(node_view, snapshot) if notice.notice_type in notice_types
    )
    return [notice for notice in interruption_notices if not why_not_acted_on(notice, node_view, snapshot)]


def closed_events(node_view: NodeView, snapshot: Snapshot) -> list[str]:
    """Return the instance's events that AWS Health has closed, oldest first."""
    noted = node_view.node.annotations.get(well_known.CLOSED_EVENTS, "").split(",") if node_view.node else []
    new = [notice.event for notice in notices_about(node_view, snapshot) if notice.notice_type in CLOSURES]
    return list(dict.fromkeys(filter(None, noted + new)))


def _note_holds(node_view: NodeView, snapshot: Snapshot, closure: NoticeType) -> bool:
    """Return whether the Node's annotation is still the latest information about a scheduled event."""
    is_closed = any(notice.notice_type is closure for notice in notices_about(node_view, snapshot))
    return not is_closed and node_view.instance.id not in snapshot.account.events_read


def _deadline(warning: InterruptionNotice, now: datetime) -> datetime:
    return warning.ends or (warning.at or now) + _SPOT_NOTICE


def _end_of_maintenance(notice: InterruptionNotice, now: datetime) -> datetime:
    return notice.ends or (notice.at or now) + _EVENT_WINDOW


def _interrupted_at(node_view: NodeView, snapshot: Snapshot) -> datetime | None:
    instance, now = node_view.instance, snapshot.now
    deadlines = [_deadline(notice, now) for notice in believed_notices(node_view, snapshot, *WARNINGS)]
    if node_view.purpose_marked is Purpose.INTERRUPTED:
        since = node_view.timer(well_known.LEAVING_SINCE)
        noted = node_view.timer(well_known.ENDS_AT, future=True) or (since + _SPOT_NOTICE if since else None)
        if instance.ending or instance.power in ("stopping", "stopped"):
            deadlines.append(noted or now)
        elif noted and now <= noted + _OUTLIVED:
            deadlines.append(noted)
    return min(deadlines, default=None)


def _retirements(node_view: NodeView, snapshot: Snapshot) -> list[datetime | None]:
    """Return when each event that will end the instance begins, where that is known."""
    if scheduled := believed_notices(node_view, snapshot, NoticeType.RETIREMENT):
        return [notice.at for notice in scheduled]
    if node_view.purpose_marked is not Purpose.RETIRING or not _note_holds(node_view, snapshot, NoticeType.CALLED_OFF):
        return []
    noted = node_view.timer(well_known.ENDS_AT, future=True)
    return [] if noted and snapshot.now - noted > _EVENT_WINDOW else [noted]


def maintenance_until(node_view: NodeView, snapshot: Snapshot, events: list[InterruptionNotice]) -> datetime | None:
    """Return when the instance's scheduled maintenance ends, from the events or else from the Node's annotation."""
    if ends := [_end_of_maintenance(notice, snapshot.now) for notice in events if notice.at]:
        return max(ends)
    noted = node_view.timer(well_known.MAINTENANCE_UNTIL, future=True)
    return (
        noted
        if noted and snapshot.now <= noted and _note_holds(node_view, snapshot, NoticeType.MAINTENANCE_OVER)
        else None
    )
