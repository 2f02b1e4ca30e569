"""Dynamic resource allocation: the devices that ResourceSlices publish, and the claims on them."""

from dataclasses import dataclass
from functools import cached_property

from gpuscaler.model.constraints import NodeTerm
from gpuscaler.model.frozen import EMPTY, FrozenDict, statically_frozen

CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"
"""With a DeviceClass's name, the extended resource that asks for its devices."""
MADE_UP = "new-"
"""With a number, ends a value that stands for one of a new node's own, such as a uuid."""
DEVICES = "resource.k8s.io/devices"
"""No Node has this resource. It counts free devices, and the least that a pod's claims take, to rule nodes out fast."""


@statically_frozen
class Device:
    """One device. Every attribute and capacity is named with its domain, as in gpu.nvidia.com/type."""

    driver: str
    name: str
    attributes: FrozenDict[bool | int | str] = EMPTY
    versions: FrozenDict[str] = EMPTY
    """The attributes that are semantic versions."""
    capacity: FrozenDict[str] = EMPTY
    """Quantities, as they are written."""
    unknown: tuple[str, ...] = ()
    """The attributes of a predicted device that cannot be known before its launch.

    One that is also in `attributes` has a made-up value, which only tells `matchAttribute` which devices share it.
    """
    unsupported: str = ""
    """The feature that it uses and that is not modelled, such as shared counters."""


@dataclass(frozen=True)
class NodeDevices:
    """The devices of one node, real or predicted, in the order in which the scheduler tries them."""

    devices: tuple[Device, ...]
    taken: tuple[int, ...] = ()
    """The indexes of those that are allocated, other than for admin access."""
    served: FrozenDict[tuple[str, ...]] = EMPTY
    """By extended resource that the node does not advertise, the selectors of the DeviceClass that serves it."""
    is_incomplete: bool = False
    """Whether a pool lacks some of its slices."""

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.devices, self.taken, self.served))


@statically_frozen
class DeviceClass:
    """A DeviceClass, with its CEL selectors."""

    name: str
    selectors: tuple[str, ...] = ()
    extended_resource: str = ""


@statically_frozen
class DeviceRequest:
    """A claim's request, or one alternative of it."""

    name: str
    """`request`, or `request/alternative`."""
    device_class: str
    selectors: tuple[str, ...] = ()
    count: int | None = 1
    """None asks for all."""
    admin: bool = False


@statically_frozen
class MatchAttribute:
    """The devices of these requests, or of all if none is named, share the attribute's value."""

    attribute: str
    requests: tuple[str, ...] = ()


@statically_frozen
class ClaimSpec:
    """What a ResourceClaim asks for."""

    requests: tuple[tuple[DeviceRequest, ...], ...] = ()
    """For each request, its alternatives in order."""
    constraints: tuple[MatchAttribute, ...] = ()
    unsupported: str = ""
    """The first field that it uses and that is not modelled, such as distinctAttribute."""


@statically_frozen
class ResourceClaim:
    """A ResourceClaim, or a ResourceClaimTemplate, which has only a key and a spec."""

    key: str
    spec: ClaimSpec
    is_allocated: bool = False
    nodes: tuple[NodeTerm, ...] | None = None
    """The nodes that its allocation can be used from. None for any."""
    consumers: int = 0
    """How many pods it is reserved for."""
    deleting: bool = False
    held: tuple[str, ...] = ()
    """The devices that it is allocated, other than for admin access, each as `driver/name`."""


@statically_frozen
class ClaimSource:
    """One of a pod's `resourceClaims`. With a template, `claim` is empty until the claim has been made."""

    claim: str = ""
    template: str = ""


@statically_frozen
class PodClaim:
    """A claim as a pod is planned for with it. Each request has its class's selectors before its own."""

    spec: ClaimSpec
    key: str = ""
    """Set if other pods use the claim too, or if it is allocated already."""
    is_allocated: bool = False
    nodes: tuple[NodeTerm, ...] | None = None
