"""Which of an outdated node's pods can move, and which it must wait for."""

from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property

from gpuscaler.decide.disruption.drain import may_come_back
from gpuscaler.decide.disruption.drift.canary import READY_LIMIT
from gpuscaler.decide.disruption.evidence import why_finishes_in_place
from gpuscaler.decide.disruption.gate import why_system_pod
from gpuscaler.decide.disruption.pdbs import PdbTracker
from gpuscaler.decide.disruption.rescheduling import reschedule_elsewhere
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.view.cluster import GroupView
from gpuscaler.decide.view.node import NodeView
from gpuscaler.model.actions import Purpose
from gpuscaler.model.constraints import Requirement
from gpuscaler.model.formatting import clock_time
from gpuscaler.model.gpu_labels import GPU_SHARING, NOT_SHARED
from gpuscaler.model.pod import Pdb, Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.well_known import LEAVING_TAINT
from gpuscaler.model.why import Why

_RETRY_AFTER = timedelta(hours=6)
"""A pod that tolerates the taint may come back when it is evicted, so it is evicted only once it is this old."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """An outdated node, and what can be done about its pods."""

    group: GroupView
    node_view: NodeView
    movers: tuple[Pod, ...]
    """The replicas with a device that need room elsewhere, with their volumes' node affinities."""
    others: tuple[Pod, ...]
    """The pods with no device. They are evicted only when nothing else is left."""
    waits_for: Why | None
    """The first pod that stays. The message continues "it is kept by ..."."""

    @property
    def is_empty(self) -> bool:
        """Whether no work is left that could move or must finish."""
        return not self.movers and not self.waits_for

    @property
    def rank(self) -> tuple[int, bool]:
        """Order the candidates, so that a node that only waits for its pods gives way to any that can be replaced."""
        is_closed = self.node_view.purpose is not None
        if is_closed and (self.movers or self.is_empty):
            return 0, False
        return (1 if self.is_empty else 3 if self.waits_for else 2), not is_closed


class Movers:
    def __init__(self, room: Placement) -> None:
        self._room, self._view, self._now = room, room.view, room.view.snapshot.now
        self._pdbs = PdbTracker(room.view.snapshot.cluster)

    def of(self, group: GroupView, node_view: NodeView) -> Candidate:
        movers, others, whys = [], [], []
        for tenant in (pod for pod in node_view.tenants if not pod.deleting or self._is_to_follow(pod, node_view)):
            if not tenant.deleting and (why := self._why_stays(tenant)):
                whys.append(why)
            elif isinstance(pod := self._room.scheduler_state.resolved(tenant), Why):
                whys.append(pod.prefixed(f"{tenant.key}, since "))
            elif self._view.work.includes(tenant):
                movers.append(_on_a_whole_gpu(pod) if _has_whole_gpus(node_view) else pod)
            else:
                others.append(tenant)
        if others and not movers and not whys:
            needing = [pod for pod in others if not pod.is_expendable]
            if isinstance(moves := reschedule_elsewhere(needing, self._room, {node_view.name}), Why):
                whys.append(moves)
        return Candidate(group, node_view, tuple(movers), tuple(others), next(iter(whys), None))

    def _is_to_follow(self, pod: Pod, node_view: NodeView) -> bool:
        """Tell whether an evicted pod still needs its room kept. A StatefulSet replaces it only once it has gone."""
        is_stateful = pod.owner is not None and pod.owner.kind == "StatefulSet"
        return is_stateful and node_view.purpose is not None and pod.wants_device(self._view.declared)

    def _why_stays(self, pod: Pod) -> Why | None:
        if why := why_finishes_in_place(pod, self._view.work, self._now) or why_system_pod(pod, self._pdbs):
            return why
        if self._view.work.includes(pod) and not pod.wants_device(self._view.declared):
            return Why(Reason.FINISHING, f"{pod.key}, which uses a device in a way that no room can be planned for")
        if pod.created and self._now < (until := pod.created + _RETRY_AFTER) and may_come_back(pod, Purpose.OUTDATED):
            message = (
                f"{pod.key}, which tolerates {LEAVING_TAINT} and may come back, until {clock_time(until, self._now)}"
            )
            return Why(Reason.FINISHING, message)
        budgets = self._pdbs.over(pod)
        is_failing = not pod.ready and pod.ready_changed is not None
        if len(budgets) == 1 and (is_failing or budgets[0] in self._recovering):
            return None
        return self._pdbs.why_not([pod])

    @cached_property
    def _recovering(self) -> set[Pdb]:
        """Return the budgets that allow no eviction only because one of their pods is being replaced."""
        namespaces = {budget.namespace for budget in self._view.snapshot.cluster.pdbs if not budget.allowed}
        return {
            budget
            for pod in self._view.snapshot.cluster.pods
            if pod.namespace in namespaces and not pod.finished and not pod.is_stuck(self._now)
            if pod.deleting or (not pod.ready and pod.created and self._now - pod.created < READY_LIMIT)
            for budget in self._pdbs.over(pod)
        }


def _has_whole_gpus(node_view: NodeView) -> bool:
    return node_view.node is not None and node_view.node.labels.get(GPU_SHARING) == NOT_SHARED


def _on_a_whole_gpu(pod: Pod) -> Pod:
    """Plan for the pod as if it selected a whole GPU. A share of one goes by the same name, and may not hold it."""
    selector = (*pod.requirements.node_selector, Requirement(GPU_SHARING, "In", (NOT_SHARED,)))
    return replace(pod, requirements=replace(pod.requirements, node_selector=selector))
