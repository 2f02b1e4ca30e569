"""Giving nodes back: idle ones, those whose pods may all be moved, and those that a gang has given up.

A removal is decided again at every step, and undone as soon as anything keeps the node.
"""

from collections import Counter
from collections.abc import Iterator

from gpuscaler.decide.disruption.drain import DRAIN_LIMIT
from gpuscaler.decide.disruption.evidence import is_safe_to_evict
from gpuscaler.decide.disruption.gate import Gate, Kept, Removal
from gpuscaler.decide.disruption.rescheduling import reschedule_elsewhere
from gpuscaler.decide.members import Member
from gpuscaler.decide.pools import Pool
from gpuscaler.decide.releasing import Releases
from gpuscaler.decide.seating import Seating
from gpuscaler.decide.stopping import may_stop
from gpuscaler.model import marks
from gpuscaler.model.actions import Action, Grounds, Mark, Move, Purpose, Remove, Restore, Stop
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.plan import NodeState
from gpuscaler.model.why import Why
from gpuscaler.model.words import duration, hourly
from gpuscaler.wire.fields import stamp


class ScaleDown:
    def __init__(self, seating: Seating, releases: Releases, gate: Gate) -> None:
        self._seating, self._releases, self._gate = seating, releases, gate
        self._view, self._now, self._released = seating.view, seating.view.snapshot.now, releases.instances
        self._wanted = {report.node: report.name for report in seating.reports if report.node}
        self._going = {each.name for each in self._view.members if each.purpose or each.instance.id in self._released}
        self._stopping: Counter[str] = Counter()

    def decide(self) -> Iterator[Action | Kept]:
        pairs = [(pool, member) for pool in self._view.pools for member in pool.members if not member.doom]
        # Those under way first; then the dearest, and the longest idle.
        pairs.sort(
            key=lambda pair: (not pair[1].purpose, -(pair[0].price or 0), pair[1].timer(marks.IDLE_SINCE) or self._now)
        )
        for pool, member in pairs:
            if member.purpose is Purpose.IDLE:
                yield self._continue(pool, member)
            elif pool.is_ours and not member.purpose:
                yield from self._consider(pool, member)

    def _consider(self, pool: Pool, member: Member) -> Iterator[Action | Kept]:
        since, held = member.timer(marks.IDLE_SINCE), self._seating.held.get(member.name)
        is_starting = member.state is NodeState.STARTING and member.why.reason != "Unreadable"
        if (member.instance.id in self._released and (member.usable or is_starting)) or (
            member.idle and member.name in self._seating.given_up
        ):
            yield self._remove(pool, member)
        elif self._may_be_vacated(pool, member) and isinstance(move := self._remove(pool, member), Move):
            yield move
        elif held or member.state is not NodeState.IDLE:
            if held and member.idle:
                yield Kept(member, f"is empty at {hourly(member.price)}, and", held)
            # An empty node whose fault comes and goes would otherwise never reach either of its timeouts.
            stays_empty = member.instance.ending or (member.sick and not member.work)
            if member.node and marks.IDLE_SINCE in member.node.annotations and not stays_empty:
                why = Why("NoLongerIdle", f"note that {member.name} is no longer idle")
                yield Mark(pool.name, member.name, why, annotations=Frozen({marks.IDLE_SINCE: None}))
        elif since is None:
            why = Why("BecameIdle", f"note that {member.name} is idle")
            yield Mark(pool.name, member.name, why, annotations=Frozen({marks.IDLE_SINCE: stamp(self._now)}))
        elif self._now - since >= pool.settings.idle_timeout:
            yield self._remove(pool, member)

    def _may_be_vacated(self, pool: Pool, member: Member) -> bool:
        """Tell whether all of the node's work is safe to evict, and has been there as long as a node may be idle."""
        work = [pod for pod in member.work if not pod.deleting]
        if member.state is not NodeState.READY or pool.price == 0 or not all(map(is_safe_to_evict, work)):
            return False
        arrived = max((pod.bound_at(self._now) for pod in work), default=self._now)
        return self._now - arrived >= pool.settings.idle_timeout

    def _continue(self, pool: Pool, member: Member) -> Action:
        if not pool.is_ours:
            keeper = Why("NotInScaleMode", "its group, whose size is no longer ours to set")
        elif member.underneath is NodeState.MAINTENANCE:
            keeper = Why("Cordoned", "whoever has set it aside")
        elif self._now - (member.timer(marks.LEAVING_SINCE) or self._now) > DRAIN_LIMIT and member.tenants:
            keeper = Why("DrainStuck", f"pods that have not left in {duration(DRAIN_LIMIT)}")
        elif isinstance(outcome := self._remove(pool, member), Kept):
            keeper = outcome.keeper
        else:
            return outcome
        why = Why(keeper.reason, f"give {member.name} back: it is kept by {keeper.message}")
        return Restore(pool.name, member.name, why)

    def _remove(self, pool: Pool, member: Member) -> Move | Kept:
        """Pass the node through the gate, and take room elsewhere for its pods."""
        stops = member.works and may_stop(pool, member, self._stopping[pool.name]) and not self._gate.is_surplus(member)
        reason, cause = self._cause(member)
        removal = Removal(
            member,
            Purpose.IDLE,
            Why(reason, f"{'stop' if stops else 'remove'} {member.name}, which {cause}"),
            Grounds(timed_out=self._releases.timed_out.intersection(pod.key for pod in member.pods)),
            [pod for pod in member.tenants if not pod.deleting],
            Stop if stops else Remove,
        )
        wanted = (
            Why("Wanted", f"{self._wanted[member.name]}, which fits there") if member.name in self._wanted else None
        )
        refusal = self._gate.why_refused(removal)
        in_use = refusal if refusal and refusal.reason == "InUse" else None
        if keeper := in_use or wanted or self._seating.held.get(member.name) or refusal:
            return Kept(member, f"{cause}, and", keeper)
        moved = [pod for pod in removal.evict if not pod.is_expendable and pod.key not in removal.grounds.timed_out]
        if isinstance(homes := reschedule_elsewhere(moved, self._seating, self._going | {member.name}), Why):
            return Kept(member, f"{cause}, and", homes)
        self._wanted |= dict.fromkeys(homes, f"a pod from {member.name}")
        self._going.add(member.name)
        self._stopping[pool.name] += stops
        return self._gate.grant(removal)

    def _cause(self, member: Member) -> Why:
        """The message continues "the node ..."."""
        price, since = hourly(member.price), member.timer(marks.IDLE_SINCE)
        if gang := self._released.get(member.instance.id):
            return Why("GangReleased", f"costs {price} for gang {gang}, whose time is up")
        if any(not pod.deleting for pod in member.work):
            return Why("SafeToEvict", f"costs {price}, and whose work may be moved")
        return Why("Idle", f"has been idle{f' for {duration(self._now - since)}' if since else ''} at {price}")
