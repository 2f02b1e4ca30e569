"""What a group launches: its launch templates, and the managed node group that owns it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gpuscaler.aws.user_data.unwrap import parse_user_data
from gpuscaler.model.boot import Boot, Image, Sharing
from gpuscaler.model.constraints import Taint
from gpuscaler.model.frozen import Frozen
from gpuscaler.wire.fields import Json, flag, integer, part, parts, required, text, text_map

_IMAGES = {"AL2023": Image.AL2023, "AL2": Image.AL2, "BOTTLEROCKET": Image.BOTTLEROCKET}
_EFFECTS = {"NO_SCHEDULE": "NoSchedule", "NO_EXECUTE": "NoExecute", "PREFER_NO_SCHEDULE": "PreferNoSchedule"}
_ROOT_DEVICES = ("/dev/xvda", "/dev/sda1", "xvda")
_BOTTLEROCKET_DATA = ("/dev/xvdb", "xvdb")


class TemplateRef(NamedTuple):
    id: str
    name: str
    version: str

    def __str__(self) -> str:
        return f"launch template {self.name or self.id} version {self.version}"


def template_ref(spec: Json) -> TemplateRef:
    return TemplateRef(
        text(spec, "LaunchTemplateId"), text(spec, "LaunchTemplateName"), text(spec, "Version", "$Default")
    )


def template_refs(group: Json) -> list[tuple[str, TemplateRef]]:
    """Each launch that the group may make: the type that it overrides, if any, and the template."""
    mixed = part(group, "MixedInstancesPolicy", "LaunchTemplate")
    base = part(mixed, "LaunchTemplateSpecification") or part(group, "LaunchTemplate")
    return [
        (text(override, "InstanceType"), template_ref(part(override, "LaunchTemplateSpecification") or base))
        for override in parts(mixed, "Overrides") or [{}]
    ]


def find_version(ref: TemplateRef, versions: Sequence[Json]) -> Json | None:
    def is_meant(version: Json) -> bool:
        if ref.version == "$Default":
            return flag(version, "DefaultVersion")
        return ref.version in ("$Latest", text(version, "VersionNumber"))

    key, value = ("LaunchTemplateId", ref.id) if ref.id else ("LaunchTemplateName", ref.name)
    matching = [each for each in versions if each.get(key) == value and is_meant(each)]
    return max(matching, key=lambda each: integer(each, "VersionNumber"), default=None)


def parse_boot(data: Json, node_group: Json) -> Boot:
    boot = parse_user_data(text(data, "UserData"))
    if node_group:
        boot = _managed(boot, node_group)
    devices = _BOTTLEROCKET_DATA if boot.image is Image.BOTTLEROCKET else _ROOT_DEVICES
    sizes = [
        integer(part(mapping, "Ebs"), "VolumeSize")
        for mapping in parts(data, "BlockDeviceMappings")
        if text(mapping, "DeviceName") in devices
    ]
    interfaces = [text(each, "InterfaceType") for each in parts(data, "NetworkInterfaces")]
    return replace(
        boot,
        volume_gib=integer(node_group, "diskSize") or min(sizes, default=0),
        efa_interfaces=sum(kind.startswith("efa") for kind in interfaces),
    )


def _managed(boot: Boot, node_group: Json) -> Boot:
    ami = text(node_group, "amiType")
    image = boot.image or _IMAGES.get(ami.partition("_")[0], Image.UNKNOWN)
    given = [
        Taint(required(each, "key"), text(each, "value"), _EFFECTS.get(text(each, "effect"), text(each, "effect")))
        for each in parts(node_group, "taints")
    ]
    replaced = {(taint.key, taint.effect) for taint in given}
    labels = {
        "eks.amazonaws.com/nodegroup": text(node_group, "nodegroupName"),
        "eks.amazonaws.com/capacityType": text(node_group, "capacityType", "ON_DEMAND"),
    }
    minor = re.fullmatch(r"1\.([0-9]{1,3})", text(node_group, "version"))
    return replace(
        boot,
        image=image,
        minor_version=int(minor[1]) if minor else 0,
        labels=Frozen(boot.labels | labels | text_map(node_group, "labels")),
        taints=(*(taint for taint in boot.taints if (taint.key, taint.effect) not in replaced), *given),
        caps_pods=ami != "CUSTOM",
        host_plugin=Sharing() if image is Image.BOTTLEROCKET and not boot.image else boot.host_plugin,
    )
