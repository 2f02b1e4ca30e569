"""The DRA drivers that gpuscaler knows by name."""

from collections import Counter
from collections.abc import Iterable

from gpuscaler.model.dra import Device, NodeDevices
from gpuscaler.model.resources import AMD_GPU, NEURON, NVIDIA_GPU

NVIDIA_DRIVER = "gpu.nvidia.com"
COMPUTE_DOMAIN_DRIVER = "compute-domain.nvidia.com"
NEURON_DRIVER = "neuron.aws.com"
EFA_DRIVER = "dra.net"
ACCELERATOR_DRIVERS = {NVIDIA_GPU: NVIDIA_DRIVER, NEURON: NEURON_DRIVER, AMD_GPU: "gpu.amd.com"}
"""By plain resource, the driver that publishes the same hardware."""
_PLAIN = {driver: name for name, driver in ACCELERATOR_DRIVERS.items()}
PARENT = f"{NVIDIA_DRIVER}/parentUUID"
"""The attribute that names the GPU of a MIG device."""
_SECOND_LISTINGS = {(f"{NVIDIA_DRIVER}/type", "vfio"), (f"{NEURON_DRIVER}/resourceType", "neuron_node")}
"""The attributes of devices that offer the hardware of others in another way."""


def accelerator_devices(published: NodeDevices | None) -> list[Device]:
    return [each for each in published.devices if each.driver in ACCELERATOR_DRIVERS.values()] if published else []


def physical_count(devices: Iterable[Device]) -> int:
    """Count the accelerators that the devices are, or are slices of."""
    return len({device.attributes.get(PARENT, device.name) for device in devices})


def as_resources(published: NodeDevices | None) -> Counter[str]:
    """Count the accelerators under the names that a device plugin would give them."""
    return Counter(
        as_resource(device)
        for device in accelerator_devices(published)
        if _SECOND_LISTINGS.isdisjoint(device.attributes.items())
    )


def as_resource(accelerator: Device) -> str:
    profile = accelerator.attributes.get(f"{NVIDIA_DRIVER}/profile")
    return f"nvidia.com/mig-{profile}".replace("+", ".") if profile else _PLAIN[accelerator.driver]
