"""Whether EC2 is about to take an instance, and when."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from gpuscaler.decide.members import Member
from gpuscaler.decide.reservations import expiry
from gpuscaler.model import marks
from gpuscaler.model.actions import Action, Purpose
from gpuscaler.model.failures import Threat
from gpuscaler.model.plan import Finding
from gpuscaler.model.snapshot import Snapshot

_EVENT_WINDOW = timedelta(days=1)
"""An instance that still runs this long after its scheduled event began has outlived it."""
_SPOT_NOTICE = timedelta(minutes=2)


def pending_interruption(member: Member, snapshot: Snapshot) -> tuple[Purpose | None, datetime | None]:
    """Return why EC2 will take the instance, and when."""
    instance, purpose, now = member.instance, member.purpose_marked, snapshot.now
    doom: Purpose | None = purpose if purpose in (Purpose.INTERRUPTED, Purpose.RETIRING) else None
    ends = member.timer(marks.ENDS_AT, future=True)
    for omen in (each for each in snapshot.account.omens if each.instance == instance.id):
        if omen.threat is Threat.INTERRUPTION:
            doom, ends = Purpose.INTERRUPTED, (omen.at or now) + _SPOT_NOTICE
        elif omen.threat is not Threat.REBALANCE and doom is not Purpose.INTERRUPTED:
            doom, ends = Purpose.RETIRING if omen.threat is Threat.RETIREMENT else None, omen.at
    if doom is Purpose.RETIRING and ends and now - ends > _EVENT_WINDOW:
        doom = None
    if doom is not Purpose.INTERRUPTED and (reclaimed := expiry(instance, snapshot)):
        doom, ends = Purpose.EXPIRING, reclaimed
    return doom, ends


def report_notices(member: Member, snapshot: Snapshot) -> Iterator[Action | Finding]:
    """Report the notices about an instance that end no work."""
    yield from ()
