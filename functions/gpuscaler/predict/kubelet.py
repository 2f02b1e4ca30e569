"""What the kubelet leaves of a machine for pods."""

from gpuscaler.model.group import InstanceType
from gpuscaler.model.resources import CPU, GIB, MEMORY, MIB, PODS, STORAGE

VM_SHARE = 0.043
"""Of nominal memory. Real GPU nodes lose 1.7 to 4.2%; a guess that is too high launches nodes that pods cannot use."""


def allocatable(kind: InstanceType) -> dict[str, int]:
    memory_mib = int(kind.memory_mib * (1 - VM_SHARE)) - (255 + 11 * kind.eni_pods) - 100
    return {
        CPU: kind.vcpus * 1000 - reserved_cpu(kind.vcpus),
        MEMORY: memory_mib * MIB,
        PODS: kind.eni_pods,
        STORAGE: 16 * GIB,
    }


def reserved_cpu(vcpus: int) -> int:
    """In millicores: 6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the rest."""
    return 60 + 10 * (vcpus > 1) + 5 * min(2, max(0, vcpus - 2)) + 5 * max(0, vcpus - 4) // 2
