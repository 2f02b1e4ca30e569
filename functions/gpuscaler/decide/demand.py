"""Which pods without a node are ours to serve, gathered into kinds that are interchangeable."""

from collections import deque
from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from hashlib import blake2b

from gpuscaler.model.pod import DEFAULT_SCHEDULER, Needs, Pod
from gpuscaler.model.why import Why
from gpuscaler.model.words import some

_NOT_CREATED = datetime.max.replace(tzinfo=UTC)


@dataclass(eq=False)
class Kind:
    needs: Needs
    priority: int
    pods: deque[Pod] = field(default_factory=deque)
    """Those that have no place yet, oldest first."""

    @cached_property
    def digest(self) -> str:
        return blake2b(repr((self.needs, self.priority)).encode(), digest_size=5).hexdigest()

    def take(self, count: int) -> list[Pod]:
        return [self.pods.popleft() for _ in range(min(count, len(self.pods)))]


def is_waiting(pod: Pod) -> bool:
    return not pod.node and not pod.finished


def why_ignored(pod: Pod, declared: Set[str]) -> Why | None:
    if pod.deleting:
        return Why("BeingDeleted", "it is being deleted")
    if not pod.needs.devices(declared):
        return Why("NoDevice", "it asks for no accelerator, and for no resource that an opted-in group declares")
    if pod.gates:
        return Why("Gated", f"it is held back by the scheduling gate {some(pod.gates)}")
    if pod.is_daemon:
        return Why("DaemonSetPod", "it belongs to a node that exists, so a new one cannot help it")
    if not pod.unschedulable and pod.scheduler != DEFAULT_SCHEDULER:
        return Why("NotTried", f"its scheduler, {pod.scheduler}, has not marked it unschedulable")
    return None


def queue_order(pod: Pod) -> tuple[int, datetime, str, str]:
    """The order in which the scheduler tries pods."""
    return -pod.priority, pod.created or _NOT_CREATED, pod.namespace, pod.name


def kinds_of(pods: Iterable[Pod]) -> list[Kind]:
    kinds: dict[tuple[Needs, int], Kind] = {}
    for pod in sorted(pods, key=queue_order):
        key = pod.needs, pod.priority
        if (kind := kinds.get(key)) is None:
            kind = kinds[key] = Kind(*key)
        kind.pods.append(pod)
    return list(kinds.values())
