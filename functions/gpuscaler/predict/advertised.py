"""What the NVIDIA device plugin advertises, and how GPU Feature Discovery labels it, given a config and a layout."""

from collections import Counter

from gpuscaler.errors import InputError
from gpuscaler.model.bootstrap import Sharing
from gpuscaler.model.group import InstanceType
from gpuscaler.model.resources import NVIDIA_GPU
from gpuscaler.predict.gpus import Gpu, slice_memory_mib
from gpuscaler.predict.mig import Layout

_PREFIX = "nvidia.com/"


def advertised(sharing: Sharing, layout: Layout, gpu: Gpu | None) -> tuple[dict[str, int], list[str]]:
    """Return the advertised resources, and the names of those that are shared.

    Raise InputError if the plugin would advertise none.
    """
    if sharing.strategy == "mps":
        if sharing.mig_strategy == "mixed" or (sharing.mig_strategy == "single" and any(layout)):
            raise InputError("MPS cannot be used with MIG or with the MIG strategy mixed")
        if gpu and sharing.replicas.get(NVIDIA_GPU, 0) > gpu.most_mps_replicas:
            raise InputError(f"MPS allows {gpu.most_mps_replicas} replicas of a {gpu.product} at most")
    resources, shared = {}, []
    for name, count in _devices(sharing.mig_strategy, layout).items():
        if replicas := sharing.replicas.get(name):
            shared.append(f"{name}.shared" if sharing.renames else name)
        resources[shared[-1] if replicas else name] = count * (replicas or 1)
    return resources, shared


def discovered_labels(instance_type: InstanceType, gpu: Gpu | None, sharing: Sharing, layout: Layout) -> dict[str, str]:
    """Return the labels that GPU Feature Discovery would set."""
    labels: dict[str, object] = {"gpu.machine": instance_type.name, "mps.capable": sharing.strategy == "mps"}
    labels["vgpu.present"] = instance_type.device_share < 1
    if sharing.mig_strategy != "none":
        labels["mig.strategy"] = sharing.mig_strategy
    if gpu is None:
        labels["gpu.count"] = len(layout)
    else:
        labels |= {"gpu.family": gpu.family, "gpu.compute.major": gpu.compute[0], "gpu.compute.minor": gpu.compute[1]}
        labels |= {"mig.capable": bool(gpu.profiles), **_device_labels(gpu, sharing, layout)}
    return {
        _PREFIX + key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in labels.items()
    }


def _slices(layout: Layout) -> Counter[str]:
    return sum((Counter(slices) for slices in layout if slices), Counter())


def _resource(profile: str) -> str:
    return f"mig-{profile.replace('+', '.')}"


def _is_uniform(layout: Layout) -> bool:
    return all(layout) and len(_slices(layout)) == 1


def _devices(strategy: str, layout: Layout) -> dict[str, int]:
    whole = sum(slices is None for slices in layout)
    if strategy == "none" or whole == len(layout):
        return {NVIDIA_GPU: len(layout)}
    if strategy == "single":
        if not _is_uniform(layout):
            raise InputError("the MIG strategy single needs one profile on every GPU; use the strategy mixed")
        return {NVIDIA_GPU: _slices(layout).total()}
    devices = {_PREFIX + _resource(profile): count for profile, count in _slices(layout).items()}
    if not devices and not whole:
        raise InputError("MIG is on and the layout has no slices")
    return devices | ({NVIDIA_GPU: whole} if whole else {})


def _device_labels(gpu: Gpu, sharing: Sharing, layout: Layout) -> dict[str, object]:
    def describe(resource: str, product: str, count: int, memory: int) -> dict[str, object]:
        replicas = sharing.replicas.get(_PREFIX + resource)
        return {
            f"{resource}.product": product + ("-SHARED" if replicas and not sharing.renames else ""),
            f"{resource}.count": count,
            f"{resource}.replicas": replicas or 1,
            f"{resource}.sharing-strategy": sharing.strategy if replicas else "none",
            f"{resource}.memory": memory,
        }

    def describe_slices(resource: str, profile: str, count: int) -> dict[str, object]:
        return describe(resource, f"{gpu.product}-MIG-{profile.replace('+', '.')}", count, slice_memory_mib(profile))

    labels = describe("gpu", gpu.product, len(layout), gpu.memory_mib)
    if all(slices is None for slices in layout):
        return labels
    if sharing.mig_strategy == "single":
        if _is_uniform(layout):
            return describe_slices("gpu", *_slices(layout).popitem())
        invalid = {"gpu.product": f"{gpu.product}-MIG-INVALID", "gpu.sharing-strategy": ""}
        return {"gpu.count": 0, "gpu.replicas": 0, "gpu.memory": 0, **invalid}
    if all(slices is not None for slices in layout):
        labels |= {"gpu.product": gpu.product, "gpu.replicas": 0, "gpu.sharing-strategy": "none"}
    for profile, count in _slices(layout).items() if sharing.mig_strategy == "mixed" else ():
        labels |= describe_slices(_resource(profile), profile, count)
    return labels
