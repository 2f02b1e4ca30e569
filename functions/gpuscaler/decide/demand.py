"""Which pods without a node are ours to serve, gathered into kinds that are interchangeable."""

from collections import deque
from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

from gpuscaler.model.digests import pod_class_digest
from gpuscaler.model.pod import DEFAULT_SCHEDULER, Needs, Pod
from gpuscaler.model.why import Why
from gpuscaler.model.words import some
from gpuscaler.schedule.topology import Identity, Topology

_NOT_CREATED = datetime.max.replace(tzinfo=UTC)


@dataclass(eq=False)
class Kind:
    needs: Needs
    priority: int
    identity: Identity | None
    entangled: bool = False
    """Whether where one of them can go depends on where other waiting pods do."""
    pods: deque[Pod] = field(default_factory=deque)
    """Those that have no seat yet, oldest first."""
    places: list[int] = field(default_factory=list)
    """Where each of its pods, seated or not, stands in the scheduler's queue."""

    @cached_property
    def digest(self) -> str:
        return pod_class_digest(self.needs, self.priority)

    def take(self, count: int) -> list[Pod]:
        return [self.pods.popleft() for _ in range(min(count, len(self.pods)))]


def is_waiting(pod: Pod) -> bool:
    return not pod.node and not pod.finished


def why_ignored(pod: Pod, declared: Set[str]) -> Why | None:
    if pod.deleting:
        return Why("BeingDeleted", "it is being deleted")
    if not pod.wants_device(declared):
        return Why("NoDevice", "it asks for no accelerator, and for no resource that an opted-in group declares")
    if pod.gates:
        return Why("Gated", f"it is held back by the scheduling gate {some(pod.gates)}")
    if pod.is_expendable:
        return Why("Expendable", f"its priority, {pod.priority}, is below -10, so it only takes room that is spare")
    if pod.is_daemon:
        return Why("DaemonSetPod", "it belongs to a node that exists, so a new one cannot help it")
    if not pod.unschedulable and not pod.node and pod.scheduler != DEFAULT_SCHEDULER:
        return Why("NotTried", f"its scheduler, {pod.scheduler}, has not marked it unschedulable")
    return None


def queue_order(pod: Pod) -> tuple[int, datetime, str, str]:
    """The order in which the scheduler tries pods."""
    return -pod.priority, pod.created or _NOT_CREATED, pod.namespace, pod.name


def kinds_of(pods: Iterable[Pod], topology: Topology) -> list[Kind]:
    kinds: dict[tuple[Needs, int, Identity | None], Kind] = {}
    for place, pod in enumerate(sorted(pods, key=queue_order)):
        key = pod.needs, pod.priority, topology.identity(pod)
        if (kind := kinds.get(key)) is None:
            kind = kinds[key] = Kind(*key)
        kind.pods.append(pod)
        kind.places.append(place)
    terms = {term for kind in kinds.values() for term in kind.needs.terms}
    for kind in kinds.values():
        matched = (topology.matches(term, kind.identity) for term in terms if kind.identity)
        kind.entangled = bool(kind.needs.ports or kind.needs.terms) or any(matched)
    return list(kinds.values())
