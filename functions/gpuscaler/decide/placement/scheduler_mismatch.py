"""Pods that we think fit a ready node, and that the scheduler keeps refusing.

The scheduler knows filters that we do not. After a minute such a pod gets one new node, in case that is different,
and then no more for a day.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.model.formatting import duration
from gpuscaler.model.node import Node
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.state import SchedulerMismatch
from gpuscaler.model.why import Why

MISMATCH_GRACE = timedelta(minutes=1)
_FORGOTTEN_AFTER = timedelta(hours=24)
_MAX_TRACKED = 500


@dataclass(frozen=True)
class SchedulerMismatches:
    earlier: Mapping[str, SchedulerMismatch]
    """By pod uid."""
    now: datetime

    @classmethod
    def of(cls, view: ClusterView) -> Self:
        """Read the stored mismatches. A launch that is being cancelled never came, and does not count."""
        cancelled, now = {group.name for group in view.groups if group.cancelled}, view.snapshot.now
        earlier = {
            uid: mismatch.but(launched="") if mismatch.launched in cancelled else mismatch
            for uid, mismatch in view.snapshot.state.scheduler_mismatches.items()
            if now - mismatch.since < _FORGOTTEN_AFTER
        }
        return cls(earlier, now)

    def has_had_its_launch(self, pod: Pod) -> bool:
        return pod.uid in self.earlier and bool(self.earlier[pod.uid].launched)

    def is_overdue(self, pod: Pod) -> bool:
        """Tell whether the pod has long been seen to fit. Its own age is no guide: the room may have just come free."""
        earlier = self.earlier.get(pod.uid)
        return pod.unschedulable and earlier is not None and self.now - earlier.since >= MISMATCH_GRACE

    def after(
        self, retried: Iterable[Pod], fitting: Iterable[Pod], launched: Mapping[str, str]
    ) -> dict[str, SchedulerMismatch]:
        """Return the mismatches to store. `launched` gives, by pod uid, the group that this plan launches in for it."""
        stored = {pod.uid: self.earlier[pod.uid] for pod in retried}
        for pod in (pod for pod in fitting if pod.uid and pod.unschedulable):
            if pod.uid in self.earlier or len(stored) + len(self.earlier) < _MAX_TRACKED:
                mismatch = self.earlier.get(pod.uid) or SchedulerMismatch(since=self.now)
                stored[pod.uid] = mismatch.but(launched=launched[pod.uid]) if pod.uid in launched else mismatch
        return stored


def overdue_suffix(pod: Pod) -> str:
    return f'. It should fit a ready node, but the scheduler says: "{pod.refusal}"'


def waited_suffix(pod: Pod, node: Node, now: datetime) -> str:
    """Say how long the scheduler has refused a pod that fits, which a dump with no stored state can still tell."""
    ready = node.condition("Ready")
    times = [pod.refused_since, ready.since if ready else None]
    if not all(times) or (span := now - max(filter(None, times))) <= MISMATCH_GRACE:
        return ""
    return f', yet the scheduler has refused it for {duration(span)}: "{pod.refusal}"'


def why_refused(pod: Pod) -> Why:
    message = f'the scheduler refuses it on a node that should fit it, and one more node did not help: "{pod.refusal}"'
    return Why(Reason.SCHEDULER_REFUSES, message)
