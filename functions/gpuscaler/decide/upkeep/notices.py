"""Report the interruption notices that end no work, and record scheduled events on their Node."""

from collections.abc import Iterator

from gpuscaler.decide.view.interruption_notices import (
    CLOSURES,
    believed_notices,
    closed_events,
    maintenance_until,
    notices_about,
    why_not_acted_on,
)
from gpuscaler.decide.view.node import NodeView
from gpuscaler.model import well_known
from gpuscaler.model.actions import Action, PatchNode
from gpuscaler.model.failures import NoticeType
from gpuscaler.model.formatting import clock_time
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.group import Mode
from gpuscaler.model.plan import Finding, Severity
from gpuscaler.model.reason import Reason
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.why import Why
from gpuscaler.parsing.fields import rfc3339

_CLOSURES_KEPT = 8
_NAMES = {
    NoticeType.INTERRUPTION: "spot interruption warning",
    NoticeType.RESERVATION_INTERRUPTION: "reservation interruption warning",
    NoticeType.REBALANCE: "rebalance recommendation",
    NoticeType.RETIREMENT: "notice of a scheduled stop or retirement",
    NoticeType.MAINTENANCE: "notice of scheduled maintenance",
}


def report_notices(node_view: NodeView, snapshot: Snapshot) -> Iterator[Action | Finding]:
    """Report an instance's notices that end no work, and annotate its Node with events that EC2 may not repeat."""
    subject, now = f"node/{node_view.name}", snapshot.now
    interruption_notices = [
        notice for notice in notices_about(node_view, snapshot) if notice.notice_type not in CLOSURES
    ]
    ignored = [
        (_NAMES[notice.notice_type], why)
        for notice in interruption_notices
        if (why := why_not_acted_on(notice, node_view, snapshot))
    ]
    for name, why in dict.fromkeys(ignored):
        message = f"a {name} about {node_view.name} is not acted on: {why.message}"
        yield Finding(subject, Severity.WARNING, Why(why.reason, message))
    events = believed_notices(node_view, snapshot, NoticeType.MAINTENANCE)
    until = maintenance_until(node_view, snapshot, events)
    if not node_view.node:
        events += believed_notices(node_view, snapshot, NoticeType.RETIREMENT)
    if events or until:
        kinds = ", ".join(sorted({notice.code for notice in events if notice.code})) or "maintenance"
        begins = min((notice.at for notice in events if notice.at), default=None)
        when = f" from {clock_time(begins, now)}" if begins else f" until {clock_time(until, now)}" if until else ""
        message = f"EC2 has scheduled {kinds} for {node_view.name}{when}; its pods are not moved, and may be disturbed"
        yield Finding(subject, Severity.WARNING, Why(Reason.SCHEDULED_MAINTENANCE, message))
    if node_view.node and node_view.asg.mode is Mode.SCALE:
        wanted = {
            well_known.CLOSED_EVENTS: ",".join(closed_events(node_view, snapshot)[-_CLOSURES_KEPT:]) or None,
            well_known.MAINTENANCE_UNTIL: rfc3339(until) if until else None,
        }
        if changes := {key: value for key, value in wanted.items() if value != node_view.node.annotations.get(key)}:
            why = Why(Reason.EVENT_NOTED, f"note the scheduled events of {node_view.name}")
            yield PatchNode(
                node_view.asg.name, node_view.name, why, annotations=FrozenDict(changes), records_notice=True
            )
