"""Predict the devices that DRA drivers will publish on a node, and which of them its DaemonSets will claim."""

from collections.abc import Iterable, Sequence

from gpuscaler.model.dra import Device, NodeDevices
from gpuscaler.model.dra_drivers import ACCELERATOR_DRIVERS, COMPUTE_DOMAIN_DRIVER, EFA_DRIVER, NEURON_DRIVER
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.resources import PLAIN_DEVICE
from gpuscaler.model.role import Role
from gpuscaler.model.state import ObservedDevices
from gpuscaler.predict.dra_devices import compute_domain_devices, efa_devices, neuron_devices
from gpuscaler.predict.dra_learning import learned_devices, settled
from gpuscaler.predict.draft import HARDWARE, NODE, TEMPLATE, NodeDraft


def accelerator_driver(node: NodeDraft) -> str:
    return ACCELERATOR_DRIVERS.get(PLAIN_DEVICE.get(node.instance_type.maker, ""), "")


def leave_to_dra(node: NodeDraft, plugin: Role) -> bool:
    """Record and return whether a DRA driver, and no device plugin, hands out the node's accelerators.

    That is so too if the cluster has only the driver and it cannot run on the node, which then gets no devices.
    """
    driver = accelerator_driver(node)
    if not node.cluster.shows_dra or node.proven or node.running(plugin):
        return False
    if node.publishes(driver) or any(run.driver == driver for run in node.observed_devices):
        node.dra_only = True
    elif (daemons := node.publishers(driver)) and not node.installed(plugin):
        node.require(Role.DRA_DRIVER, daemons)
        node.dra_only = True
    return node.dra_only


def publish_devices(node: NodeDraft, of_other_types: Iterable[ObservedDevices]) -> None:
    """Add the devices of the other known drivers, and put what healthy nodes have shown in place of any driver's."""
    if not node.cluster.shows_dra:
        return
    instance_type = node.instance_type
    if instance_type.maker == "NVIDIA" and node.publishes(COMPUTE_DOMAIN_DRIVER):
        node.publish(compute_domain_devices(), HARDWARE)
    if instance_type.maker == "AWS" and (node.dra_only or node.publishes(NEURON_DRIVER)):
        node.publish(neuron_devices(instance_type), HARDWARE)
    if node.publishes(EFA_DRIVER):
        node.publish(efa_devices(instance_type, node.bootstrap.efa_interfaces), TEMPLATE)
    for driver, seen in learned_devices(of_other_types).items():
        if driver in node.devices:
            node.devices[driver] = settled(node.devices[driver], seen[0])
    for devices in learned_devices(node.observed_devices).values():
        node.publish(devices, NODE)
    if node.why_no_devices:
        node.devices.pop(accelerator_driver(node), None)
    plain = PLAIN_DEVICE.get(instance_type.maker, "")
    if node.dra_only and plain not in node.resources and plain not in _served(node):
        node.why_not_offered[plain] = (
            f"no device plugin runs there, and the DRA driver {accelerator_driver(node)} hands its devices out through "
            f"claims; use a ResourceClaimTemplate, or set extendedResourceName: {plain} in a DeviceClass "
            "(Kubernetes 1.36)"
        )


def node_devices(node: NodeDraft) -> NodeDevices | None:
    devices: Sequence[Device] = [device for driver in sorted(node.devices) for device in node.devices[driver]]
    return NodeDevices(tuple(devices), served=FrozenDict(_served(node))) if devices else None


def _served(node: NodeDraft) -> dict[str, tuple[str, ...]]:
    return {
        each.extended_resource: each.selectors
        for each in node.cluster.device_classes
        if each.extended_resource and not node.resources.get(each.extended_resource)
    }
