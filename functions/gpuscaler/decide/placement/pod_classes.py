"""Which pending pods are ours to serve, and the classes of pods that are interchangeable."""

from collections import deque
from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

from gpuscaler.model.digests import pod_class_digest
from gpuscaler.model.dra import DEVICES
from gpuscaler.model.formatting import abbreviate
from gpuscaler.model.pod import DEFAULT_SCHEDULER, Pod, PodRequirements
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why
from gpuscaler.schedule.topology import Identity, Topology

_NOT_CREATED = datetime.max.replace(tzinfo=UTC)


@dataclass(eq=False)
class PodClass:
    """A queue of interchangeable pods. It belongs to one placement, which takes pods from it as it assigns them."""

    requirements: PodRequirements
    priority: int
    identity: Identity | None
    has_topology_constraints: bool = False
    """Whether the nodes that these pods can go to depend on where other pending pods go."""
    pods: deque[Pod] = field(default_factory=deque)
    """The pods that have no node yet, oldest first."""
    queue_positions: list[int] = field(default_factory=list)
    """The position in the scheduler's queue of each of the class's pods, assigned or not."""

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
    """Sort pods as the scheduler's queue does."""
    return -pod.priority, pod.created or _NOT_CREATED, pod.namespace, pod.name


def classify_pods(pods: Iterable[Pod], topology: Topology) -> list[PodClass]:
    """Gather pods into classes, in the order in which the scheduler reaches each."""
    classes: dict[tuple[PodRequirements, int, Identity | None], PodClass] = {}
    for position, pod in enumerate(sorted(pods, key=queue_order)):
        key = pod.requirements, pod.priority, topology.identity(pod)
        if (pod_class := classes.get(key)) is None:
            pod_class = classes[key] = PodClass(*key)
        pod_class.pods.append(pod)
        pod_class.queue_positions.append(position)
    terms = {term for requirements, _, _ in classes for term in requirements.terms}
    selected = topology.selected(terms, (identity for _, _, identity in classes if identity))
    for (requirements, _, identity), pod_class in classes.items():
        # A claim that takes no device of its own is shared, or is for admin access.
        is_tied = any(claim.key for claim in requirements.device_claims) or (
            requirements.device_claims and DEVICES not in requirements.requests
        )
        pod_class.has_topology_constraints = (
            bool(requirements.ports or requirements.terms or is_tied) or identity in selected
        )
    return list(classes.values())
