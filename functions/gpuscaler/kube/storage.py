"""Claims, volumes and storage classes to model values."""

from gpuscaler.kube.constraints import parse_node_terms
from gpuscaler.model.constraints import NodeTerm, Requirement
from gpuscaler.model.marks import REGION_LABELS, ZONE, ZONE_LABELS
from gpuscaler.model.storage import Claim, StorageClass, Volume
from gpuscaler.wire.fields import Json, part, parts, required, text, texts

_NOWHERE = tuple(Requirement(key, "DoesNotExist") for key in (*ZONE_LABELS[:2], *REGION_LABELS))


def parse_claim(item: Json) -> Claim:
    metadata, spec = part(item, "metadata"), part(item, "spec")
    return Claim(
        key=f"{text(metadata, 'namespace', 'default')}/{required(metadata, 'name')}",
        volume=text(spec, "volumeName"),
        storage_class=None if spec.get("storageClassName") is None else text(spec, "storageClassName"),
        deleting=bool(metadata.get("deletionTimestamp")),
        applied=bool(metadata.get("uid")),
    )


def parse_volume(item: Json) -> Volume:
    labels = part(item, "metadata", "labels")
    reach = parse_node_terms(part(item, "spec", "nodeAffinity", "required"))
    # Volumes from before CSI give their zones in a label. It binds, beside any affinity, all nodes that have a place.
    zones = tuple(
        Requirement(ZONE, "In", tuple(text(labels, key).split("__"))) for key in ZONE_LABELS[:2] if key in labels
    )
    if zones:
        terms = (NodeTerm(),) if reach is None else [term for term in reach if term != NodeTerm()]
        reach = tuple(
            NodeTerm(tuple(dict.fromkeys(term.labels + more)), term.fields)
            for more in (zones, _NOWHERE)
            for term in terms
        )
    return Volume(required(part(item, "metadata"), "name"), reach)


def parse_storage_class(item: Json) -> StorageClass:
    reach = tuple(
        NodeTerm(
            tuple(
                Requirement(required(each, "key"), "In", texts(each, "values"))
                for each in parts(term, "matchLabelExpressions")
            )
        )
        for term in parts(item, "allowedTopologies")
    )
    return StorageClass(
        name=required(part(item, "metadata"), "name"),
        reach=reach or None,
        waits_for_pod=text(item, "volumeBindingMode") == "WaitForFirstConsumer",
        provisions=text(item, "provisioner") != "kubernetes.io/no-provisioner",
        default=text(part(item, "metadata", "annotations"), "storageclass.kubernetes.io/is-default-class") == "true",
    )
