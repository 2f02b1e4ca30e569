"""Everything that one decision may depend on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated

from pydantic import AwareDatetime, Field

from gpuscaler.model.addons import ClusterAutoscalerStatus, ConfigMap, DaemonSet
from gpuscaler.model.capacity_request import CapacityRequest
from gpuscaler.model.dra import Device, DeviceClass, ResourceClaim
from gpuscaler.model.failures import InterruptionNotice
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.group import Group, InstanceType
from gpuscaler.model.node import Node
from gpuscaler.model.pause import Pause
from gpuscaler.model.plausible_state import CLOCK_DIFFERENCE
from gpuscaler.model.pod import Pdb, Pod
from gpuscaler.model.pod_groups import PodGroup, VolcanoQueue
from gpuscaler.model.reservation import Reservation
from gpuscaler.model.state import State
from gpuscaler.model.storage import Claim, StorageClass, Volume
from gpuscaler.model.well_known import NAMESPACE


@dataclass(frozen=True, slots=True)
class Unreadable:
    """An object that could not be parsed. It is reported, and does not stop other objects from being read."""

    kind: str
    name: str
    cause: str
    host: str = ""
    """The node that a pod is bound to, or the instance of a node. Empty for a pod that keeps no node."""
    bound: bool = False
    """Whether it is a pod that neither needs nor keeps a node: a DaemonSet's that has its node, or a finished one."""


@dataclass(frozen=True, slots=True)
class Namespace:
    """A namespace and its labels. Ours also holds what an operator has ordered."""

    name: str
    labels: FrozenDict[str]
    pause: Pause | None = None
    closed_breakers: Mapping[str, AwareDatetime] = field(default_factory=dict)
    """By group, when its breaker was last closed by hand."""


@dataclass(frozen=True, slots=True)
class Cluster:
    """The Kubernetes objects that one decision reads."""

    pods: tuple[Pod, ...] = ()
    nodes: tuple[Node, ...] = ()
    daemon_sets: tuple[DaemonSet, ...] = ()
    """Those that exist, and then those that the GPU Operator has yet to create."""
    config_maps: tuple[ConfigMap, ...] = ()
    """Only those that configure a device plugin or a MIG manager."""
    cluster_autoscalers: Annotated[tuple[ClusterAutoscalerStatus, ...], Field(alias="peers")] = ()
    claims: tuple[Claim, ...] = ()
    volumes: tuple[Volume, ...] = ()
    storage_classes: tuple[StorageClass, ...] = ()
    pdbs: Annotated[tuple[Pdb, ...], Field(alias="budgets")] = ()
    namespaces: tuple[Namespace, ...] = ()
    pod_groups: tuple[PodGroup, ...] = ()
    queues: tuple[VolcanoQueue, ...] = ()
    capacity_requests: tuple[CapacityRequest, ...] = ()
    device_classes: tuple[DeviceClass, ...] = ()
    resource_claims: tuple[ResourceClaim, ...] = ()
    claim_templates: tuple[ResourceClaim, ...] = ()
    remote_devices: tuple[Device, ...] = ()
    """The devices of ResourceSlices that belong to no one node."""
    dra_unread: str = ""
    """Why DRA's objects were not read although a pod or a DaemonSet suggests them, and the way out."""
    unreadable: tuple[Unreadable, ...] = ()

    @property
    def shows_dra(self) -> bool:
        """Return whether DRA is in use and was read, so that a ResourceSlice which is not here does not exist."""
        return bool(self.device_classes) and not self.dra_unread


@dataclass(frozen=True, slots=True)
class Account:
    """The AWS resources that one decision reads."""

    groups: tuple[Group, ...] = ()
    """The groups that opted in to this cluster."""
    instance_types: Mapping[str, InstanceType] = field(default_factory=dict)
    list_prices: Mapping[str, float] = field(default_factory=dict)
    """The bundled on-demand prices, which stand in where the state holds no live one."""
    reservations: Mapping[str, Reservation] = field(default_factory=dict)
    """The reservations that a group or an instance names."""
    interruption_notices: Annotated[tuple[InterruptionNotice, ...], Field(alias="omens")] = ()
    events_read: tuple[str, ...] = ()
    """The instances whose scheduled events EC2 has listed. Those that are open are among `interruption_notices`."""
    orphan_states: Annotated[Mapping[str, str], Field(alias="strays")] = field(default_factory=dict)
    """EC2's state of each instance whose Node has our taint, but which is in no group of ours."""
    unreadable: tuple[Unreadable, ...] = ()


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The cluster, the account and the stored state at one time."""

    now: AwareDatetime
    cluster: Cluster
    account: Account
    state: State = field(default_factory=State)
    partial: bool = False
    """Whether it lacks the pods of other nodes than ours, and may be stale. No action is taken on such a one."""

    @property
    def pause(self) -> Pause | None:
        """The pause that is in force."""
        pause = self._our_namespace().pause
        return pause if pause and pause.is_in_force(self.now) else None

    @property
    def resumed_at(self) -> datetime | None:
        """When a reconcile first saw that the last pause was over. During a pause, it is now."""
        return self.now if self.pause or self.state.paused else self.state.resumed_at

    def breaker_closed_at(self, group: str) -> datetime | None:
        """Return when the group's breaker was closed by hand. A time in the future would switch the breaker off."""
        closed = self._our_namespace().closed_breakers.get(group)
        return closed if closed and closed <= self.now + CLOCK_DIFFERENCE else None

    def _our_namespace(self) -> Namespace:
        ours = (namespace for namespace in self.cluster.namespaces if namespace.name == NAMESPACE)
        return next(ours, None) or Namespace(NAMESPACE, FrozenDict())
