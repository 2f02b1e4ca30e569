"""Seats for a whole gang or for none of it, and giving up a part that has waited too long for the rest.

An attempt stays in its group until the gang is whole or its time is up.
"""

from collections.abc import Sequence
from datetime import datetime

from gpuscaler.decide.buying import rank_price
from gpuscaler.decide.demand import queue_order
from gpuscaler.decide.gang_fit import Fit, Fitter, zones_for
from gpuscaler.decide.gang_refusals import verdict_on_gang
from gpuscaler.decide.gang_standing import Places, Standing, evictable_since
from gpuscaler.decide.gangs import Gang
from gpuscaler.decide.seating import Seating
from gpuscaler.model.plan import Verdict
from gpuscaler.model.pod import Pod
from gpuscaler.model.state import Attempt
from gpuscaler.model.why import Why
from gpuscaler.model.words import clock_time


class GangSeating:
    def __init__(self, gang: Gang, pods: Sequence[Pod], seating: Seating, places: Places) -> None:
        self.standing = Standing(gang, pods, seating.view, places)
        self.gang, self._pods, self._seating, self._places = gang, pods, seating, places
        self._view, self._now = seating.view, seating.view.snapshot.now
        self._fitter = self._new_fitter()
        self._is_tracked = bool(gang.waiting) and not gang.is_whole
        if not self._is_tracked:
            self.standing.note(attempt=None)
        elif self.standing.is_new:
            self.standing.note(attempt=self._inferred())

    @property
    def order(self) -> tuple[int, datetime, str, str]:
        return min(map(queue_order, self._pods or self.gang.members))

    def go_on(self) -> bool:
        """With its attempt, if that has nodes and time left. Returns whether it has."""
        if not (attempt := self.standing.record.attempt) or not attempt.group:
            return False
        fit = self._best([attempt.group])[0]
        suffices = self._fitter.suffices(fit)
        runs_there = any(each.group.name == attempt.group for each in self.standing.fresh(attempt))
        if not (runs_there or self.standing.waiting_nodes(fit) or (suffices and fit.hosts)):
            self.standing.note(attempt=None)
            return False
        delivered = suffices and all(host.has_instance for _, host in fit.seats[: self.standing.required])
        return self._hold_or_release(attempt.but(delivered=attempt.delivered or delivered), fit)

    def begin(self) -> None:
        fits = self._best([pool.name for pool in self._view.pools if not self.standing.is_paused(pool.name)])
        fit, earlier = fits[0], self.standing.record.attempt
        attempt = Attempt(since=self._now, fresh=self.standing.fresh_since())
        if earlier:
            attempt = attempt.but(fresh=earlier.fresh, began=earlier.began or earlier.since)
        elif self.standing.timed_out():  # They belong to this attempt too, until they have left.
            attempt = attempt.but(fresh=self.standing.record.fresh, began=self.standing.record.fresh)
        if not self._fitter.suffices(fit):
            attempt = earlier or attempt
            members = self.standing.fresh(attempt) if self._is_tracked else []
            holds = any(each.instance.id not in self.standing.record.released for each in members)
            self.standing.note(attempt=attempt if holds else None)
            if holds and self._now >= self.standing.deadline(attempt):
                self._release(attempt, Fit(None))
            self._refuse(self._pods, fits)
        elif not self._is_tracked:
            self._commit(fit, "")
        else:
            if fit.pool:
                elsewhere = (each.instance.id for each in self.standing.released() if each.group.name != fit.pool.name)
                self.standing.note(released=tuple(sorted(elsewhere)))
            attempt = attempt.but(group=fit.pool.name) if fit.pool else (earlier or attempt).but(delivered=True)
            if not self._hold_or_release(attempt, fit):
                self.begin()

    def _hold_or_release(self, attempt: Attempt, fit: Fit) -> bool:
        """Returns whether it holds."""
        self.standing.note(attempt=attempt)
        deadline = self.standing.deadline(attempt)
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
        record, members = self.standing.record, [*self.standing.fresh(attempt), *self.standing.waiting_nodes(fit)]
        groups = [attempt.group] if attempt.group else sorted({each.group.name for each in members})
        self.standing.note(
            attempt=None,
            failed=(*(name for name in record.failed if name not in groups), *groups),
            strikes=record.strikes + 1,
            failed_at=self._now,
            fresh=record.fresh if record.released and record.fresh else evictable_since(attempt),
            released=tuple(sorted({*record.released, *(each.instance.id for each in members)})),
        )
        self._fitter = self._new_fitter()

    def _new_fitter(self) -> Fitter:
        """While the group that failed it is paused, it keeps off the nodes that it has released."""
        standing = self.standing
        barred = standing.released() if standing.last_group_is_paused else []
        return Fitter(self._seating, self._pods, standing.required, {each.name for each in barred})

    def _best(self, groups: Sequence[str]) -> list[Fit]:
        """Each way to seat it, the best first."""
        if self.gang.fault or len(self._pods) < self.standing.required:
            return [Fit(None)]
        ready = self._fitter.on_ready()
        if len(ready.seats) == len(self._pods):
            return [ready]
        pins, failed, attempt = self.standing.pins(), self.standing.record.failed, self.standing.record.attempt
        if pins and attempt and attempt.group and all(group != attempt.group for group, _ in pins):
            # The scheduler has bound a member elsewhere since, and the rest still have their nodes coming.
            pins = set()
        fits = [
            self._fitter.in_zone(pool, zone, bool(pins))
            for pool in self._view.pools
            if pool.is_ours and pool.shape and pool.name in groups
            for zone in zones_for(pool, pins)
        ]

        def merit(fit: Fit) -> tuple[bool, int, int, float]:
            turn = failed.index(fit.pool.name) if fit.pool and fit.pool.name in failed else -1
            price = len(fit.new) * rank_price(fit.pool) if fit.pool else 0
            return not self._fitter.suffices(fit), -len(fit.seats), turn, price

        return sorted([ready] * self._fitter.suffices(ready) + fits, key=merit) or [Fit(None)]

    def _refuse(self, pods: Sequence[Pod], fits: Sequence[Fit], remark: str = "") -> None:
        if pods and self._fitter.futile:
            self._seating.report(pods, Verdict.BLOCKED, self._fitter.futile)
        elif pods:
            verdict, (reason, message) = verdict_on_gang(self.standing, self._fitter.kinds, fits, self._seating)
            self._seating.report(pods, verdict, Why(reason, message + remark))

    def _inferred(self) -> Attempt | None:
        """With no stored state, date the attempt from the oldest node launched after the gang's pods.

        That only releases empty nodes: no member that is bound already counts as bound during the attempt.
        """
        born = min(pod.created or self._now for pod in self.gang.waiting)
        if all(each.began < born for each in self._places.members.values()):
            return None
        fits = self._best([pool.name for pool in self._view.pools])
        attempt = Attempt(since=self._now, fresh=self.standing.fresh_since(), delivered=True)
        for fit in sorted((each for each in fits if each.pool), key=lambda each: -len(each.hosts))[:1]:
            began = [
                each.began
                for each in (*self.standing.fresh(attempt), *self.standing.waiting_nodes(fit))
                if each.began >= born
            ]
            is_short = not self._fitter.suffices(fit) or not all(host.has_instance for host in fit.hosts)
            if fit.pool and began and is_short:
                return attempt.but(group=fit.pool.name, since=min(began), fresh=self._now)
        return None
