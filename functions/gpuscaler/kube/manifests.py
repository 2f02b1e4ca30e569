"""Work out the pods that a manifest would create if it were applied."""

from gpuscaler.errors import InputError
from gpuscaler.parsing.fields import Json, get_bool, get_int, get_map, get_maps, get_required, get_str

WORKLOADS = ("Deployment", "ReplicaSet", "StatefulSet", "Job")
MAX_REPLICAS = 50_000


def is_applied(item: Json) -> bool:
    return bool(get_map(item, "metadata").get("uid"))


def pods_of(kind: str, manifest: Json) -> list[Json]:
    metadata, spec = get_map(manifest, "metadata"), get_map(manifest, "spec")
    name = get_str(metadata, "name") or get_required(metadata, "generateName").rstrip("-")
    if kind == "Pod":
        return [{"metadata": {**metadata, "name": name}, "spec": spec}]
    count = _job_size(spec) if kind == "Job" else get_int(spec, "replicas", 1)
    if not 0 <= count <= MAX_REPLICAS:
        raise InputError(f"it asks for {count} pods; the limit is 0 to {MAX_REPLICAS:,}")
    shared = {
        **get_map(spec, "template", "metadata"),
        "namespace": get_str(metadata, "namespace", "default"),
        "ownerReferences": [{"controller": True, "kind": kind.replace("Deployment", "ReplicaSet"), "name": name}],
    }
    # A StatefulSet's claims are made for each pod, as an ephemeral volume's are.
    own = [
        {"name": get_str(get_map(claim, "metadata"), "name"), "ephemeral": {"volumeClaimTemplate": claim}}
        for claim in get_maps(spec, "volumeClaimTemplates")
    ]
    pod_spec = get_map(spec, "template", "spec")
    pod_spec = {**pod_spec, "volumes": [*get_maps(pod_spec, "volumes"), *own]}
    return [{"metadata": shared | {"name": f"{name}-{index}"}, "spec": pod_spec} for index in range(count)]


def _job_size(spec: Json) -> int:
    parallelism = 0 if get_bool(spec, "suspend") else get_int(spec, "parallelism", 1)
    return min(parallelism, get_int(spec, "completions", parallelism))
