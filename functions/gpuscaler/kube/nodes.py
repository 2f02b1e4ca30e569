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
    return Node(
        name=required(metadata, "name"),
        instance=instance_of(item),
        internal_ip=next(
            (text(each, "address") for each in parts(status, "addresses") if each.get("type") == "InternalIP"), ""
        ),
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
    provider = text(part(item, "spec"), "providerID")
    return provider.rpartition("/")[2] if provider.startswith("aws:") else ""


def _condition(condition: Json) -> Condition:
    return Condition(
        type=text(condition, "type"),
        status=text(condition, "status").capitalize(),
        reason=one_line(text(condition, "reason")),
        message=one_line(text(condition, "message")),
        since=moment(condition, "lastTransitionTime"),
    )
