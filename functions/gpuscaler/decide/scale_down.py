"""Giving idle nodes back. A removal is decided again at every step, and undone as soon as anything keeps the node."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta

from gpuscaler.decide.keepers import Budgets, tenants, why_immovable, why_pinned
from gpuscaler.decide.members import Member, holds_device
from gpuscaler.decide.pools import Pool
from gpuscaler.decide.pricing import instance_price
from gpuscaler.decide.rehousing import rehouse
from gpuscaler.decide.seating import Seating
from gpuscaler.decide.stopping import may_stop
from gpuscaler.decide.taking_out import next_move
from gpuscaler.model import marks
from gpuscaler.model.actions import Action, Mark, Purpose, Remove, Restore, Stop
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.plan import Finding, NodeState, Severity
from gpuscaler.model.why import Why
from gpuscaler.model.words import duration, hourly
from gpuscaler.wire.fields import stamp

DRAIN_LIMIT = timedelta(minutes=10)


class ScaleDown:
    def __init__(self, seating: Seating, budgets: Budgets, taken: Counter[str]) -> None:
        """`taken` counts, by group, the places that the plan already frees."""
        self._seating, self._budgets, self._taken = seating, budgets, taken
        self._view, self._now = seating.view, seating.view.snapshot.now
        self._wanted = {report.node: report.name for report in seating.reports if report.node}
        self._going = {member.name for member in self._view.members if member.purpose}
        self._in_progress = sum(member.purpose is Purpose.IDLE for member in self._view.members)
        self._stopping: Counter[str] = Counter()

    def decide(self) -> Iterator[Action | Finding]:
        pairs = [
            (pool, member) for pool in self._view.pools for member in pool.members if member.node and not member.doom
        ]
        # Those under way first; then the dearest, and the longest idle.
        pairs.sort(
            key=lambda pair: (not pair[1].purpose, -(pair[0].price or 0), pair[1].timer(marks.IDLE_SINCE) or self._now)
        )
        for pool, member in pairs:
            if member.purpose is Purpose.IDLE:
                yield self._go_on(pool, member)
            elif pool.is_ours and not member.purpose:
                yield from self._consider(pool, member)

    def _consider(self, pool: Pool, member: Member) -> Iterator[Action | Finding]:
        since = member.timer(marks.IDLE_SINCE)
        if member.state is not NodeState.IDLE:
            if member.node and marks.IDLE_SINCE in member.node.annotations and not member.instance.ending:
                why = Why("NoLongerIdle", f"note that {member.name} is no longer idle")
                yield Mark(pool.name, member.name, why, annotations=Frozen({marks.IDLE_SINCE: None}))
        elif since is None:
            why = Why("BecameIdle", f"note that {member.name} is idle")
            yield Mark(pool.name, member.name, why, annotations=Frozen({marks.IDLE_SINCE: stamp(self._now)}))
        elif self._now - since >= pool.settings.idle_timeout:
            most = self._view.settings.max_concurrent_removals
            busy = (
                Why("RemovalsAtLimit", f"maxConcurrentRemovals, which is {most}") if self._in_progress >= most else None
            )
            if keeper := busy or self._why_kept(pool, member):
                message = f"{member.name} {self._idleness(pool, member)}, and is kept by {keeper.message}"
                severity = Severity.INFO if keeper.reason in ("AtMinimum", "RemovalsAtLimit") else Severity.WARNING
                yield Finding(f"node/{member.name}", severity, Why(keeper.reason, message))
            else:
                self._in_progress += 1
                yield self._move(pool, member)

    def _go_on(self, pool: Pool, member: Member) -> Action:
        if not pool.is_ours:
            keeper: Why | None = Why("NotInScaleMode", "its group, whose size is no longer ours to set")
        elif any(holds_device(pod, self._view.declared) for pod in tenants(member, self._now)):
            keeper = Why("InUse", "a pod that holds a device")
        elif member.underneath is NodeState.MAINTENANCE:
            keeper = Why("Cordoned", "whoever has set it aside")
        elif self._now - (member.timer(marks.LEAVING_SINCE) or self._now) > DRAIN_LIMIT and tenants(member, self._now):
            keeper = Why("DrainStuck", f"pods that have not left in {duration(DRAIN_LIMIT)}")
        else:
            keeper = self._why_kept(pool, member)
        if keeper:
            return Restore(
                pool.name, member.name, Why(keeper.reason, f"give {member.name} back: it is kept by {keeper.message}")
            )
        return self._move(pool, member)

    def _why_kept(self, pool: Pool, member: Member) -> Why | None:
        """If nothing keeps it, its pods' room elsewhere and their budgets are taken."""
        group = pool.group
        if member.name in self._wanted:
            return Why("Wanted", f"{self._wanted[member.name]}, which fits there")
        if group.updating or group.placed > group.desired or member.instance.lifecycle != "InService":
            return Why("GroupChanging", "a change that is under way in its group")
        if group.placed - self._taken[pool.name] <= group.minimum:
            return Why("AtMinimum", f"the minimum size of group {pool.name}, {group.minimum}")
        pods = [pod for pod in tenants(member, self._now) if not pod.deleting]
        if why := why_pinned(member) or next(filter(None, (why_immovable(pod, self._budgets) for pod in pods)), None):
            return why
        homes = rehouse(pods, self._seating, self._going | {member.name}, self._budgets)
        if isinstance(homes, Why):
            return homes
        self._wanted |= dict.fromkeys(homes, f"a pod from {member.name}")
        return None

    def _move(self, pool: Pool, member: Member) -> Action:
        self._going.add(member.name)
        self._taken[pool.name] += 1
        stops = may_stop(pool, member, self._stopping[pool.name])
        self._stopping[pool.name] += stops
        why = Why("Idle", f"{'stop' if stops else 'remove'} {member.name}, which {self._idleness(pool, member)}")
        evict = [pod for pod in tenants(member, self._now) if not pod.deleting]
        return next_move(Stop if stops else Remove, member, Purpose.IDLE, why, self._now, evict)

    def _idleness(self, pool: Pool, member: Member) -> str:
        price = instance_price(pool.group, member.instance, self._view.snapshot)
        span = self._now - (member.timer(marks.IDLE_SINCE) or self._now)
        return f"has been idle for {duration(span)} at {hourly(price)}"
