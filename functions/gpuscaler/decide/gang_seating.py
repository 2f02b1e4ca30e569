"""Seats for a whole gang or for none of it, and giving up a part that has waited too long for the rest.

An attempt stays in its group until the gang is whole or its time is up. Only the members of a gang that has never
been whole are evicted, so a long training that has lost a worker is left alone.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpuscaler.decide.buying import rank_price
from gpuscaler.decide.demand import queue_order
from gpuscaler.decide.gang_fit import Fit, Fitter
from gpuscaler.decide.gangs import MADE_TOGETHER, Gang
from gpuscaler.decide.judging import startup_timeout
from gpuscaler.decide.members import Member, holds_device
from gpuscaler.decide.refusals import distance, listed, verdict_on_unserved, why_unsuited
from gpuscaler.decide.seating import Seating
from gpuscaler.model.marks import ZONE
from gpuscaler.model.node import Node
from gpuscaler.model.plan import NodeState, Verdict
from gpuscaler.model.pod import Pod
from gpuscaler.model.state import Attempt, GangRecord
from gpuscaler.model.why import Why
from gpuscaler.model.words import clock_time, some
from gpuscaler.schedule.fit import Host

_PAUSE = timedelta(minutes=5)
_MOST_DOUBLINGS = 6
_REMEMBERED = timedelta(hours=1)


def resumes(record: GangRecord, group: str | None) -> datetime | None:
    """When a gang that ran out of time may try this group. The one that failed it last waits longest."""
    if record.failed_at is None:
        return None
    pauses = (1 << min(record.strikes - 1, _MOST_DOUBLINGS)) - (group not in record.failed[-1:])
    return record.failed_at + _PAUSE * pauses


def is_remembered(record: GangRecord, now: datetime) -> bool:
    """Its pods may all be made anew after a release."""
    return (until := resumes(record, None)) is not None and now < until + _REMEMBERED


@dataclass(frozen=True)
class Places:
    """The nodes that gangs can be on, by name."""

    members: Mapping[str, Member]
    nodes: Mapping[str, Node]
    zones: Mapping[str, str]
    ready: Set[Host]

    @classmethod
    def of(cls, seating: Seating) -> "Places":
        members = {member.name: member for member in seating.view.members}
        nodes = {node.name: node for node in seating.view.snapshot.cluster.nodes}
        zones = {name: node.labels.get(ZONE, "") for name, node in nodes.items()}
        zones |= {name: each.instance.zone for name, each in members.items() if each.instance.zone}
        return cls(members, nodes, zones, set(seating.ready))


class GangSeating:
    def __init__(self, gang: Gang, pods: Sequence[Pod], seating: Seating, places: Places) -> None:
        """`pods` are the members to find room for: those that wait, and those whose node is doomed."""
        self.gang, self._pods, self._seating, self._places = gang, pods, seating, places
        self._view, self._now = seating.view, seating.view.snapshot.now
        moving = {pod.key for pod in pods}
        self._staying = [pod for pod in gang.bound if pod.key not in moving]
        ungated = (pod for pod in gang.waiting if not pod.gates)
        elsewhere = [pod for pod in ungated if pod.nominated or not pod.wants_device(self._view.declared)]
        self._required = max(1, gang.minimum - gang.succeeded - len(self._staying) - len(elsewhere))
        stored = self._view.snapshot.state.gangs.get(gang.key)
        self.record = GangRecord(whole_at=self._now) if gang.is_whole else self._tidied(stored or GangRecord())
        barred = {each.name for each in self._released()} if self._is_paused(*self.record.failed[-1:]) else set()
        self._fitter = Fitter(seating, pods, self._required, barred)
        self._is_tracked = bool(gang.waiting) and not gang.is_whole
        if not self._is_tracked:
            self.record = self.record.but(attempt=None)
        elif stored is None:
            self.record = self.record.but(attempt=self._inferred())

    @property
    def order(self) -> tuple[int, datetime, str, str]:
        return min(map(queue_order, self._pods or self.gang.members))

    @property
    def is_stalled(self) -> bool:
        """Whether members hold devices while they wait for the rest."""
        return len(self._staying) + self.gang.succeeded < self.gang.minimum and bool(self._pins())

    def go_on(self) -> bool:
        """With its attempt, if that has nodes and time left. Returns whether it has."""
        if not (attempt := self.record.attempt) or not attempt.group:
            return False
        fit = self._best([attempt.group])[0]
        suffices = self._fitter.suffices(fit)
        runs_there = any(each.group.name == attempt.group for each in self._fresh(attempt))
        if not (runs_there or self._waiting_nodes(fit) or (suffices and fit.hosts)):
            self.record = self.record.but(attempt=None)
            return False
        delivered = suffices and all("#" not in host.name for _, host in fit.seats[: self._required])
        return self._hold_or_release(attempt.but(delivered=attempt.delivered or delivered), fit)

    def begin(self) -> None:
        fits = self._best([pool.name for pool in self._view.pools if not self._is_paused(pool.name)])
        fit, earlier = fits[0], self.record.attempt
        attempt = Attempt(since=self._now, fresh=earlier.fresh if earlier else self._fresh_since())
        if not self._fitter.suffices(fit):
            attempt = earlier or attempt
            members = self._fresh(attempt) if self._is_tracked else []
            holds = any(each.instance.id not in self.record.released for each in members)
            self.record = self.record.but(attempt=attempt if holds else None)
            if holds and self._now >= self._deadline(attempt):
                self._release(attempt, Fit(None))
            self._refuse(self._pods, fits)
        elif not self._is_tracked:
            self._commit(fit, "")
        else:
            if fit.pool:
                elsewhere = (each.instance.id for each in self._released() if each.group.name != fit.pool.name)
                self.record = self.record.but(released=tuple(sorted(elsewhere)))
            attempt = attempt.but(group=fit.pool.name) if fit.pool else (earlier or attempt).but(delivered=True)
            if not self._hold_or_release(attempt, fit):
                self.begin()

    def _hold_or_release(self, attempt: Attempt, fit: Fit) -> bool:
        """Returns whether it holds."""
        self.record, deadline = self.record.but(attempt=attempt), self._deadline(attempt)
        if self._now >= deadline:
            self._release(attempt, fit)
            return False
        if self._fitter.suffices(fit):
            self._commit(fit, f", with the rest of gang {self.gang.key}")
        else:
            # Its share of each limit is kept for it, or another gang could take the other half.
            if fit.pool and not any(each.why_not(fit.pool, fit.lacks) for each in self._seating.allowances):
                self._seating.charge(fit.pool, fit.lacks)
            kept = Fit(fit.pool, [(pod, host) for pod, host in fit.seats if host not in fit.new], refusal=fit.refusal)
            self._commit(kept, f"; gang {self.gang.key} lacks nodes, and has until {clock_time(deadline, self._now)}")
        return True

    def _commit(self, fit: Fit, remark: str) -> None:
        seating, ready = self._seating, self._places.ready
        all_ready = self._fitter.suffices(fit) and all(host in ready for _, host in fit.seats)
        real = {host: seating.open(fit.pool) for host in fit.new if fit.pool}
        for pod, host in ((pod, real.get(host, host)) for pod, host in fit.seats):
            seating.layout.place(pod, host)
            seating.held[host.name] = Why("HeldForGang", f"gang {self.gang.key}, which is to run there")
            if host in ready:
                refused = seating.standoffs.remark(pod, self._places.nodes[host.name]) if all_ready else ""
                why = Why("RoomOnNode", f"fits on {host.name}, which is ready{remark}{refused}")
                seating.report([pod], Verdict.FITS, why, host)
            else:
                seating.report_seat([pod], host, remark)
        seated = {pod.key for pod, _ in fit.seats}
        unseated = [pod for pod in self._pods if pod.key not in seated]
        self._refuse(unseated, [fit], "" if self._fitter.suffices(fit) else remark)

    def _release(self, attempt: Attempt, fit: Fit) -> None:
        record, members = self.record, [*self._fresh(attempt), *self._waiting_nodes(fit)]
        groups = [attempt.group] if attempt.group else sorted({each.group.name for each in members})
        self.record = record.but(
            attempt=None,
            failed=(*(name for name in record.failed if name not in groups), *groups),
            strikes=record.strikes + 1,
            failed_at=self._now,
            released=tuple(sorted({*record.released, *(each.instance.id for each in members)})),
        )
        barred = {each.name for each in self._released()}
        self._fitter = Fitter(self._seating, self._pods, self._required, barred)

    def _best(self, groups: Sequence[str]) -> list[Fit]:
        """Each way to seat it, the best first."""
        if self.gang.fault or len(self._pods) < self._required:
            return [Fit(None)]
        ready = self._fitter.on_ready()
        if len(ready.seats) == len(self._pods):
            return [ready]
        pins, failed, attempt = self._pins(), self.record.failed, self.record.attempt
        if pins and attempt and attempt.group and all(group != attempt.group for group, _ in pins):
            # The scheduler has bound a member elsewhere since, and the rest still have their nodes coming.
            pins = set()
        fits = [
            self._fitter.in_zone(pool, zone, bool(pins))
            for pool in self._view.pools
            if pool.is_ours and pool.shape and pool.name in groups
            for zone in pool.group.zones or ("",)
            if not pins or pins & {(pool.name, zone), ("", zone)}
        ]

        def merit(fit: Fit) -> tuple[bool, int, int, float]:
            turn = failed.index(fit.pool.name) if fit.pool and fit.pool.name in failed else -1
            price = len(fit.new) * rank_price(fit.pool) if fit.pool else 0
            return not self._fitter.suffices(fit), -len(fit.seats), turn, price

        return sorted([ready] * self._fitter.suffices(ready) + fits, key=merit) or [Fit(None)]

    def _pins(self) -> set[tuple[str, str]]:
        """The groups and zones that it has members in. A group that cannot be grown there pins only the zone."""
        ours = {pool.name for pool in self._view.pools if pool.is_ours and len(pool.group.zones) < 2}
        nodes = {pod.node for pod in self._staying if holds_device(pod, self._view.declared)}
        groups = {name: member.group.name for name, member in self._on(nodes).items() if member.group.name in ours}
        return {(groups.get(name, ""), self._places.zones.get(name, "")) for name in nodes} - {("", "")}

    def _refuse(self, pods: Sequence[Pod], fits: Sequence[Fit], remark: str = "") -> None:
        if pods:
            verdict, (reason, message) = self._why_not(fits)
            self._seating.report(pods, verdict, Why(reason, message + remark))

    def _why_not(self, fits: Sequence[Fit]) -> tuple[Verdict, Why]:
        gang, seating = self.gang, self._seating
        if gang.fault:
            return Verdict.BLOCKED, gang.fault
        if (short := self._required - len(self._pods)) > 0:
            lack = (
                f"gang {gang.key} has only {gang.minimum - short} of its {gang.minimum} members ready to be scheduled"
            )
            return Verdict.BLOCKED, Why("GangIncomplete", lack)
        ours = [pool for pool in self._view.pools if pool.is_ours]
        for kind in self._fitter.kinds:
            if all(why_unsuited(kind, pool, seating) for pool in ours):
                return verdict_on_unserved(kind, seating)
        refused = {fit.pool: fit.refusal for fit in reversed(fits) if fit.pool and fit.refusal}
        for pool in ours:
            if (until := resumes(self.record, pool.name)) and self._now < until and not self.record.attempt:
                refused[pool] = Why("GangPaused", f"is tried at {clock_time(until, self._now)}, after a pause")
        seating.unaffordable += [
            fit.lacks * fit.pool.price
            for fit in fits
            if fit.pool and fit.pool.price and fit.refusal and fit.refusal.reason == "CostLimit"
        ]
        sites = some(sorted(" in ".join(filter(None, pin)) for pin in self._pins()))
        lead = f"gang {gang.key} needs its {gang.minimum} members in one group and zone"
        lead += f", and has some in {sites}" if sites else ""
        if not (refusals := sorted(refused.items(), key=lambda each: (distance(each[1]), each[0].price or 0))):
            return Verdict.BLOCKED, Why("MayLandElsewhere", f"{lead}, where no group of ours can grow")
        return Verdict.BLOCKED, Why(refusals[0][1].reason, f"{lead}: {listed(refusals)}")

    def _deadline(self, attempt: Attempt) -> datetime:
        """Once EC2 has delivered every node, they have their time to start as well."""
        pool = next((each for each in self._view.pools if each.name == attempt.group), None)
        settings = pool.settings if pool else self._view.settings.for_group("")
        starting = startup_timeout(settings, pool.shape if pool else None) if attempt.delivered else timedelta()
        return attempt.since + settings.gang_timeout + starting

    def _fresh_since(self) -> datetime:
        """A member that is lost is made anew, so none has been lost since its newest waiting member was made.

        Our own evictions make members anew too, and say nothing of those that are still to go.
        """
        newest = max((pod.created or self._now for pod in self.gang.waiting), default=self._now)
        released = {each.name for each in self._released()}
        since = min([newest - MADE_TOGETHER, *(self._bound_at(pod) for pod in self._staying if pod.node in released)])
        return max(since, self.record.whole_at or since)

    def _fresh(self, attempt: Attempt) -> list[Member]:
        """The nodes of ours on which it has members, unless it may have run whole."""
        holding = [pod for pod in self._staying if pod.wants_device(self._view.declared)]
        if self.gang.succeeded or self.gang.binds_whole or any(self._bound_at(pod) < attempt.fresh for pod in holding):
            return []
        return list(self._on({pod.node for pod in holding}).values())

    def _bound_at(self, pod: Pod) -> datetime:
        return pod.bound or pod.created or self._now

    def _waiting_nodes(self, fit: Fit) -> list[Member]:
        """Instances that have no work, and would take its members."""
        members = self._on(host.name for host in fit.hosts).values()
        return [each for each in members if (each.underneath or each.state) is not NodeState.READY]

    def _on(self, names: Iterable[str]) -> dict[str, Member]:
        return {name: self._places.members[name] for name in sorted(names) if name in self._places.members}

    def _released(self) -> list[Member]:
        ids = self.record.released
        return [each for each in self._places.members.values() if each.instance.id in ids] if ids else []

    def _is_paused(self, group: str | None = None) -> bool:
        return (until := resumes(self.record, group)) is not None and self._now < until

    def _tidied(self, record: GangRecord) -> GangRecord:
        self.record = record
        nodes, is_paused = {pod.node for pod in self.gang.bound}, self._is_paused(*record.failed[-1:])
        left = [
            each.instance.id
            for each in self._released()
            if each.instance.fills_a_place and (is_paused or each.purpose or each.name in nodes)
        ]
        # If all that wait came after its deadline, it may have been whole while we were not looking.
        attempt = record.attempt
        if attempt and all((pod.created or self._now) > self._deadline(attempt) for pod in self.gang.waiting):
            attempt = None
        return record.but(released=tuple(sorted(left)), attempt=attempt)

    def _inferred(self) -> Attempt | None:
        """With no record, as in a dump, a gang that lacks nodes is taken to have begun with those that came for it."""
        born = min(pod.created or self._now for pod in self.gang.waiting)
        if all(each.began < born for each in self._places.members.values()):
            return None
        fits = self._best([pool.name for pool in self._view.pools])
        attempt = Attempt(since=self._now, fresh=self._fresh_since(), delivered=True)
        for fit in sorted((each for each in fits if each.pool), key=lambda each: -len(each.hosts))[:1]:
            began = [each.began for each in (*self._fresh(attempt), *self._waiting_nodes(fit)) if each.began >= born]
            is_short = not self._fitter.suffices(fit) or any("#" in host.name for host in fit.hosts)
            if fit.pool and began and is_short:
                return attempt.but(group=fit.pool.name, since=min(began))
        return None
