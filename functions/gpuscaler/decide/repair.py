"""Ending what is broken without ending work that is not."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from gpuscaler.decide.keepers import Budgets, forbidding, tenants
from gpuscaler.decide.members import Member, holds_device
from gpuscaler.decide.pools import Pool, View
from gpuscaler.decide.taking_out import next_move
from gpuscaler.diagnose.checkup import difference
from gpuscaler.model import marks
from gpuscaler.model.actions import Action, DeletePod, Mark, Purpose, Quarantine, Remove, Restore
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.plan import Finding, NodeState, Severity
from gpuscaler.model.pod import Pod
from gpuscaler.model.why import Why
from gpuscaler.model.words import clock_time, some
from gpuscaler.predict.learning import accelerators
from gpuscaler.wire.fields import stamp

DRAIN_LIMIT = timedelta(minutes=10)
UNREACHABLE_LIMIT = timedelta(hours=1)
"""A node that we cannot reach may still be training."""
_MANY = 3
_REPLICATED = ("ReplicaSet", "StatefulSet", "ReplicationController")
_MOST_DELETIONS = 50


class Repair:
    def __init__(self, view: View, budgets: Budgets, launches: Mapping[str, int], taken: Counter[str]) -> None:
        self._view, self._budgets, self._launches, self._taken = view, budgets, launches, taken
        self._now = view.snapshot.now
        fleet = [member for member in view.members if member.instance.fills_a_place]
        self._sick = [member for member in fleet if member.sick]
        self._fleet = len(fleet)
        self._epidemic = len(self._sick) >= _MANY and 3 * len(self._sick) > len(fleet)
        self._in_progress = sum(member.purpose is Purpose.REPAIR for member in fleet)

    def decide(self) -> Iterator[Action | Finding]:
        if self._epidemic:
            message = (
                f"{len(self._sick)} of {self._fleet} nodes are unhealthy together "
                f"({some([each.name for each in self._sick])}). "
                "The network or our own view may be at fault, so only nodes with no work on them are removed"
            )
            yield Finding("cluster", Severity.ERROR, Why("FleetFailing", message))
        for pool in self._view.pools:
            exhibit = self._exhibit(pool)
            for member in pool.members:
                yield from _remarks(pool, member)
                if member.doom or member.instance.lifecycle != "InService" or member.instance.ending:
                    continue
                if pool.is_ours:
                    yield from self._timers(pool, member)
                if pool.is_ours and self._is_due(pool, member) and not pool.group.updating:
                    yield from self._mend(pool, member, member is exhibit)
                elif member.purpose is Purpose.REPAIR or (member.quarantined and not member.purpose):
                    cause = (
                        "its fault has cleared" if pool.is_ours and not member.sick else "it is not ours to repair now"
                    )
                    yield Restore(
                        pool.name, member.name, Why("FaultCleared", f"lift our taint from {member.name}: {cause}")
                    )
        yield from self._refused_pods()

    def _timers(self, pool: Pool, member: Member) -> Iterator[Mark]:
        notes = member.node.annotations if member.node else None
        if notes is None:
            return
        if member.sick and not member.timer(marks.UNHEALTHY_SINCE):
            why = Why("BecameUnhealthy", f"note that {member.name} is unhealthy")
            yield Mark(pool.name, member.name, why, annotations=Frozen({marks.UNHEALTHY_SINCE: stamp(self._now)}))
        elif not member.sick and marks.UNHEALTHY_SINCE in notes:
            why = Why("NoLongerUnhealthy", f"note that {member.name} is no longer unhealthy")
            yield Mark(pool.name, member.name, why, annotations=Frozen({marks.UNHEALTHY_SINCE: None}))
        if member.usable and member.young and marks.USABLE not in notes:
            why = Why("BecameUsable", f"note that {member.name} has started")
            yield Mark(pool.name, member.name, why, annotations=Frozen({marks.USABLE: stamp(self._now)}))

    def _since(self, member: Member) -> datetime:
        return member.deadline if member.never_worked else member.timer(marks.UNHEALTHY_SINCE) or self._now

    def _is_due(self, pool: Pool, member: Member) -> bool:
        lasted = (
            member.timer(marks.UNHEALTHY_SINCE) and self._now - self._since(member) >= pool.settings.unhealthy_timeout
        )
        return member.sick and bool(member.never_worked or lasted or member.purpose)

    def _exhibit(self, pool: Pool) -> Member | None:
        """The one failed node that is kept for inspection."""
        span = pool.settings.keep_failed_for
        recent = [
            each
            for each in pool.members
            if self._is_due(pool, each) and not each.purpose and self._now < self._since(each) + span
        ]
        return min(recent, key=lambda each: (not each.quarantined, self._since(each)), default=None)

    def _mend(self, pool: Pool, member: Member, is_exhibit: bool) -> Iterator[Action | Finding]:
        group, node = pool.group, member.node
        decrement = group.size + self._launches.get(pool.name, 0) - self._taken[pool.name] > group.minimum
        if keeper := self._why_kept(pool, member, is_exhibit, decrement):
            yield Finding(
                f"node/{member.name}",
                Severity.WARNING,
                Why(keeper.reason, f"{member.name} is unhealthy, and is kept {keeper.message}"),
            )
            if member.purpose:
                yield Restore(pool.name, member.name, Why(keeper.reason, f"stop removing {member.name}"))
            elif node and keeper.reason in ("WorkRunning", "KeptForInspection"):
                yield from self._quarantine(pool, member)
            return
        pods = [pod for pod in member.pods if not pod.is_daemon]
        working = [pod for pod in pods if holds_device(pod, self._view.declared) and pod.phase == "Running"]
        reachable = node is not None and node.ready
        # On a node that answers, a pod that holds a device leaves only as its budget allows.
        limit = DRAIN_LIMIT if not working else None if reachable else UNREACHABLE_LIMIT
        since = member.timer(marks.LEAVING_SINCE) if member.purpose else None
        overdue = bool(since and limit and self._now - since > limit)
        self._in_progress += not member.purpose
        self._taken[pool.name] += decrement
        why = Why(member.why.reason, f"remove {member.name}, which {member.why.message.partition('. Next: ')[0]}")
        left = [pod for pod in pods if pod in working and not reachable]
        yield next_move(
            Remove,
            member,
            Purpose.REPAIR,
            why,
            self._now,
            self._evictable(member),
            overdue=overdue,
            decrement=decrement,
            awaited=left,
        )

    def _why_kept(self, pool: Pool, member: Member, is_exhibit: bool, decrement: bool) -> Why | None:
        node = member.node
        if node and (key := forbidding(node.annotations)):
            return Why("DoNotDisrupt", f"by its annotation {key}")
        if self._epidemic and self._has_work(member):
            return Why("FleetFailing", "while so many nodes fail together")
        if work := [pod.key for pod in self._must_finish(member)]:
            return Why("WorkRunning", f"for {some(work)} to finish; it takes no new pods")
        if is_exhibit:
            return Why(
                "KeptForInspection",
                f"for inspection until {clock_time(self._since(member) + pool.settings.keep_failed_for, self._now)}",
            )
        if not decrement and (pool.breaker.why_open or (pool.breaker.half_open and self._taken[f"trial/{pool.name}"])):
            return Why("BreakerOpen", "at its group's minimum, since its replacement would fail too")
        if not member.purpose and self._in_progress >= self._view.settings.max_concurrent_removals:
            return Why("RemovalsAtLimit", "by maxConcurrentRemovals")
        self._taken[f"trial/{pool.name}"] += not decrement
        return None

    def _has_work(self, member: Member) -> bool:
        """Anything but replicas without a device, on a node that could still let them go."""
        reachable = member.node is not None and member.node.ready
        return any(holds_device(pod, self._view.declared) for pod in member.pods) or any(
            not reachable or not _is_replicated(pod) for pod in tenants(member, self._now)
        )

    def _must_finish(self, member: Member) -> list[Pod]:
        pods = [pod for pod in tenants(member, self._now) if not pod.deleting]
        node, kept = member.node, [pod for pod in pods if forbidding(pod.annotations)]
        if node and not node.ready:
            return kept
        # A pod that has not started cannot where no device is left.
        started = [pod for pod in pods if pod.phase == "Running" or (node and accelerators(node.allocatable))]
        if not any(holds_device(pod, self._view.declared) for pod in started):
            return kept
        return kept + [pod for pod in started if pod not in kept and not (node and _is_replicated(pod))]

    def _evictable(self, member: Member, only_replicated: bool = False) -> list[Pod]:
        pods = [pod for pod in tenants(member, self._now) if not pod.deleting and not forbidding(pod.annotations)]
        # Work on a node that does not answer may outlive the fault, and evicting it could not hurry the end.
        pods = [
            pod
            for pod in pods
            if _is_replicated(pod)
            or not (only_replicated or (pod.phase == "Running" and holds_device(pod, self._view.declared)))
        ]
        return [pod for pod in pods if not pod.ready or not self._budgets.spend([pod])]

    def _quarantine(self, pool: Pool, member: Member) -> Iterator[Quarantine]:
        evict = tuple(pod.key for pod in self._evictable(member, only_replicated=True))
        if evict or not member.quarantined:
            message = f"keep new pods off {member.name}" + (f", and evict {some(evict)}" if evict else "")
            yield Quarantine(pool.name, member.name, evict, Why(member.why.reason, message))

    def _refused_pods(self) -> Iterator[DeletePod]:
        """Its ReplicaSet has made another, and would leave these to pile up. A Job's pod is its record."""
        groups = {member.name: pool.name for pool in self._view.pools if pool.is_ours for member in pool.members}
        refused = [
            pod
            for pod in self._view.snapshot.cluster.pods
            if pod.refused_by_kubelet
            and pod.node in groups
            and not pod.deleting
            and pod.owner
            and pod.owner.kind == "ReplicaSet"
        ]
        for pod in refused[:_MOST_DELETIONS]:
            yield DeletePod(
                groups[pod.node],
                pod.key,
                Why("RefusedByKubelet", f"delete {pod.key}, which the kubelet refused ({pod.reason})"),
            )


def _is_replicated(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind in _REPLICATED


def _remarks(pool: Pool, member: Member) -> Iterator[Finding]:
    subject, shape = f"node/{member.name}", pool.shape_of(member.instance)
    if member.why.reason in ("DriverUpgradeFailed", "CordonedAndBroken"):
        yield Finding(subject, Severity.ERROR, member.report().why)
    elif (
        member.state in (NodeState.READY, NodeState.IDLE)
        and member.node
        and shape
        and not shape.futile
        and member.instance.current
        and (how := difference(member.node, shape))
    ):
        cause = "its plugin may still run an earlier config, or a tag may be wrong"
        yield Finding(subject, Severity.WARNING, Why("DiffersFromPrediction", f"{member.name} {how}; {cause}"))
