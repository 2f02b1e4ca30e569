"""What the gangs of one plan leave behind: their records, and the nodes and requests that they give up."""

from collections.abc import Iterator, Sequence

from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.scale_up.cancel import taking_back
from gpuscaler.decide.scale_up.gangs.status import GangStatus, is_remembered, paused_until
from gpuscaler.decide.view.node import has_unprotectable_work
from gpuscaler.model.actions import Cancel
from gpuscaler.model.formatting import abbreviate, clock_time, pluralize
from gpuscaler.model.plan import Finding, Severity
from gpuscaler.model.reason import Reason
from gpuscaler.model.state import GangRecord
from gpuscaler.model.why import Why

_MAX_RECORDS = 500


class GangTimeouts:
    def __init__(self, placement: Placement, gangs: Sequence[GangStatus]) -> None:
        self._placement, self._now = placement, placement.view.snapshot.now
        earlier = placement.view.snapshot.state.gangs
        records = {key: each.but(attempt=None) for key, each in earlier.items() if is_remembered(each, self._now)}
        records |= {each.gang.key: each.record for each in gangs}
        waits = {each.gang.key for each in gangs if each.gang.waiting}
        kept = [(key, each) for key, each in records.items() if key in waits or each.failed_at]
        kept.sort(key=lambda pair: not (pair[1].attempt or pair[1].failed_at))
        self.records: dict[str, GangRecord] = dict(sorted(kept[:_MAX_RECORDS]))
        self.instances = {name: each.gang.key for each in gangs for name in each.record.released}
        """By instance, the gang that has given it up."""
        self.timed_out = frozenset(key for each in gangs if each.record.released for key in each.timed_out())
        """The members that are evicted from those instances."""
        self.stalled = {pod.key: each.gang.key for each in gangs if each.is_overdue for pod in each.gang.bound}
        """By pod, its gang, if that has lacked members for longer than a launch may take."""

    def decide(self) -> Iterator[Cancel | Finding]:
        paused = set()
        for key, record in self.records.items():
            if record.failed and (until := paused_until(record, record.failed[-1], self._now)):
                paused.add(record.failed[-1])
                tries = f"{pluralize(record.strikes, 'attempt')}, in {abbreviate(record.failed)}"
                pause = f"group {record.failed[-1]} is not tried before {clock_time(until, self._now)}"
                message = f"gang {key} ran out of time in {tries}; {pause}"
                yield Finding(f"gang/{key}", Severity.WARNING, Why(Reason.GANG_RELEASED, message))
        for group in (each for each in self._placement.view.groups if each.name in paused and each.can_resize):
            asg = group.asg
            count = min(self._placement.unwanted(group), asg.size - max(asg.placed, asg.minimum))
            if count > 0 and not asg.updating and not has_unprotectable_work(group.nodes):
                message = f"take back {pluralize(count, 'node')} that group {group.name} did not deliver in time"
                yield taking_back(group, count, asg.size - count, Why(Reason.GANG_RELEASED, message))
