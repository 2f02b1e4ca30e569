"""Instances that EC2 is about to take. Their pods are demand at once, and they go by the usual sequence.

Ending one ourselves, with a decrement, keeps its group from replacing a node that we have replaced already. A
scheduled event may be weeks away, so until its last hour a pod moves only if it may, and only once it has a place.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import timedelta

from gpuscaler.decide.keepers import Budgets, tenants, why_immovable, why_pinned
from gpuscaler.decide.members import Member, holds_device
from gpuscaler.decide.pools import Pool, View
from gpuscaler.decide.seating import Seating
from gpuscaler.decide.taking_out import next_move
from gpuscaler.model import marks
from gpuscaler.model.actions import Action, Mark, Purpose, Remove, Restore, Step
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.plan import Finding, Severity, Verdict
from gpuscaler.model.pod import Pod
from gpuscaler.model.why import Why
from gpuscaler.model.words import clock_time
from gpuscaler.wire.fields import stamp

_LAST_MOMENT = timedelta(seconds=30)
"""Before EC2 ends an interrupted instance, when we do."""
_LAST_CALL = timedelta(hours=1)
_REASONS = {
    Purpose.INTERRUPTED: "SpotInterruption",
    Purpose.RETIRING: "ScheduledEvent",
    Purpose.EXPIRING: "ReservationEnding",
}


class Losses:
    def __init__(self, view: View, budgets: Budgets) -> None:
        self._view, self._now, self._budgets = view, view.snapshot.now, budgets
        self._kept: dict[str, Why] = {}
        doomed = [(pool, member) for pool in view.pools for member in pool.members if member.doom and pool.is_ours]
        self._movers = {member.name: self._may_move(pool, member) for pool, member in doomed}

    @property
    def demand(self) -> list[Pod]:
        """A pod that is being deleted is left out: its owner's replacement is the demand."""
        pods = (pod for pods in self._movers.values() for pod in pods)
        return [pod for pod in pods if pod.owner and holds_device(pod, self._view.declared)]

    def decide(self, seating: Seating, launches: Mapping[str, int], taken: Counter[str]) -> Iterator[Action | Finding]:
        placed = {report.name for report in seating.reports if report.verdict is Verdict.FITS}
        for pool in self._view.pools:
            for member in pool.members:
                if member.name in self._movers:
                    group = pool.group
                    # A group that rebalances has launched a replacement above its desired size already.
                    decrement = group.size + launches.get(pool.name, 0) - taken[pool.name] > group.minimum
                    decrement &= group.placed <= group.desired or pool.name in launches
                    taken[pool.name] += decrement
                    yield from self._take_out(member, placed, decrement)
                elif member.purpose in _REASONS:
                    cause = "its event is over" if pool.is_ours else "it is no longer ours"
                    yield Restore(pool.name, member.name, Why("EventOver", f"give {member.name} back: {cause}"))

    def _has_time(self, member: Member) -> bool:
        return member.doom is Purpose.RETIRING and (member.ends is None or member.ends - self._now > _LAST_CALL)

    def _may_move(self, pool: Pool, member: Member) -> list[Pod]:
        pods = [pod for pod in tenants(member, self._now) if not pod.deleting]
        if not self._has_time(member):
            return pods
        aside = pool.group.updating or (member.node and member.node.cordoned)
        if why := why_pinned(member) or (Why("GroupChanging", "whoever is working on it") if aside else None):
            self._kept[member.name] = why
            return []
        whys = [why_immovable(pod, self._budgets) or self._budgets.spend([pod]) for pod in pods]
        if why := next(filter(None, whys), None):
            self._kept[member.name] = why
        return [pod for pod, why in zip(pods, whys, strict=True) if not why]

    def _take_out(self, member: Member, placed: set[str], decrement: bool) -> Iterator[Action | Finding]:
        if member.node and member.ends and member.ends != member.timer(marks.ENDS_AT, future=True):
            why = Why("Doomed", f"note when EC2 will take {member.name}")
            yield Mark(member.group.name, member.name, why, annotations=Frozen({marks.ENDS_AT: stamp(member.ends)}))
        fate = f"EC2 will take{f' at {clock_time(member.ends, self._now)}' if member.ends else ''}"
        doom = member.doom or Purpose.RETIRING
        fate += ", as its Capacity Block ends" if doom is Purpose.EXPIRING else ""
        why = Why(_REASONS[doom], f"remove {member.name}, which {fate}")
        evict = self._movers[member.name]
        if self._has_time(member):
            evict = [pod for pod in evict if pod.key in placed or not holds_device(pod, self._view.declared)]
        overdue = doom is not Purpose.RETIRING and (member.ends or self._now) - self._now <= _LAST_MOMENT
        move = next_move(Remove, member, doom, why, self._now, evict, overdue=overdue, decrement=decrement)
        if keeper := self._kept.get(member.name):
            message = f"{member.name}, which {fate}, is kept until the hour before by {keeper.message}"
            yield Finding(f"node/{member.name}", Severity.WARNING, Why(keeper.reason, message))
        # Its group would launch a replacement into the block's last minutes.
        is_replaced = (
            doom is Purpose.EXPIRING and not decrement and member.group.reservation == member.instance.reservation
        )
        if not (keeper or is_replaced) or move.step is not Step.TERMINATE:
            yield move
