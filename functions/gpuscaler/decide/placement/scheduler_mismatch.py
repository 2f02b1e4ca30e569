"""Pods that we think fit a ready node, and that the scheduler keeps refusing.

The scheduler knows filters that we do not. After a minute such a pod gets one node, in case a new one is different,
and then no more for a day.
"""

from collections.abc import Set
from datetime import datetime, timedelta

from gpuscaler.model.formatting import duration
from gpuscaler.model.node import Node
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.state import SchedulerMismatch, State
from gpuscaler.model.why import Why

MISMATCH_GRACE = timedelta(minutes=1)
_FORGIVEN_AFTER = timedelta(hours=24)
_MAX_TRACKED = 500


class SchedulerMismatches:
    def __init__(self, state: State, now: datetime, cancelled: Set[str]) -> None:
        """A launch in one of the `cancelled` groups never came, and does not count."""
        self._now = now
        self._overdue: set[str] = set()
        self._earlier = {
            uid: each.but(launched="") if each.launched in cancelled else each
            for uid, each in state.scheduler_mismatches.items()
            if now - each.since < _FORGIVEN_AFTER
        }
        self.next: dict[str, SchedulerMismatch] = {}

    def has_had_its_launch(self, pod: Pod) -> bool:
        earlier = self._earlier.get(pod.uid)
        if earlier is None or not earlier.launched:
            return False
        self.next[pod.uid] = earlier
        return True

    def is_overdue(self, pod: Pod) -> bool:
        """Note that the pod fits. Timed from when we first saw that, since its room may have only just come free."""
        if not pod.uid or not pod.unschedulable:
            return False
        mismatch = self._earlier.get(pod.uid) or SchedulerMismatch(since=self._now)
        if pod.uid in self._earlier or len(self.next) + len(self._earlier) < _MAX_TRACKED:
            self.next[pod.uid] = mismatch
        if self._now - mismatch.since >= MISMATCH_GRACE:
            self._overdue.add(pod.uid)
        return pod.uid in self._overdue

    def aside(self, pod: Pod) -> str:
        return (
            f'. It should fit a ready node, but the scheduler says: "{pod.refusal}"' if pod.uid in self._overdue else ""
        )

    def note_launch(self, pod: Pod, group: str) -> None:
        if pod.uid in self.next:
            self.next[pod.uid] = self.next[pod.uid].but(launched=group)

    def remark(self, pod: Pod, node: Node | None) -> str:
        """What a dump with no stored timer can still tell."""
        ready = node.condition("Ready") if node else None
        times = [pod.refused_since, ready.since if ready else None]
        if not all(times) or (span := self._now - max(filter(None, times))) <= MISMATCH_GRACE:
            return ""
        return f', yet the scheduler has refused it for {duration(span)}: "{pod.refusal}"'


def why_refused(pod: Pod) -> Why:
    message = f'the scheduler refuses it on a node that should fit it, and one more node did not help: "{pod.refusal}"'
    return Why(Reason.SCHEDULER_REFUSES, message)
