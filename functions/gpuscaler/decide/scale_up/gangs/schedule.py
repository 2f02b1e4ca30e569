"""Places a whole gang or none of it, and releases a part that has waited too long for the rest.

An attempt stays in its group until the gang is whole or the attempt times out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.placement.pod_classes import queue_order
from gpuscaler.decide.placement.scheduler_mismatch import waited_suffix
from gpuscaler.decide.scale_up.gangs.blocked import refuse_gang
from gpuscaler.decide.scale_up.gangs.fit import GangFitter, GangPlacement, zones_for
from gpuscaler.decide.scale_up.gangs.status import GangStatus, NodeIndex, evictable_since
from gpuscaler.decide.scale_up.offers import rank_price
from gpuscaler.decide.scale_up.verdicts import Refusal
from gpuscaler.decide.view.cluster import GroupView
from gpuscaler.decide.view.gangs import Gang
from gpuscaler.model.formatting import clock_time, pluralize
from gpuscaler.model.plan import Verdict
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.state import Attempt
from gpuscaler.model.well_known import NETWORK_LAYER
from gpuscaler.model.why import Why


def gang_schedulers(
    gangs: Mapping[Gang, Sequence[Pod]], nominated: Mapping[str, str], placement: Placement, futile: Mapping[str, Why]
) -> list["GangScheduler"]:
    """Return a scheduler for each gang and the members to place, in queue order."""
    if not gangs:
        return []
    index, schedulers = NodeIndex.of(placement.view), []
    for gang, pods in gangs.items():
        held = next(filter(None, (futile.get(pod.key) for pod in pods)), None)
        schedulers.append(GangScheduler(GangStatus.of(gang, pods, nominated, placement.view, index), placement, held))
        schedulers[-1].recall_attempt()
    return sorted(schedulers, key=lambda scheduler: scheduler.order)


class GangScheduler:
    """Takes one gang through one plan. `futile` says why no node may be launched for it, if so."""

    def __init__(self, status: GangStatus, placement: Placement, futile: Why | None) -> None:
        self.status, self._placement, self._futile = status, placement, futile
        self.refusals: list[Refusal] = []
        self._gang, self._pods, self._view, self._now = status.gang, status.pods, status.view, status.now
        self._is_incomplete = bool(self._gang.waiting) and not self._gang.is_whole
        self._fitter = self._new_fitter()

    @property
    def order(self) -> tuple[int, datetime, str, str]:
        return min(map(queue_order, self._pods or self._gang.members))

    def recall_attempt(self) -> None:
        """Drop the attempt of a gang that is whole, and infer one for a gang that has no record."""
        if not self._is_incomplete:
            self._note(attempt=None)
        elif self._gang.key not in self._view.snapshot.state.gangs:
            self._note(attempt=self._inferred())

    def continue_attempt(self) -> bool:
        """Continue the gang's launch attempt. Return False if there is none, it has no node, or it timed out."""
        if not (attempt := self.status.record.attempt) or not attempt.group:
            return False
        fit = self._best([attempt.group])[0]
        suffices = self._fitter.suffices(fit)
        runs_there = any(node.asg.name == attempt.group for node in self.status.fresh(attempt))
        if not (runs_there or self.status.waiting_nodes(fit) or (suffices and fit.nodes)):
            self._note(attempt=None)
            return False
        delivered = suffices and all(node.has_instance for _, node in fit.assignments[: self.status.required])
        return self._hold_or_release(attempt.but(delivered=attempt.delivered or delivered), fit)

    def start_attempt(self) -> None:
        """Place the gang in the best group that is not paused, or refuse it."""
        self._hold_for_the_rest()
        fits = self._best([group.name for group in self._view.groups if not self.status.is_paused(group.name)])
        fit, record = fits[0], self.status.record
        earlier, attempt = record.attempt, Attempt(since=self._now, fresh=self.status.fresh_since())
        if earlier:
            attempt = attempt.but(fresh=earlier.fresh, began=earlier.began or earlier.since)
        elif self.status.timed_out():  # Those members belong to this attempt too, until they have left.
            attempt = attempt.but(fresh=record.fresh, began=record.fresh)
        if not self._fitter.suffices(fit):
            attempt = earlier or attempt
            nodes = self.status.fresh(attempt) if self._is_incomplete else []
            holds = any(node.instance.id not in record.released for node in nodes)
            self._note(attempt=attempt if holds else None)
            if holds and self.status.is_out_of_time(attempt):
                self._release(attempt, GangPlacement(None))
            self._refuse(self._pods, fits)
        elif not self._is_incomplete:
            self._commit(fit, "")
        else:
            if fit.group:
                elsewhere = (node.instance.id for node in self.status.released() if node.asg.name != fit.group.name)
                self._note(released=tuple(sorted(elsewhere)))
            attempt = attempt.but(group=fit.group.name) if fit.group else (earlier or attempt).but(delivered=True)
            if not self._hold_or_release(attempt, fit):
                self.start_attempt()

    def _note(self, **changes: object) -> None:
        self.status = self.status.but(**changes)

    def _hold_or_release(self, attempt: Attempt, fit: GangPlacement) -> bool:
        """Keep the attempt's nodes until its deadline, and release them after. Return whether they are kept."""
        self._note(attempt=attempt)
        if self.status.is_out_of_time(attempt):
            self._release(attempt, fit)
            return False
        if self._fitter.suffices(fit):
            to_come, gang = self.status.to_come, f"gang {self._gang.key}"
            ahead = f", ahead of the {pluralize(to_come, 'member')} of {gang} still to be created"
            self._commit(fit, ahead if to_come else f", with the rest of {gang}")
            return True
        # The gang's share of each limit is kept for it, or another gang could take the other half.
        if fit.group and not self._placement.why_over_a_limit(fit.group, fit.lacks):
            self._placement.charge(fit.group, fit.lacks)
        kept = [(pod, node) for pod, node in fit.assignments if node not in fit.new]
        deadline = clock_time(self.status.release_time(attempt), self._now)
        time_left = "its time starts again after the pause" if self._view.snapshot.pause else f"has until {deadline}"
        remark = f"; gang {self._gang.key} lacks nodes, and {time_left}"
        self._commit(GangPlacement(fit.group, kept, refusal=fit.refusal), remark)
        return True

    def _commit(self, fit: GangPlacement, remark: str) -> None:
        placement, suffices = self._placement, self._fitter.suffices(fit)
        all_ready = suffices and all(placement.is_ready(node) for _, node in fit.assignments)
        launched = {node: placement.add_new_node(fit.group) for node in fit.new if fit.group}
        if launched and self.status.to_come:
            self._note(led_at=self._now)
        if fit.group and fit.later and not placement.why_no_more(fit.group, fit.later):
            self._provide_for_the_rest(fit.group, fit.later, is_launching=bool(launched))
        for pod, node in ((pod, launched.get(node, node)) for pod, node in fit.assignments):
            waited = waited_suffix(pod, self.status.index.nodes[node.name], self._now) if all_ready else ""
            placement.assign([pod], node, remark + waited)
            placement.reserve(node.name, Why(Reason.HELD_FOR_GANG, f"gang {self._gang.key}, which is to run there"))
        assigned = {pod.key for pod, _ in fit.assignments}
        self._refuse([pod for pod in self._pods if pod.key not in assigned], [fit], "" if suffices else remark)

    def _provide_for_the_rest(self, group: GroupView, nodes: int, is_launching: bool) -> None:
        """Keep room for the members that are still to be created, or launch their nodes with the leader's.

        Workers that must share their leader's network node will select it by name, and no launch can promise that.
        """
        keys = (term.key for pod in self._pods for term in pod.requirements.affinity)
        if is_launching and any(key.startswith(NETWORK_LAYER) for key in keys):
            for _ in range(nodes):
                self._placement.add_new_node(group, f"the rest of gang {self._gang.key}")
        else:
            self._placement.hold(group, nodes)

    def _hold_for_the_rest(self) -> None:
        """Keep room for the members that are still to be created while their leader starts, until they are overdue."""
        status = self.status
        if self._pods or not (status.to_come and status.record.led_at) or status.is_overdue:
            return
        holding = (pod for pod in status.staying if pod.wants_device(self._view.declared))
        resolved = (self._placement.scheduler_state.resolved(replace(pod, claims=())) for pod in holding)
        like = [replace(pod, node="") for pod in resolved if isinstance(pod, Pod)][:1]
        fitter, pins = GangFitter(self._placement, like, 1, set(), to_come=status.to_come - 1), dict(status.pins())
        for group in self._view.groups:
            if group.name in pins and group.node_template:
                fit = fitter.in_zone(group, pins[group.name], pinned=True)
                self._placement.hold(group, len(fit.new) + fit.later)
                return

    def _release(self, attempt: Attempt, fit: GangPlacement) -> None:
        record, nodes = self.status.record, [*self.status.fresh(attempt), *self.status.waiting_nodes(fit)]
        groups = [attempt.group] if attempt.group else sorted({node.asg.name for node in nodes})
        self._note(
            attempt=None,
            failed=(*(name for name in record.failed if name not in groups), *groups),
            strikes=record.strikes + 1,
            failed_at=self._now,
            fresh=record.fresh if record.released and record.fresh else evictable_since(attempt),
            released=tuple(sorted({*record.released, *(node.instance.id for node in nodes)})),
        )
        self._fitter = self._new_fitter()

    def _new_fitter(self) -> GangFitter:
        """Keep the gang off the nodes that it has released, while the group in which it timed out is paused."""
        barred = {node.name for node in self.status.released()} if self.status.last_group_is_paused else set()
        return GangFitter(
            self._placement, self._pods, self.status.required, barred, not self._futile, self.status.to_come
        )

    def _best(self, groups: Sequence[str]) -> list[GangPlacement]:
        """Return each way to place the gang, the best first."""
        if self._gang.fault or len(self._pods) < self.status.required:
            return [GangPlacement(None)]
        ready = self._fitter.on_ready()
        if len(ready.assignments) == len(self._pods):
            return [ready]
        pins, failed, attempt = self.status.pins(), self.status.record.failed, self.status.record.attempt
        if pins and attempt and attempt.group and all(group != attempt.group for group, _ in pins):
            # The scheduler has since bound a member elsewhere, and the rest still have their nodes coming.
            pins = set()
        ours = [
            group for group in self._view.groups if group.can_resize and group.node_template and group.name in groups
        ]
        fits = [self._fitter.in_zone(group, zone, bool(pins)) for group in ours for zone in zones_for(group, pins)]
        if self._gang.may_span_zones and not any(map(self._fitter.suffices, fits)):
            wide = [group for group in ours if len(group.asg.zones) > 1 and zones_for(group, pins)]
            fits = [fit for fit in fits if fit.group not in wide]
            fits += (self._fitter.in_zone(group, None, bool(pins)) for group in wide)

        def merit(fit: GangPlacement) -> tuple[bool, int, int, float]:
            turn = failed.index(fit.group.name) if fit.group and fit.group.name in failed else -1
            price = rank_price(self._placement, fit.group, len(fit.new) + fit.later) if fit.group else 0
            return not self._fitter.suffices(fit), -len(fit.assignments), turn, price

        return sorted([ready] * self._fitter.suffices(ready) + fits, key=merit) or [GangPlacement(None)]

    def _refuse(self, pods: Sequence[Pod], fits: Sequence[GangPlacement], remark: str = "") -> None:
        if pods and self._futile:
            self.refusals.append(Refusal(pods, Verdict.BLOCKED, self._futile))
        elif pods:
            refusal = refuse_gang(self.status, self._fitter.pod_classes, fits, self._placement)
            self.refusals.append(refusal._replace(pods=pods, why=Why(refusal.why.reason, refusal.why.message + remark)))

    def _inferred(self) -> Attempt | None:
        """Date the attempt from the oldest node launched after the gang's pods, for want of stored state.

        That only releases empty nodes: no member that is bound already counts as bound during the attempt.
        """
        created = min(pod.created or self._now for pod in self._gang.waiting)
        if all(node.started_at < created for node in self.status.index.ours.values()):
            return None
        fits = self._best([group.name for group in self._view.groups])
        fit = max((fit for fit in fits if fit.group), key=lambda fit: len(fit.nodes), default=None)
        if fit is None or fit.group is None:
            return None
        attempt = Attempt(group=fit.group.name, since=self._now, fresh=self.status.fresh_since(), delivered=True)
        nodes = (*self.status.fresh(attempt), *self.status.waiting_nodes(fit))
        launches = [node.started_at for node in nodes if node.started_at >= created]
        is_short = not self._fitter.suffices(fit) or not all(node.has_instance for node in fit.nodes)
        return attempt.but(since=min(launches), fresh=self._now) if launches and is_short else None
