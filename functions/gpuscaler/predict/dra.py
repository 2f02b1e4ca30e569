"""Predict the devices that DRA drivers will publish on a node, and which of them its DaemonSets will claim."""

from collections.abc import Iterable
from dataclasses import replace

from gpuscaler.model.dra import NodeDevices
from gpuscaler.model.dra_drivers import (
    ACCELERATOR_DRIVERS,
    COMPUTE_DOMAIN_DRIVER,
    EFA_DRIVER,
    NEURON_DRIVER,
    accelerator_devices,
    as_resources,
)
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.node_template import NodeTemplate
from gpuscaler.model.pod import Pod
from gpuscaler.model.resources import PLAIN_DEVICE, is_accelerator
from gpuscaler.model.role import Role
from gpuscaler.model.state import ObservedDevices
from gpuscaler.predict.dra_devices import compute_domain_devices, efa_devices, neuron_devices
from gpuscaler.predict.dra_learning import learned_devices, settled
from gpuscaler.predict.draft import HARDWARE, NODE, TEMPLATE, NodeDraft
from gpuscaler.schedule.allocator import Allocation
from gpuscaler.schedule.claims import Claims
from gpuscaler.schedule.devices import allocation, free_counts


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
    if node.dra_only:
        _explain_unserved(node)


def node_devices(node: NodeDraft, daemon_pods: Iterable[Pod] = ()) -> NodeDevices | None:
    """Return the node's devices, with those taken that the claims of its DaemonSets' pods will get."""
    if not node.devices:
        return None
    served = {
        each.extended_resource: each.selectors
        for each in node.cluster.device_classes
        if each.extended_resource and not node.resources.get(each.extended_resource)
    }
    listed = tuple(device for driver in sorted(node.devices) for device in node.devices[driver])
    devices, taken = NodeDevices(listed, served=FrozenDict(served)), frozenset[int]()
    for pod in daemon_pods:
        resolved = Claims(node.cluster).added_to(pod) if pod.claim_sources else pod
        if isinstance(resolved, Pod) and isinstance(
            got := allocation(resolved.requirements, devices, taken), Allocation
        ):
            taken |= got.taken
    return replace(devices, taken=tuple(sorted(taken)))


def is_dra_only(template: NodeTemplate) -> bool:
    """Return whether the node is predicted to publish its accelerators, and to advertise none."""
    return bool(accelerator_devices(template.devices)) and not any(map(is_accelerator, template.allocatable))


def _explain_unserved(node: NodeDraft) -> None:
    devices = node_devices(node)
    served = free_counts(devices, frozenset())
    for name in {PLAIN_DEVICE[node.instance_type.maker], *as_resources(devices)} - {*served, *node.resources}:
        node.why_not_offered[name] = (
            f"no device plugin runs there, and no DeviceClass serves that name with the node's devices of "
            f"{accelerator_driver(node)}; use a ResourceClaimTemplate, or from Kubernetes 1.36 give a DeviceClass "
            f"extendedResourceName: {name}"
        )
