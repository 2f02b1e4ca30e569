"""Giving nodes back: idle ones, those whose pods may all be moved, and those that a gang has given up.

A removal is decided again at every step, and undone as soon as anything keeps the node.
"""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta

from gpuscaler.decide.gangs import gang_key
from gpuscaler.decide.keepers import Budgets, tenants, why_immovable, why_pinned
from gpuscaler.decide.members import Member, holds_device
from gpuscaler.decide.pools import Pool
from gpuscaler.decide.pricing import instance_price
from gpuscaler.decide.rehousing import rehouse
from gpuscaler.decide.releasing import Releases
from gpuscaler.decide.seating import Seating
from gpuscaler.decide.stopping import may_stop
from gpuscaler.decide.taking_out import next_move
from gpuscaler.model import marks
from gpuscaler.model.actions import Action, Mark, Move, Purpose, Remove, Restore, Stop
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.plan import Finding, NodeState, Severity
from gpuscaler.model.pod import Pod
from gpuscaler.model.why import Why
from gpuscaler.model.words import duration, hourly
from gpuscaler.wire.fields import stamp

DRAIN_LIMIT = timedelta(minutes=10)


class ScaleDown:
    def __init__(self, seating: Seating, releases: Releases, budgets: Budgets, taken: Counter[str]) -> None:
        """`taken` counts, by group, the places that the plan already frees."""
        self._seating, self._budgets, self._taken = seating, budgets, taken
        self._view, self._now = seating.view, seating.view.snapshot.now
        self._released, self._forfeit = releases.instances, releases.forfeit
        self._wanted = {report.node: report.name for report in seating.reports if report.node}
        self._going = {each.name for each in self._view.members if each.purpose or each.instance.id in self._released}
        self._in_progress = sum(member.purpose is Purpose.IDLE for member in self._view.members)
        self._stopping: Counter[str] = Counter()

    def decide(self) -> Iterator[Action | Finding]:
        pairs = [(pool, member) for pool in self._view.pools for member in pool.members if not member.doom]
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
        since, held = member.timer(marks.IDLE_SINCE), self._seating.held.get(member.name)
        if (member.instance.id in self._released and (member.usable or member.state is NodeState.STARTING)) or (
            member.idle and member.name in self._seating.given_up
        ):
            yield self._begin(pool, member)
        elif self._may_be_vacated(pool, member) and isinstance(move := self._begin(pool, member), Move):
            yield move
        elif held or member.state is not NodeState.IDLE:
            if held and member.idle:
                message = f"{member.name} is empty at {self._price(pool, member)}, and is kept by {held.message}"
                yield Finding(f"node/{member.name}", Severity.INFO, Why(held.reason, message))
            if member.node and marks.IDLE_SINCE in member.node.annotations and not member.instance.ending:
                why = Why("NoLongerIdle", f"note that {member.name} is no longer idle")
                yield Mark(pool.name, member.name, why, annotations=Frozen({marks.IDLE_SINCE: None}))
        elif since is None:
            why = Why("BecameIdle", f"note that {member.name} is idle")
            yield Mark(pool.name, member.name, why, annotations=Frozen({marks.IDLE_SINCE: stamp(self._now)}))
        elif self._now - since >= pool.settings.idle_timeout:
            yield self._begin(pool, member)

    def _begin(self, pool: Pool, member: Member) -> Action | Finding:
        most = self._view.settings.max_concurrent_removals
        busy = Why("RemovalsAtLimit", f"maxConcurrentRemovals, which is {most}") if self._in_progress >= most else None
        if keeper := busy or self._why_kept(pool, member):
            message = f"{member.name} {self._cause(pool, member).message}, and is kept by {keeper.message}"
            severity = Severity.INFO if keeper.reason in ("AtMinimum", "RemovalsAtLimit") else Severity.WARNING
            return Finding(f"node/{member.name}", severity, Why(keeper.reason, message))
        self._in_progress += 1
        return self._move(pool, member)

    def _may_be_vacated(self, pool: Pool, member: Member) -> bool:
        """Whether all of its work says that it may be moved, and has been there for as long as a node may be idle."""
        if member.state is not NodeState.READY or pool.price == 0 or self._is_in_use(member):
            return False
        arrived = max((pod.bound_at(self._now) for pod in self._work(member)), default=self._now)
        return self._now - arrived >= pool.settings.idle_timeout

    def _work(self, member: Member) -> Iterator[Pod]:
        return (pod for pod in member.pods if not pod.deleting and holds_device(pod, self._view.declared))

    def _is_forfeit(self, pod: Pod, member: Member) -> bool:
        return member.instance.id in self._released and pod.key in self._forfeit

    def _is_in_use(self, member: Member) -> bool:
        """A gang's member is never moved alone."""
        return not all(
            self._is_forfeit(pod, member) or (pod.annotations.get(marks.SAFE_TO_EVICT) == "true" and not gang_key(pod))
            for pod in self._work(member)
        )

    def _go_on(self, pool: Pool, member: Member) -> Action:
        if not pool.is_ours:
            keeper: Why | None = Why("NotInScaleMode", "its group, whose size is no longer ours to set")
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
        if self._is_in_use(member):
            return Why("InUse", "a pod that holds a device")
        if member.name in self._wanted:
            return Why("Wanted", f"{self._wanted[member.name]}, which fits there")
        if held := self._seating.held.get(member.name):
            return held
        if group.updating or group.placed > group.desired or member.instance.lifecycle != "InService":
            return Why("GroupChanging", "a change that is under way in its group")
        if group.placed - self._taken[pool.name] <= group.minimum:
            return Why("AtMinimum", f"the minimum size of group {pool.name}, {group.minimum}")
        pods = [pod for pod in tenants(member, self._now) if not pod.deleting]
        dropped = [pod for pod in pods if pod.is_expendable or self._is_forfeit(pod, member)]
        moved = [pod for pod in pods if pod not in dropped]
        # Evicting a gang's member that nothing would make anew would end the job, and not just the attempt.
        judged = moved + [pod for pod in dropped if not pod.is_expendable and not pod.owner]
        if why := why_pinned(member) or next(filter(None, (why_immovable(pod, self._budgets) for pod in judged)), None):
            return why
        homes = rehouse(moved, dropped, self._seating, self._going | {member.name}, self._budgets)
        if isinstance(homes, Why):
            return homes
        self._wanted |= dict.fromkeys(homes, f"a pod from {member.name}")
        return None

    def _move(self, pool: Pool, member: Member) -> Action:
        self._going.add(member.name)
        self._taken[pool.name] += 1
        stops = member.works and may_stop(pool, member, self._stopping[pool.name])
        self._stopping[pool.name] += stops
        reason, cause = self._cause(pool, member)
        why = Why(reason, f"{'stop' if stops else 'remove'} {member.name}, which {cause}")
        evict = [pod for pod in tenants(member, self._now) if not pod.deleting]
        return next_move(Stop if stops else Remove, member, Purpose.IDLE, why, self._now, evict)

    def _cause(self, pool: Pool, member: Member) -> Why:
        """The message continues "the node ..."."""
        price, since = self._price(pool, member), member.timer(marks.IDLE_SINCE)
        if gang := self._released.get(member.instance.id):
            return Why("GangReleased", f"costs {price} for gang {gang}, whose time is up")
        if any(self._work(member)):
            return Why("SafeToEvict", f"costs {price}, and whose work may be moved")
        return Why("Idle", f"has been idle{f' for {duration(self._now - since)}' if since else ''} at {price}")

    def _price(self, pool: Pool, member: Member) -> str:
        return hourly(instance_price(pool.group, member.instance, self._view.snapshot))
