"""Parse PersistentVolumeClaims, PersistentVolumes and StorageClasses into model values."""

from gpuscaler.kube.constraints import parse_node_terms
from gpuscaler.kube.limits import check_selectors
from gpuscaler.model.constraints import NodeTerm, Requirement
from gpuscaler.model.storage import Claim, StorageClass, Volume
from gpuscaler.model.well_known import REGION_LABELS, ZONE, ZONE_LABELS
from gpuscaler.parsing.fields import Json, get_map, get_maps, get_required, get_str, get_strs

_NOWHERE = tuple(Requirement(key, "DoesNotExist") for key in (*ZONE_LABELS[:2], *REGION_LABELS))


def parse_claim(item: Json) -> Claim:
    metadata, spec = get_map(item, "metadata"), get_map(item, "spec")
    return Claim(
        key=f"{get_str(metadata, 'namespace', 'default')}/{get_required(metadata, 'name')}",
        volume=get_str(spec, "volumeName"),
        storage_class=None if spec.get("storageClassName") is None else get_str(spec, "storageClassName"),
        deleting=bool(metadata.get("deletionTimestamp")),
        applied=bool(metadata.get("uid")),
        one_node=set(get_strs(spec, "accessModes")) == {"ReadWriteOnce"},
    )


def parse_volume(item: Json) -> Volume:
    labels = get_map(item, "metadata", "labels")
    reach = parse_node_terms(get_map(item, "spec", "nodeAffinity", "required"))
    check_selectors(node_terms=reach or ())
    # Volumes from before CSI give their zones in a label. Beside any affinity, it limits nodes with a zone or region.
    zones = tuple(
        Requirement(ZONE, "In", tuple(get_str(labels, key).split("__"))) for key in ZONE_LABELS[:2] if key in labels
    )
    if zones:
        terms = (NodeTerm(),) if reach is None else [term for term in reach if term != NodeTerm()]
        reach = tuple(
            NodeTerm(tuple(dict.fromkeys(term.labels + more)), term.fields)
            for more in (zones, _NOWHERE)
            for term in terms
        )
    return Volume(get_required(get_map(item, "metadata"), "name"), reach)


def parse_storage_class(item: Json) -> StorageClass:
    reach = tuple(
        NodeTerm(
            tuple(
                Requirement(get_required(expression, "key"), "In", get_strs(expression, "values"))
                for expression in get_maps(term, "matchLabelExpressions")
            )
        )
        for term in get_maps(item, "allowedTopologies")
    )
    check_selectors(node_terms=reach)
    return StorageClass(
        name=get_required(get_map(item, "metadata"), "name"),
        reach=reach or None,
        waits_for_pod=get_str(item, "volumeBindingMode") == "WaitForFirstConsumer",
        provisions=get_str(item, "provisioner") != "kubernetes.io/no-provisioner",
        default=get_str(get_map(item, "metadata", "annotations"), "storageclass.kubernetes.io/is-default-class")
        == "true",
    )
