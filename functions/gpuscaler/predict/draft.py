"""A prediction for one instance type while it is being made, with where each part came from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gpuscaler.model.addons import DaemonSet
from gpuscaler.model.bootstrap import NodeBootstrap
from gpuscaler.model.constraints import Taint
from gpuscaler.model.dra import Device
from gpuscaler.model.group import InstanceType
from gpuscaler.model.reason import Reason
from gpuscaler.model.role import Role
from gpuscaler.model.snapshot import Cluster
from gpuscaler.model.state import ObservedDevices
from gpuscaler.model.well_known import ZONE_LABELS
from gpuscaler.model.why import Why
from gpuscaler.schedule.filters import NodeInfo, why_constraints_fail

FORMULA = "formula"
HARDWARE = "hardware"
TEMPLATE = "launch template"
TAG = "operator's tag"
NODE = "a healthy node"
OURS = "gpuscaler"

EDIT_POLICY = "kubectl edit clusterpolicies.nvidia.com"


@dataclass
class NodeDraft:
    """The node of one instance type, which the steps of the prediction fill in."""

    instance_type: InstanceType
    bootstrap: NodeBootstrap
    zones: tuple[str, ...]
    cluster: Cluster
    taints: tuple[Taint, ...]
    proven: bool
    """Whether a node of this group and type has been seen to advertise its devices."""
    ours_to_label: bool
    topology_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By zone, the labels that the cloud controller adds."""
    markets: Sequence[Mapping[str, str]] = ({},)
    """The capacity-type labels of each market that it may come from."""
    sharing_labels: Mapping[str, str] | None = None
    """What its device plugin's config says of its devices. None if only their count is known."""
    labels: dict[str, str] = field(default_factory=dict)
    resources: dict[str, int] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    observed_devices: Sequence[ObservedDevices] = ()
    devices: dict[str, list[Device]] = field(default_factory=dict)
    """By DRA driver, what its ResourceSlices will publish."""
    dra_only: bool = False
    """Whether a DRA driver hands out its accelerators, and no device plugin does."""
    configured: bool = False
    config_unread: bool = False
    """Whether a ConfigMap that bears on its devices could not be read, so that tags and nodes know better."""
    sliced_by_manager: bool = False
    builds_driver: bool = False
    one_at_most: tuple[str, ...] = ()
    why_no_devices: Why | None = None
    why_not_offered: dict[str, str] = field(default_factory=dict)
    warnings: list[Why] = field(default_factory=list)

    def label(self, labels: Mapping[str, str], source: str, *, override: bool = True) -> None:
        for key, value in labels.items():
            if override or key not in self.labels:
                self.labels[key], self.sources[key] = value, source

    def offer(self, resources: Mapping[str, int], source: str) -> None:
        self.resources |= resources
        self.sources |= dict.fromkeys(resources, source)

    def publish(self, devices: Iterable[Device], source: str) -> None:
        """Set the devices of one DRA driver."""
        if listed := list(devices):
            self.devices[listed[0].driver], self.sources[listed[0].driver] = listed, source

    def warn(self, reason: Reason, message: str, subject: str = "", hint: str = "") -> None:
        self.warnings.append(Why(reason, message, hint, subject=subject))

    def variants(self) -> list[dict[str, str]]:
        """Return the node's labels in each of the group's zones and markets."""
        return [
            {
                **self.topology_labels.get(zone, {}),
                **market,
                **self.labels,
                **dict.fromkeys(ZONE_LABELS if zone else (), zone),
            }
            for market in self.markets
            for zone in self.zones or ("",)
        ]

    def why_not(self, daemon: DaemonSet) -> Why | None:
        """Return why the DaemonSet would have no pod on the node. If it would in any zone, it counts as running."""
        whys = [
            why_constraints_fail(daemon.requirements, NodeInfo("", (labels,), self.taints, {}), "it")
            for labels in self.variants()
        ]
        return whys[0] if all(whys) else None

    def installed(self, role: Role) -> list[DaemonSet]:
        return [daemon for daemon in self.cluster.daemon_sets if daemon.role is role]

    def running(self, role: Role) -> DaemonSet | None:
        return next((daemon for daemon in self.installed(role) if not self.why_not(daemon)), None)

    def publishers(self, driver: str) -> list[DaemonSet]:
        return [daemon for daemon in self.cluster.daemon_sets if driver in daemon.dra_drivers]

    def publishes(self, driver: str) -> bool:
        """Return whether the DRA driver will run on the node, as far as DRA could be read."""
        return self.cluster.shows_dra and not all(map(self.why_not, self.publishers(driver)))

    def require(self, role: Role, among: Sequence[DaemonSet] = ()) -> None:
        """Record that the node gets no devices if this role's DaemonSet is installed but cannot run on it."""
        daemons = among or self.installed(role)
        if not daemons or not all(map(self.why_not, daemons)) or self.proven or self.why_no_devices:
            return
        why = self.why_none_runs(role, daemons)
        if why.reason is Reason.TAINT_NOT_TOLERATED or (self.bootstrap.image and not self.bootstrap.warnings):
            self.why_no_devices = why._replace(reason=Reason.PLUGIN_CANNOT_RUN).prefixed(
                "would never get its devices: "
            )
        else:
            self.warn(Reason.PLUGIN_UNSEEN, f"unless its image sets labels that we cannot see, {why.message}")

    def why_none_runs(self, role: Role, among: Sequence[DaemonSet] = ()) -> Why:
        """Return what keeps the role's DaemonSets off the node, and the way out. One must be installed."""
        whys = [(why, daemon) for daemon in among or self.installed(role) if (why := self.why_not(daemon))]
        why, daemon = min(whys, key=lambda pair: pair[0].reason is not Reason.TAINT_NOT_TOLERATED)
        fix, hint = "label the group's nodes, or install what does", ""
        if why.reason is Reason.TAINT_NOT_TOLERATED:
            fix = "add the toleration to the DaemonSet"
            if daemon.is_operand and daemon.dra_drivers:
                fix, hint = "add the toleration to the GPUCluster", "kubectl edit gpuclusters.nvidia.com"
            elif daemon.is_operand and not daemon.name.startswith("nvidia-gpu-driver"):
                fix, hint = "add the toleration to daemonsets.tolerations in the ClusterPolicy", EDIT_POLICY
            elif daemon.is_operand:
                fix, hint = "add the toleration to its NVIDIADriver", "kubectl edit nvidiadrivers.nvidia.com"
        message = f"the {role}, DaemonSet {daemon.key}, cannot run on a node that {why.message}; {fix}"
        return Why(why.reason, message, hint, subject=daemon.key)
