"""The pods that a manifest would create if it were applied."""

from gpuscaler.errors import InputError
from gpuscaler.wire.fields import Json, flag, integer, part, parts, required, text

WORKLOADS = ("Deployment", "ReplicaSet", "StatefulSet", "Job")
MAX_REPLICAS = 50_000


def is_applied(item: Json) -> bool:
    return bool(part(item, "metadata").get("uid"))


def pods_of(kind: str, manifest: Json) -> list[Json]:
    metadata, spec = part(manifest, "metadata"), part(manifest, "spec")
    name = text(metadata, "name") or required(metadata, "generateName").rstrip("-")
    if kind == "Pod":
        return [{"metadata": {**metadata, "name": name}, "spec": spec}]
    count = _job_size(spec) if kind == "Job" else integer(spec, "replicas", 1)
    if not 0 <= count <= MAX_REPLICAS:
        raise InputError(f"it asks for {count} pods; the limit is 0 to {MAX_REPLICAS:,}")
    shared = {
        **part(spec, "template", "metadata"),
        "namespace": text(metadata, "namespace", "default"),
        "ownerReferences": [{"controller": True, "kind": kind.replace("Deployment", "ReplicaSet"), "name": name}],
    }
    # A StatefulSet's claims are made for each pod, as an ephemeral volume's are.
    own = [
        {"name": text(part(claim, "metadata"), "name"), "ephemeral": {"volumeClaimTemplate": claim}}
        for claim in parts(spec, "volumeClaimTemplates")
    ]
    pod_spec = part(spec, "template", "spec")
    pod_spec = {**pod_spec, "volumes": [*parts(pod_spec, "volumes"), *own]}
    return [{"metadata": shared | {"name": f"{name}-{index}"}, "spec": pod_spec} for index in range(count)]


def _job_size(spec: Json) -> int:
    parallelism = 0 if flag(spec, "suspend") else integer(spec, "parallelism", 1)
    return min(parallelism, integer(spec, "completions", parallelism))
