"""Pod objects to model values. Environment values, commands and most annotations are never kept."""

from gpuscaler.errors import InputError
from gpuscaler.kube.needs import parse_needs
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.pod import DEFAULT_SCHEDULER, Owner, Pod
from gpuscaler.wire.fields import Json, flag, integer, moment, part, parts, required, text, text_map


def parse_pod(item: Json) -> Pod:
    metadata, spec, status = part(item, "metadata"), part(item, "spec"), part(item, "status")
    if not parts(spec, "containers"):
        raise InputError("spec.containers is missing")
    node, uid = text(spec, "nodeName"), text(metadata, "uid")
    return Pod(
        namespace=text(metadata, "namespace", "default"),
        name=required(metadata, "name"),
        needs=parse_needs(spec),
        uid=uid,
        labels=Frozen(text_map(metadata, "labels")),
        owner=_owner(metadata),
        node=node,
        phase=text(status, "phase", "Pending"),
        priority=integer(spec, "priority"),
        scheduler=text(spec, "schedulerName", DEFAULT_SCHEDULER),
        created=moment(metadata, "creationTimestamp"),
        deleting=bool(metadata.get("deletionTimestamp")),
        gates=tuple(text(gate, "name") for gate in parts(spec, "schedulingGates")),
        nominated=text(status, "nominatedNodeName"),
        unschedulable=not node and (not uid or bool(_refusal(status))),
    )


def _owner(metadata: Json) -> Owner | None:
    for reference in parts(metadata, "ownerReferences"):
        if flag(reference, "controller"):
            return Owner(text(reference, "kind"), text(reference, "name"))
    return None


def _refusal(status: Json) -> Json:
    for condition in parts(status, "conditions"):
        if condition.get("type") == "PodScheduled" and condition.get("reason") == "Unschedulable":
            return condition
    return {}
