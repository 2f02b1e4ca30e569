"""Pods, their scheduling requirements, and PodDisruptionBudgets."""

from collections.abc import Set
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field

from gpuscaler.model.constraints import HostPort, NodeTerm, PodTerm, Selector, Spread, Toleration
from gpuscaler.model.dra import CLASS_RESOURCE, DEVICES, ClaimSource, PodClaim
from gpuscaler.model.frozen import EMPTY, FrozenDict, statically_frozen
from gpuscaler.model.resources import is_accelerator, may_be_device
from gpuscaler.model.role import Role
from gpuscaler.model.storage import Claim
from gpuscaler.model.well_known import DAEMON_SET_POD

DEFAULT_SCHEDULER = "default-scheduler"
CRASH_LOOP = "CrashLoopBackOff"
_MIN_PRIORITY = -10
"""Cluster Autoscaler's default cutoff. Placeholder pods are made to sit exactly on it."""
_VALIDATORS = ("nvidia-cuda-validator", "nvidia-device-plugin-validator", "nvidia-operator-validator")


@dataclass(frozen=True, slots=True)
class PodRequirements:
    """What a pod asks of a node."""

    requests: FrozenDict[int]
    """The requests as the scheduler counts them, with one of `pods` and no zeros."""
    most_to_a_container: FrozenDict[int] = EMPTY
    """The largest request of any one container, for each accelerator."""
    node_selector: Selector = ()
    node_affinity: tuple[NodeTerm, ...] | None = None
    tolerations: tuple[Toleration, ...] = ()
    ports: tuple[HostPort, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    volumes: tuple[tuple[NodeTerm, ...], ...] = ()
    """For each of its volumes, the nodes that can have it. Filled in from the claims when the pod is planned for."""
    device_claims: tuple[PodClaim, ...] = ()
    """Its ResourceClaims. Filled in from the cluster when the pod is planned for, as `DEVICES` is in `requests`."""

    @property
    def terms(self) -> tuple[PodTerm, ...]:
        return (*self.affinity, *self.anti_affinity, *(spread.term for spread in self.spread))

    def devices(self, declared: Set[str]) -> list[str]:
        """Return the requested accelerators, and the requested extended resources that an opted-in group declares."""
        return [
            name
            for name in self.requests
            if is_accelerator(name) or name in declared or name.startswith((CLASS_RESOURCE, DEVICES))
        ]


def selects_spot(selector: Selector) -> bool:
    return any(each.operator == "In" and "spot" in map(str.lower, each.values) for each in selector)


@statically_frozen
class Owner:
    """The controller that owns a pod."""

    kind: str
    name: str


@dataclass(frozen=True, slots=True)
class Container:
    """The status of one container."""

    name: str
    init: bool
    ready: bool
    waiting: str = ""
    restarts: int = 0
    crashed: datetime | None = None
    last_ran: timedelta | None = None


@dataclass(frozen=True, slots=True)
class Progress:
    """How far a pod has got on its node. It is only reported, and no action rests on it."""

    accepted: datetime | None = None
    """When the kubelet took it."""
    started: datetime | None = None
    """When a container with a device began to run, unless it has restarted since."""
    stalled: str = ""
    """Why none of those containers runs, in kubectl's words."""


@statically_frozen
class Pod:
    """The fields of a Kubernetes Pod that gpuscaler uses."""

    namespace: str
    name: str
    requirements: Annotated[PodRequirements, Field(alias="needs")]
    uid: str = ""
    labels: FrozenDict[str] = EMPTY
    owner: Owner | None = None
    node: str = ""
    phase: str = "Pending"
    reason: str = ""
    ready: bool = False
    ready_changed: datetime | None = None
    """When its Ready condition last changed."""
    runs_a_container: bool | None = None
    restarts: int = 0
    """The highest restart count of any container.

    This and `runs_a_container` are read only for a workload pod that is not Ready.
    """
    sees_devices: bool = False
    """Whether its spec reaches for a device without a request, as NVIDIA_VISIBLE_DEVICES does."""
    prefers_spot: bool = False
    """Whether its preferred node affinity names spot."""
    role: Role = Role.OTHER
    containers: tuple[Container, ...] = ()
    """A system pod's containers that are not ready or have restarted, in the order in which they run."""
    priority: int = 0
    scheduler: str = DEFAULT_SCHEDULER
    created: datetime | None = None
    bound: datetime | None = None
    """When it was given its node. It is read only for pods whose labels or annotations make it matter."""
    ends: datetime | None = None
    """The end of its grace period, once it is being deleted."""
    annotations: FrozenDict[str] = EMPTY
    protection_ends: datetime | None = None
    """When Karpenter's do-not-disrupt annotation runs out, if it is a duration and the pod has started."""
    local_volumes: tuple[str, ...] = ()
    gates: tuple[str, ...] = ()
    claims: tuple[Claim, ...] = ()
    """The pod's volume claims. Each has only its key, unless it is still to be created from a template."""
    resource_claims: tuple[str, ...] = ()
    """The names of its ResourceClaims within its spec, and any claim that the scheduler made for it."""
    claim_sources: tuple[ClaimSource, ...] = ()
    unschedulable: bool = False
    refusal: str = ""
    """The scheduler's message."""
    refused_since: datetime | None = None
    nominated: str = ""
    """The node on which the scheduler is preempting other pods for it, or means to bind it."""
    progress: Progress | None = None
    """It is read only for a bound pod that holds a device."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def deleting(self) -> bool:
        return self.ends is not None

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def refused_by_kubelet(self) -> bool:
        return self.phase == "Failed" and self.reason.startswith(("OutOf", "UnexpectedAdmissionError"))

    @property
    def is_expendable(self) -> bool:
        return self.priority < _MIN_PRIORITY

    def bound_at(self, now: datetime) -> datetime:
        return self.bound or self.created or now

    @property
    def is_system(self) -> bool:
        return self.namespace == "kube-system" or self.is_daemon

    def is_stuck(self, now: datetime) -> bool:
        """Return whether it is so long past its grace period that it will not leave by itself."""
        return self.ends is not None and now - self.ends > timedelta(minutes=1)

    def wants_device(self, declared: Set[str]) -> bool:
        return bool(self.resource_claims or self.requirements.devices(declared))

    @property
    def uses_device(self) -> bool:
        """Return whether it may be using an accelerator, by any means. This is wider than what we launch nodes for."""
        return self.sees_devices or self.holds_device

    @property
    def holds_device(self) -> bool:
        return bool(self.resource_claims) or any(map(may_be_device, self.requirements.requests))

    @property
    def names_dra(self) -> bool:
        """Return whether it has a ResourceClaim, or requests a DeviceClass by name."""
        return bool(self.resource_claims) or any(name.startswith(CLASS_RESOURCE) for name in self.requirements.requests)

    @property
    def is_node_agent(self) -> bool:
        """Return whether it is annotated as a DaemonSet's pod. One that holds a device is work all the same."""
        return bool(self.annotations) and self.annotations.get(DAEMON_SET_POD) == "true" and not self.holds_device

    @property
    def asks_for_spot(self) -> bool:
        """Return whether it selects or prefers spot nodes, or tolerates a taint that names them."""
        wanted = self.requirements
        selected = (*wanted.node_selector, *(each for term in wanted.node_affinity or () for each in term.labels))
        tolerated = any("spot" in (each.value.lower(), each.key.rpartition("/")[2]) for each in wanted.tolerations)
        return self.prefers_spot or tolerated or selects_spot(selected)

    def unready_for(self, now: datetime) -> timedelta:
        return timedelta() if self.ready else now - (self.ready_changed or self.created or now)

    def became_ready_after(self, time: datetime) -> bool:
        return self.ready and (self.ready_changed or self.created or time) > time

    @property
    def is_daemon(self) -> bool:
        """Return whether it belongs to its node: a DaemonSet's pod, a static pod, a validator or a node agent."""
        return (
            (self.owner is not None and self.owner.kind in ("DaemonSet", "Node"))
            or self.labels.get("app") in _VALIDATORS
            or self.is_node_agent
        )


@dataclass(frozen=True, slots=True)
class Pdb:
    """A PodDisruptionBudget, and how many disruptions it allows now."""

    namespace: str
    name: str
    selector: Selector | None
    allowed: int
