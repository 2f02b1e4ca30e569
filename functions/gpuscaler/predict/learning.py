"""Learn from healthy nodes what the next one will offer. The caller decides which nodes are healthy."""

from collections.abc import Mapping, Sequence

from gpuscaler.model import well_known
from gpuscaler.model.addons import CONFIG_LABEL
from gpuscaler.model.digests import PLUGINS_VERSION, plugins_digest
from gpuscaler.model.dra_drivers import accelerator_devices, physical_count
from gpuscaler.model.gpu_labels import own_labels
from gpuscaler.model.group import InstanceType
from gpuscaler.model.node import Node
from gpuscaler.model.node_template import NodeTemplate
from gpuscaler.model.resources import EFA, NEURON_CORE, Resources, is_accelerator
from gpuscaler.model.role import Role
from gpuscaler.model.snapshot import Cluster
from gpuscaler.model.state import Learned, ObservedNode
from gpuscaler.predict.dra_learning import observe_devices
from gpuscaler.predict.mig import DISABLED, LAYOUT_LABEL

STEERING_LABELS = (CONFIG_LABEL, LAYOUT_LABEL)
"""People set these labels on single nodes, so one node's values say nothing about the next node."""

_OF_ONE_NODE = (
    *(well_known.HOSTNAME, well_known.ACCELERATOR_LABEL, "nvidia.com/gfd.timestamp", "nvidia.com/gpu-driver-upgrade"),
    *("nvidia.com/gpu.clique", well_known.AWS_TOPOLOGY, "gpuscaler/", *well_known.ZONE_LABELS),
    "resource.nvidia.com/computeDomain",
)


def accelerators(resources: Resources) -> dict[str, int]:
    return {name: count for name, count in resources.items() if count and is_accelerator(name)}


def has_accelerators(node: Node) -> bool:
    """Return whether the node advertises an accelerator, or publishes one in a ResourceSlice."""
    return bool(accelerators(node.allocatable) or accelerator_devices(node.devices))


def observe_nodes(
    nodes: Sequence[Node],
    instance_type: InstanceType,
    earlier: ObservedNode | None,
    template: NodeTemplate | None = None,
) -> ObservedNode | None:
    """Summarize healthy nodes of one instance type.

    The result has the least that they offer, the labels that they agree on, and the most devices that any has shown.
    """
    sound = [node for node in nodes if not node.complaints]
    publishing = [node for node in sound if template and _publishes_every_device(node, instance_type, template)]
    whole = [node for node in sound if _has_every_device(node, instance_type)] or publishing
    if not whole:
        return earlier
    offered = {
        name: min(node.allocatable.get(name, 0) for node in whole)
        for name in whole[0].allocatable
        if not is_accelerator(name)
    }
    devices = max((accelerators(node.allocatable) for node in whole), key=_count)
    # A lost GPU can look like fewer replicas. Only the plain hardware count shows that sharing was switched off.
    if earlier and instance_type.devices != _count(devices) < _count(accelerators(earlier.allocatable)):
        devices = accelerators(earlier.allocatable)
    ours = own_labels(whole[0])
    labels = {
        key: value
        for key, value in whole[0].labels.items()
        if not key.startswith(_OF_ONE_NODE) and key not in ours and all(node.labels.get(key) == value for node in whole)
    }
    return ObservedNode(
        allocatable={name: value for name, value in (offered | devices).items() if value},
        labels=labels,
        devices=observe_devices(publishing, earlier.devices if earlier else ()),
    )


def _publishes_every_device(node: Node, instance_type: InstanceType, template: NodeTemplate) -> bool:
    """Return whether the node's ResourceSlices are whole, and show the next node's MIG layout on all its hardware."""
    layouts = {labels.get(LAYOUT_LABEL, DISABLED) for labels in (node.labels, template.labels)}
    if not node.devices or node.devices.is_incomplete or len(layouts) > 1:
        return False
    shown, expected = (physical_count(accelerator_devices(each.devices)) for each in (node, template))
    if not shown and not expected:
        return _has_every_device(node, instance_type)
    return shown >= min(expected or instance_type.devices, instance_type.devices)


def _count(devices: Mapping[str, int]) -> int:
    return sum(count for name, count in devices.items() if name != NEURON_CORE)


def _has_every_device(node: Node, instance_type: InstanceType) -> bool:
    devices = accelerators(node.allocatable)
    if devices != accelerators(node.capacity or node.allocatable) or _count(devices) < instance_type.devices:
        return False
    return not instance_type.devices or len(devices) > 1 or _count(devices) % instance_type.devices == 0


def plugin_digest(cluster: Cluster) -> str:
    """Return a digest of the installed device plugins, DRA drivers, MIG managers and their ConfigMaps."""
    installed = [
        daemon_set
        for daemon_set in cluster.daemon_sets
        if "plugin" in daemon_set.role or daemon_set.role is Role.MIG_MANAGER or daemon_set.dra_drivers
    ]
    mounted = {daemon_set.source.config_map for daemon_set in installed}
    return plugins_digest(installed, [config_map for config_map in cluster.config_maps if config_map.key in mounted])


def still_true(learned: Learned | None, revision: str, plugins: str) -> dict[str, ObservedNode]:
    """Return the stored observations that still apply: none after a new revision, and none about devices after a plugin
    change.
    """
    if learned is None or learned.revision != revision:
        return {}
    # A digest with no version cannot be compared. It is taken to be current, and this reconcile stores its successor.
    if learned.plugins == plugins or (learned.plugins and not learned.plugins.startswith(PLUGINS_VERSION)):
        return learned.types
    return {
        name: ObservedNode(
            allocatable={
                key: value for key, value in observed.allocatable.items() if not is_accelerator(key) and key != EFA
            },
            labels={key: value for key, value in observed.labels.items() if not key.startswith("nvidia.com/")},
        )
        for name, observed in learned.types.items()
    }
