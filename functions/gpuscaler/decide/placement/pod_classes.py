"""Which pods without a node are ours to serve, gathered into kinds that are interchangeable."""

from collections import deque
from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

from gpuscaler.model.digests import pod_class_digest
from gpuscaler.model.formatting import abbreviate
from gpuscaler.model.pod import DEFAULT_SCHEDULER, Pod, PodRequirements
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why
from gpuscaler.schedule.topology import Identity, Topology

_NOT_CREATED = datetime.max.replace(tzinfo=UTC)


@dataclass(eq=False)
class PodClass:
    requirements: PodRequirements
    priority: int
    identity: Identity | None
    has_topology_constraints: bool = False
    """Whether where one of them can go depends on where other waiting pods do."""
    pods: deque[Pod] = field(default_factory=deque)
    """Those that have no seat yet, oldest first."""
    places: list[int] = field(default_factory=list)
    """Where each of its pods, seated or not, stands in the scheduler's queue."""

    @cached_property
    def digest(self) -> str:
        return pod_class_digest(self.requirements, self.priority)

    def take(self, count: int) -> list[Pod]:
        return [self.pods.popleft() for _ in range(min(count, len(self.pods)))]


def is_waiting(pod: Pod) -> bool:
    return not pod.node and not pod.finished


def why_ignored(pod: Pod, declared: Set[str]) -> Why | None:
    if pod.deleting:
        return Why(Reason.BEING_DELETED, "it is being deleted")
    if not pod.wants_device(declared):
        return Why(Reason.NO_DEVICE, "it asks for no accelerator, and for no resource that an opted-in group declares")
    if pod.gates:
        return Why(Reason.GATED, f"it is held back by the scheduling gate {abbreviate(pod.gates)}")
    if pod.is_expendable:
        return Why(
            Reason.EXPENDABLE, f"its priority, {pod.priority}, is below -10, so it only takes room that is spare"
        )
    if pod.is_daemon:
        return Why(Reason.DAEMON_SET_POD, "it belongs to a node that exists, so a new one cannot help it")
    if not pod.unschedulable and not pod.node and pod.scheduler != DEFAULT_SCHEDULER:
        return Why(Reason.NOT_TRIED, f"its scheduler, {pod.scheduler}, has not marked it unschedulable")
    return None


def queue_order(pod: Pod) -> tuple[int, datetime, str, str]:
    """The order in which the scheduler tries pods."""
    return -pod.priority, pod.created or _NOT_CREATED, pod.namespace, pod.name


def classify_pods(pods: Iterable[Pod], topology: Topology) -> list[PodClass]:
    pod_classes: dict[tuple[PodRequirements, int, Identity | None], PodClass] = {}
    for place, pod in enumerate(sorted(pods, key=queue_order)):
        key = pod.requirements, pod.priority, topology.identity(pod)
        if (pod_class := pod_classes.get(key)) is None:
            pod_class = pod_classes[key] = PodClass(*key)
        pod_class.pods.append(pod)
        pod_class.places.append(place)
    terms = {term for pod_class in pod_classes.values() for term in pod_class.requirements.terms}
    for pod_class in pod_classes.values():
        matched = (topology.matches(term, pod_class.identity) for term in terms if pod_class.identity)
        pod_class.has_topology_constraints = bool(pod_class.requirements.ports or pod_class.requirements.terms) or any(
            matched
        )
    return list(pod_classes.values())
