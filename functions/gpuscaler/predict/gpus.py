"""Facts about NVIDIA GPUs: the names and sizes that GPU Feature Discovery reports, and the MIG profiles."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuscaler.model.group import InstanceType


@dataclass(frozen=True)
class Gpu:
    """One model of NVIDIA GPU."""

    product: str
    memory_mib: int
    family: str
    compute: tuple[int, int]
    pci_id: str = ""
    bottlerocket_key: str = ""
    profiles: Mapping[str, int] = field(default_factory=dict)
    """How many of each MIG profile fit on one GPU, smallest first."""
    balanced: Mapping[str, int] = field(default_factory=dict)

    @property
    def most_mps_replicas(self) -> int:
        return 48 if self.compute >= (7, 5) else 16


def _seven_way(small: int, double: int, two: int, half: int, whole: int) -> tuple[dict[str, int], dict[str, int]]:
    """Return the profiles and the balanced layout of a seven-slice GPU, given its profiles' sizes in gigabytes."""
    profiles = {f"1g.{small}gb": 7, f"1g.{double}gb": 4, f"2g.{two}gb": 3, f"3g.{half}gb": 2}
    return profiles | {f"4g.{half}gb": 1, f"7g.{whole}gb": 1}, {f"1g.{small}gb": 2, f"2g.{two}gb": 1, f"3g.{half}gb": 1}


_BLACKWELL_SERVER = "NVIDIA-RTX-PRO-{}-Blackwell-Server-Edition"

# By the name and the MiB that EC2 gives; 0 stands for any size.
_GPUS = {
    ("T4", 0): Gpu("Tesla-T4", 15360, "turing", (7, 5)),
    ("T4g", 0): Gpu("NVIDIA-T4G", 15360, "turing", (7, 5)),
    ("A10G", 0): Gpu("NVIDIA-A10G", 23028, "ampere", (8, 6)),
    ("L4", 0): Gpu("NVIDIA-L4", 23034, "ada-lovelace", (8, 9)),
    ("L4", 2861): Gpu("NVIDIA-L4-3Q", 3072, "ada-lovelace", (8, 9)),
    ("L4", 5722): Gpu("NVIDIA-L4-6Q", 6144, "ada-lovelace", (8, 9)),
    ("L4", 11444): Gpu("NVIDIA-L4-12Q", 12288, "ada-lovelace", (8, 9)),
    ("L40S", 0): Gpu("NVIDIA-L40S", 46068, "ada-lovelace", (8, 9)),
    ("V100", 16384): Gpu("Tesla-V100-SXM2-16GB", 16384, "volta", (7, 0)),
    ("V100", 32768): Gpu("Tesla-V100-SXM2-32GB", 32768, "volta", (7, 0)),
    ("A100", 40960): Gpu(
        "NVIDIA-A100-SXM4-40GB", 40960, "ampere", (8, 0), "20B0", "a100.40gb", *_seven_way(5, 10, 10, 20, 40)
    ),
    ("A100", 81920): Gpu(
        "NVIDIA-A100-SXM4-80GB", 81920, "ampere", (8, 0), "20B2", "a100.80gb", *_seven_way(10, 20, 20, 40, 80)
    ),
    ("H100", 0): Gpu(
        "NVIDIA-H100-80GB-HBM3", 81559, "hopper", (9, 0), "2330", "h100.80gb", *_seven_way(10, 20, 20, 40, 80)
    ),
    ("H200", 0): Gpu("NVIDIA-H200", 143771, "hopper", (9, 0), "2335", "h200.141gb", *_seven_way(18, 35, 35, 71, 141)),
    ("B200", 0): Gpu(
        "NVIDIA-B200", 183359, "blackwell", (10, 0), "2901", "b200.180gb", *_seven_way(23, 45, 45, 90, 180)
    ),
    ("B300", 0): Gpu(
        "NVIDIA-B300-SXM6-AC", 275040, "blackwell", (10, 3), "3182", "b300.269gb", *_seven_way(34, 67, 67, 135, 269)
    ),
    ("RTX PRO Server 6000", 0): Gpu(
        _BLACKWELL_SERVER.format(6000),
        97887,
        "blackwell",
        (12, 0),
        "2BB5",
        "rtxpro6000.96gb",
        {"1g.24gb": 4, "2g.48gb": 2, "4g.96gb": 1},
        {"1g.24gb": 2, "2g.48gb": 1},
    ),
    ("RTX PRO 4500", 0): Gpu(
        _BLACKWELL_SERVER.format(4500),
        32768,
        "blackwell",
        (12, 0),
        "2C3A",
        "rtxpro4500.32gb",
        {"1g.16gb": 2, "2g.32gb": 1},
    ),
}

FAMILIES = sorted({gpu.family for gpu in _GPUS.values()})
_SLICE_MIB = {"1g.5gb": 4864, "1g.10gb": 9984, "2g.10gb": 9984, "2g.20gb": 20096, "3g.40gb": 40320}


def gpu_of(instance_type: InstanceType) -> Gpu | None:
    return _GPUS.get((instance_type.model, instance_type.device_memory_mib)) or _GPUS.get((instance_type.model, 0))


def slice_memory_mib(profile: str) -> int:
    """Return the memory of a MIG slice.

    A profile's name rounds it up, so an unlisted profile is assumed to have 95% of that.
    """
    base = profile.partition("gb")[0]
    return _SLICE_MIB.get(f"{base}gb") or int(base.rpartition(".")[2]) * 1024 * 95 // 100
