"""Node objects to model values."""

import re

from gpuscaler.kube.constraints import parse_annotations, parse_resources, parse_taints
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.node import Condition, Node
from gpuscaler.wire.fields import Json, flag, moment, part, parts, required, text, text_map
from gpuscaler.wire.text import one_line


def parse_node(item: Json) -> Node:
    metadata, spec, status = part(item, "metadata"), part(item, "spec"), part(item, "status")
    capacity = parse_resources(status, "capacity")
    version = re.match(r"v1\.([0-9]{1,3})", text(part(status, "nodeInfo"), "kubeletVersion"))
    instance, addresses = instance_of(item), parts(status, "addresses")
    internal_ip = next((text(each, "address") for each in addresses if each.get("type") == "InternalIP"), "")
    return Node(
        name=required(metadata, "name"),
        instance=instance,
        internal_ip=internal_ip,
        other_addresses=()
        if instance
        else tuple(sorted({text(each, "address") for each in addresses} - {internal_ip, ""})),
        labels=Frozen(text_map(metadata, "labels")),
        annotations=parse_annotations(metadata),
        taints=parse_taints(spec),
        allocatable=Frozen(parse_resources(status, "allocatable") or capacity),
        capacity=Frozen(capacity),
        conditions=tuple(map(_condition, parts(status, "conditions"))),
        created=moment(metadata, "creationTimestamp"),
        cordoned=flag(spec, "unschedulable"),
        deleting=bool(metadata.get("deletionTimestamp")),
        kernel=one_line(text(part(status, "nodeInfo"), "kernelVersion"), 80),
        minor_version=int(version[1]) if version else 0,
    )


def instance_of(item: Json) -> str:
    """Return the instance id that ends the Node's providerID. Distributions also put names of their own there."""
    provider = text(part(item, "spec"), "providerID")
    last = provider.rstrip("/").rpartition("/")[2]
    return last if provider.startswith("aws:") and last.startswith(("i-", "fargate-")) else ""


def _condition(condition: Json) -> Condition:
    return Condition(
        type=text(condition, "type"),
        status=text(condition, "status").capitalize(),
        reason=one_line(text(condition, "reason")),
        message=one_line(text(condition, "message")),
        since=moment(condition, "lastTransitionTime"),
    )
