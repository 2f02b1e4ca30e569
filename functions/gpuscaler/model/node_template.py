"""The prediction of a group's next node."""

from collections import Counter
from dataclasses import dataclass

from gpuscaler.model.constraints import Taint
from gpuscaler.model.dra import NodeDevices
from gpuscaler.model.frozen import EMPTY, FrozenDict
from gpuscaler.model.pod import Pod
from gpuscaler.model.resources import less
from gpuscaler.model.well_known import UNKNOWN_VALUE
from gpuscaler.model.why import Why


@dataclass(frozen=True, slots=True)
class NodeTemplate:
    """The resources, labels and taints that a group's next node is predicted to have."""

    allocatable: FrozenDict[int]
    """The allocatable resources after startup, before DaemonSet requests are subtracted."""
    variants: tuple[FrozenDict[str], ...]
    """Its labels, for each instance type and zone that the group may pick."""
    taints: tuple[Taint, ...] = ()
    sources: FrozenDict[str] = EMPTY
    """Where each resource's figure and each label came from."""
    daemons: FrozenDict[int] = EMPTY
    """What its DaemonSets will request."""
    daemons_by_name: FrozenDict[FrozenDict[int]] = EMPTY
    """What each DaemonSet, static pod or node agent will request."""
    daemon_pods: tuple[Pod, ...] = ()
    hardware: FrozenDict[int] = EMPTY
    """Its physical accelerators, under their plain resource names."""
    configured: bool = False
    """Whether a sharing config or a MIG layout settles its devices."""
    sliced_by_manager: bool = False
    """Whether the MIG manager has a layout to apply after boot."""
    plugin_on_host: bool = False
    builds_driver: bool = False
    one_at_most: tuple[str, ...] = ()
    """Resources of which the kubelet gives a container one at most."""
    fractional: bool = False
    volume_gib: int = 0
    why_no_devices: Why | None = None
    """Why it would never advertise its devices. The message continues "the group ..."."""
    why_not_offered: FrozenDict[str] = EMPTY
    """By resource, the known cause of its absence."""
    devices: NodeDevices | None = None
    """What its ResourceSlices will publish. With several instance types, those of the type that has the fewest."""

    @property
    def labels(self) -> FrozenDict[str]:
        """Return the known labels that the node has whichever type and zone the group picks."""
        first, *others = self.variants
        return FrozenDict(
            {
                key: value
                for key, value in first.items()
                if not value.startswith(UNKNOWN_VALUE) and all(variant.get(key) == value for variant in others)
            }
        )

    @property
    def published(self) -> Counter[str]:
        """Count its devices by DRA driver."""
        return Counter(device.driver for device in self.devices.devices) if self.devices else Counter()

    @property
    def room(self) -> dict[str, int]:
        return less(self.allocatable, self.daemons)
