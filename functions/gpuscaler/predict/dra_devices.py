"""Facts about the devices that known DRA drivers publish on each instance type."""

from collections.abc import Iterator, Mapping

from gpuscaler.model.dra import MADE_UP, Device
from gpuscaler.model.dra_drivers import COMPUTE_DOMAIN_DRIVER, EFA_DRIVER, NEURON_DRIVER, NVIDIA_DRIVER
from gpuscaler.model.frozen import EMPTY, FrozenDict
from gpuscaler.model.group import InstanceType
from gpuscaler.predict.gpus import gpu_of, slice_memory_mib
from gpuscaler.predict.mig import Layout

Value = bool | int | str

PCIE_ROOT = "resource.kubernetes.io/pcieRoot"
NUMA_NODE = "resource.kubernetes.io/numaNode"
_BUS_ID = "resource.kubernetes.io/pciBusID"
_PUBLISHED = {
    "Tesla-T4": ("Tesla T4", "15Gi"),
    "NVIDIA-A10G": ("NVIDIA A10G", "23028Mi"),
    "NVIDIA-L4": ("NVIDIA L4", "23034Mi"),
    "NVIDIA-L40S": ("NVIDIA L40S", "46068Mi"),
    "NVIDIA-A100-SXM4-40GB": ("NVIDIA A100-SXM4-40GB", "40320Mi"),
    "NVIDIA-A100-SXM4-80GB": ("NVIDIA A100-SXM4-80GB", "80Gi"),
    "NVIDIA-H100-80GB-HBM3": ("NVIDIA H100 80GB HBM3", "81152Mi"),
}
"""By GPU Feature Discovery's name, the productName and the least memory that slices have shown."""
_PCIE_ROOTS = {"p4d.24xlarge": 4, "p4de.24xlarge": 4, "p5.48xlarge": 8}
"""How many roots a type's GPUs, and its full set of EFA interfaces, are spread evenly over."""
_OF_NVIDIAS_DRIVER = ("driverVersion", "cudaDriverVersion", "addressingMode")
_OF_A_MIG_PROFILE = ("multiprocessors", "copyEngines", "decoders", "encoders", "jpegEngines", "ofaEngines")
_OF_A_NEURON_NODE = (
    *("neuronDriverVersion", "draDriverVersion", "capacityBlockId"),
    *("networkNodeLayer1", "networkNodeLayer2", "networkNodeLayer3"),
)
_NEURON_TOPOLOGY = ("topology_x", "topology_y", "topology4_id", "topology8_id")
_NEURON_GROUPS = (1, 4, 8, 16)


def made_up(index: int, prefix: str = "") -> str:
    """Return a value that stands for one of a new node's own, and equals no real one."""
    return f"{prefix}{MADE_UP}{index}"


def qualified(driver: str, name: str) -> str:
    return name if "/" in name else f"{driver}/{name}"


def nvidia_devices(instance_type: InstanceType, layout: Layout) -> Iterator[Device]:
    """Yield each whole GPU, and each MIG device of the others."""
    gpu = gpu_of(instance_type)
    known: dict[str, Value] = {}
    versions, memory = {}, f"{gpu.memory_mib if gpu else instance_type.device_memory_mib}Mi"
    if gpu:
        known["architecture"] = gpu.family.replace("-", " ").title()
        versions["cudaComputeCapability"] = "{}.{}.0".format(*gpu.compute)
    if gpu and gpu.product in _PUBLISHED:
        known["productName"], memory = _PUBLISHED[gpu.product]
        known["brand"] = "Nvidia"
    unknown = (
        *(name for name in ("productName", "brand", "architecture") if name not in known),
        *(() if gpu else ("cudaComputeCapability", "memory")),
        *_OF_NVIDIAS_DRIVER,
        *("uuid", _BUS_ID, PCIE_ROOT, NUMA_NODE),
    )
    serial = 0
    for index, slices in enumerate(layout):
        placed = known | {_BUS_ID: made_up(index)} | _root(instance_type, index, len(layout))
        if slices is None:
            whole = placed | {"type": "gpu", "uuid": made_up(index, "GPU-")}
            yield _device(NVIDIA_DRIVER, f"gpu-{index}", whole, unknown, versions, {"memory": memory})
        for profile in (profile for profile, count in (slices or {}).items() for _ in range(count)):
            own = {"type": "mig", "profile": profile, "uuid": made_up(serial, "MIG-")}
            yield _device(
                NVIDIA_DRIVER,
                f"gpu-{index}-mig-{serial}",
                placed | own | {"parentUUID": made_up(index, "GPU-")},
                (*unknown, "parentUUID", *_OF_A_MIG_PROFILE),
                versions,
                {"memory": f"{slice_memory_mib(profile)}Mi"},
            )
            serial += 1


def compute_domain_devices() -> Iterator[Device]:
    for kind in ("channel", "daemon"):
        yield _device(COMPUTE_DOMAIN_DRIVER, f"{kind}-0", {"type": kind, "id": 0}, ())


def neuron_devices(instance_type: InstanceType) -> Iterator[Device]:
    for index in range(instance_type.devices):
        groups = {
            f"resource.aws.com/devicegroup{size}_id": made_up(index // size)
            for size in _NEURON_GROUPS
            if size <= instance_type.devices
        }
        known: dict[str, Value] = {"instanceType": instance_type.name, "resourceType": "neuron_device"}
        unknown = (*_OF_A_NEURON_NODE, *_NEURON_TOPOLOGY)
        yield _device(NEURON_DRIVER, f"neurondevice{index}", known | {"deviceId": index} | groups, unknown)


def efa_devices(instance_type: InstanceType, count: int) -> Iterator[Device]:
    known: dict[str, Value] = {"pciDevice": "Elastic Fabric Adapter (EFA)", "pciVendor": "Amazon.com, Inc."}
    for index in range(count):
        # Which roots a partial set of interfaces is on depends on their network cards.
        root = _root(instance_type, index, count) if count == instance_type.efa_interfaces else {}
        unknown = ("pciSubsystem", "pciAddress", "numaNode", PCIE_ROOT)
        yield _device(EFA_DRIVER, f"efa-{index}", known | {"rdma": True} | root, unknown)


def _root(instance_type: InstanceType, index: int, count: int) -> dict[str, Value]:
    roots = _PCIE_ROOTS.get(instance_type.name)
    return {PCIE_ROOT: made_up(index * roots // count)} if roots else {}


def _device(
    driver: str,
    name: str,
    attributes: Mapping[str, Value],
    unknown: tuple[str, ...],
    versions: Mapping[str, str] = EMPTY,
    capacity: Mapping[str, str] = EMPTY,
) -> Device:
    return Device(
        driver,
        name,
        FrozenDict({qualified(driver, key): value for key, value in attributes.items()}),
        FrozenDict({qualified(driver, key): value for key, value in versions.items()}),
        FrozenDict({qualified(driver, key): value for key, value in capacity.items()}),
        tuple(qualified(driver, key) for key in unknown),
    )
