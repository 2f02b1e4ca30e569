"""A group's next node, from its instance types and its node-template tags."""

from collections.abc import Mapping

from gpuscaler.errors import InputError
from gpuscaler.model import marks
from gpuscaler.model.constraints import EFFECTS, Taint
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.group import Group, InstanceType
from gpuscaler.model.plan import Why
from gpuscaler.model.resources import AMD_GPU, GAUDI, NEURON, NVIDIA_GPU, amount
from gpuscaler.model.shape import Shape
from gpuscaler.predict import kubelet

_DEVICES = {"NVIDIA": NVIDIA_GPU, "AMD": AMD_GPU, "Habana": GAUDI, "AWS": NEURON}


def predict(group: Group, types: Mapping[str, InstanceType]) -> tuple[Shape | None, list[Why]]:
    if group.unknown_because:
        return None, [Why("UnknownTemplate", group.unknown_because)]
    if missing := [name for name in group.types if name not in types]:
        return None, [Why("UnknownInstanceType", f"the instance type {missing[0]} is not in the catalogue")]
    kinds, doubts = [types[name] for name in group.types], []
    each = [kubelet.allocatable(k) | ({_DEVICES[k.maker]: k.devices} if k.maker in _DEVICES else {}) for k in kinds]
    offered = {name: min(one.get(name, 0) for one in each) for name in each[0]}
    for name, value in group.tagged(marks.RESOURCE_TAG).items():
        try:
            offered[name] = amount(name, value)
        except InputError as error:
            doubts.append(Why("BadTag", f"a resource tag is passed over: {error}"))
    taints = [
        Taint(key, *value.rsplit(":", 1))
        for key, value in group.tagged(marks.TAINT_TAG).items()
        if ":" in value and value.endswith(EFFECTS) and not marks.is_startup_taint(key)
    ]
    variants = tuple(
        Frozen(
            {
                "kubernetes.io/os": "linux",
                "kubernetes.io/arch": kind.arch,
                marks.INSTANCE_TYPE: kind.name,
                marks.ZONE: zone,
                marks.REGION: group.region,
            }
            | group.tagged(marks.LABEL_TAG)
        )
        for kind in kinds
        for zone in group.zones or ("",)
    )
    return Shape(Frozen({name: value for name, value in offered.items() if value}), variants, tuple(taints)), doubts
