"""Seats for a whole gang or for none of it, and giving up a part that has waited too long for the rest.

An attempt stays in its group until the gang is whole or its time is up.
"""

from collections.abc import Sequence
from datetime import datetime

from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.placement.pod_classes import queue_order
from gpuscaler.decide.scale_up.gangs.blocked import blocked_gang_verdict
from gpuscaler.decide.scale_up.gangs.fit import GangFitter, GangPlacement, zones_for
from gpuscaler.decide.scale_up.gangs.status import GangStatus, NodeIndex, evictable_since
from gpuscaler.decide.scale_up.provision import rank_price
from gpuscaler.decide.view.gangs import Gang
from gpuscaler.model.formatting import clock_time
from gpuscaler.model.plan import Verdict
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.state import Attempt
from gpuscaler.model.why import Why


class GangScheduler:
    def __init__(self, gang: Gang, pods: Sequence[Pod], placement: Placement, places: NodeIndex) -> None:
        self.status = GangStatus(gang, pods, placement.view, places)
        self.gang, self._pods, self._placement, self._places = gang, pods, placement, places
        self._view, self._now = placement.view, placement.view.snapshot.now
        self._fitter = self._new_fitter()
        self._is_tracked = bool(gang.waiting) and not gang.is_whole
        if not self._is_tracked:
            self.status.note(attempt=None)
        elif self.status.is_new:
            self.status.note(attempt=self._inferred())

    @property
    def order(self) -> tuple[int, datetime, str, str]:
        return min(map(queue_order, self._pods or self.gang.members))

    def continue_attempt(self) -> bool:
        """With its attempt, if that has nodes and time left. Returns whether it has."""
        if not (attempt := self.status.record.attempt) or not attempt.group:
            return False
        fit = self._best([attempt.group])[0]
        suffices = self._fitter.suffices(fit)
        runs_there = any(each.asg.name == attempt.group for each in self.status.fresh(attempt))
        if not (runs_there or self.status.waiting_nodes(fit) or (suffices and fit.nodes)):
            self.status.note(attempt=None)
            return False
        delivered = suffices and all(node.has_instance for _, node in fit.assignments[: self.status.required])
        return self._hold_or_release(attempt.but(delivered=attempt.delivered or delivered), fit)

    def begin(self) -> None:
        fits = self._best([group.name for group in self._view.groups if not self.status.is_paused(group.name)])
        fit, earlier = fits[0], self.status.record.attempt
        attempt = Attempt(since=self._now, fresh=self.status.fresh_since())
        if earlier:
            attempt = attempt.but(fresh=earlier.fresh, began=earlier.began or earlier.since)
        elif self.status.timed_out():  # They belong to this attempt too, until they have left.
            attempt = attempt.but(fresh=self.status.record.fresh, began=self.status.record.fresh)
        if not self._fitter.suffices(fit):
            attempt = earlier or attempt
            members = self.status.fresh(attempt) if self._is_tracked else []
            holds = any(each.instance.id not in self.status.record.released for each in members)
            self.status.note(attempt=attempt if holds else None)
            if holds and self._now >= self.status.deadline(attempt):
                self._release(attempt, GangPlacement(None))
            self._refuse(self._pods, fits)
        elif not self._is_tracked:
            self._commit(fit, "")
        else:
            if fit.group:
                elsewhere = (each.instance.id for each in self.status.released() if each.asg.name != fit.group.name)
                self.status.note(released=tuple(sorted(elsewhere)))
            attempt = attempt.but(group=fit.group.name) if fit.group else (earlier or attempt).but(delivered=True)
            if not self._hold_or_release(attempt, fit):
                self.begin()

    def _hold_or_release(self, attempt: Attempt, fit: GangPlacement) -> bool:
        """Returns whether it holds."""
        self.status.note(attempt=attempt)
        deadline = self.status.deadline(attempt)
        if self._now >= deadline:
            self._release(attempt, fit)
            return False
        if self._fitter.suffices(fit):
            self._commit(fit, f", with the rest of gang {self.gang.key}")
        else:
            # Its share of each limit is kept for it, or another gang could take the other half.
            if fit.group and not any(each.why_not(fit.group, fit.lacks) for each in self._placement.shared_limits):
                self._placement.charge(fit.group, fit.lacks)
            kept = GangPlacement(
                fit.group, [(pod, node) for pod, node in fit.assignments if node not in fit.new], refusal=fit.refusal
            )
            self._commit(kept, f"; gang {self.gang.key} lacks nodes, and has until {clock_time(deadline, self._now)}")
        return True

    def _commit(self, fit: GangPlacement, remark: str) -> None:
        placement, ready = self._placement, self._places.ready
        all_ready = self._fitter.suffices(fit) and all(node in ready for _, node in fit.assignments)
        real = {node: placement.add_new_node(fit.group) for node in fit.new if fit.group}
        for pod, node in ((pod, real.get(node, node)) for pod, node in fit.assignments):
            placement.scheduler_state.place(pod, node)
            placement.held[node.name] = Why(Reason.HELD_FOR_GANG, f"gang {self.gang.key}, which is to run there")
            if node in ready:
                refused = placement.scheduler_mismatches.remark(pod, self._places.nodes[node.name]) if all_ready else ""
                why = Why(Reason.ROOM_ON_NODE, f"fits on {node.name}, which is ready{remark}{refused}")
                placement.report([pod], Verdict.FITS, why, node)
            else:
                placement.report_assignment([pod], node, remark)
        assigned = {pod.key for pod, _ in fit.assignments}
        unassigned = [pod for pod in self._pods if pod.key not in assigned]
        self._refuse(unassigned, [fit], "" if self._fitter.suffices(fit) else remark)

    def _release(self, attempt: Attempt, fit: GangPlacement) -> None:
        record, members = self.status.record, [*self.status.fresh(attempt), *self.status.waiting_nodes(fit)]
        groups = [attempt.group] if attempt.group else sorted({each.asg.name for each in members})
        self.status.note(
            attempt=None,
            failed=(*(name for name in record.failed if name not in groups), *groups),
            strikes=record.strikes + 1,
            failed_at=self._now,
            fresh=record.fresh if record.released and record.fresh else evictable_since(attempt),
            released=tuple(sorted({*record.released, *(each.instance.id for each in members)})),
        )
        self._fitter = self._new_fitter()

    def _new_fitter(self) -> GangFitter:
        """While the group that failed it is paused, it keeps off the nodes that it has released."""
        status = self.status
        barred = status.released() if status.last_group_is_paused else []
        return GangFitter(self._placement, self._pods, status.required, {each.name for each in barred})

    def _best(self, groups: Sequence[str]) -> list[GangPlacement]:
        """Each way to seat it, the best first."""
        if self.gang.fault or len(self._pods) < self.status.required:
            return [GangPlacement(None)]
        ready = self._fitter.on_ready()
        if len(ready.assignments) == len(self._pods):
            return [ready]
        pins, failed, attempt = self.status.pins(), self.status.record.failed, self.status.record.attempt
        if pins and attempt and attempt.group and all(asg != attempt.group for asg, _ in pins):
            # The scheduler has bound a member elsewhere since, and the rest still have their nodes coming.
            pins = set()
        fits = [
            self._fitter.in_zone(group, zone, bool(pins))
            for group in self._view.groups
            if group.can_resize and group.node_template and group.name in groups
            for zone in zones_for(group, pins)
        ]

        def merit(fit: GangPlacement) -> tuple[bool, int, int, float]:
            turn = failed.index(fit.group.name) if fit.group and fit.group.name in failed else -1
            price = len(fit.new) * rank_price(fit.group) if fit.group else 0
            return not self._fitter.suffices(fit), -len(fit.assignments), turn, price

        return sorted([ready] * self._fitter.suffices(ready) + fits, key=merit) or [GangPlacement(None)]

    def _refuse(self, pods: Sequence[Pod], fits: Sequence[GangPlacement], remark: str = "") -> None:
        if pods and self._fitter.futile:
            self._placement.report(pods, Verdict.BLOCKED, self._fitter.futile)
        elif pods:
            verdict, (reason, message, *_) = blocked_gang_verdict(
                self.status, self._fitter.pod_classes, fits, self._placement
            )
            self._placement.report(pods, verdict, Why(reason, message + remark))

    def _inferred(self) -> Attempt | None:
        """With no stored state, date the attempt from the oldest node launched after the gang's pods.

        That only releases empty nodes: no member that is bound already counts as bound during the attempt.
        """
        born = min(pod.created or self._now for pod in self.gang.waiting)
        if all(each.started_at < born for each in self._places.members.values()):
            return None
        fits = self._best([group.name for group in self._view.groups])
        attempt = Attempt(since=self._now, fresh=self.status.fresh_since(), delivered=True)
        for fit in sorted((each for each in fits if each.group), key=lambda each: -len(each.nodes))[:1]:
            started_at = [
                each.started_at
                for each in (*self.status.fresh(attempt), *self.status.waiting_nodes(fit))
                if each.started_at >= born
            ]
            is_short = not self._fitter.suffices(fit) or not all(node.has_instance for node in fit.nodes)
            if fit.group and started_at and is_short:
                return attempt.but(group=fit.group.name, since=min(started_at), fresh=self._now)
        return None
