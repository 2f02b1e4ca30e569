"""Work out the pods that a manifest would create if it were applied."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpuscaler.errors import InputError
from gpuscaler.kube.workloads import MAX_REPLICAS, PodSet, WorkloadKind
from gpuscaler.parsing.fields import Json, get_bool, get_map, get_str


def is_applied(item: Json) -> bool:
    return bool(get_map(item, "metadata").get("uid"))


def namespace_of(item: Json) -> str:
    return get_str(get_map(item, "metadata"), "namespace", "default")


@dataclass(frozen=True)
class Workload:
    """An object of one of the workload kinds."""

    kind: WorkloadKind
    manifest: Json

    @property
    def namespace(self) -> str:
        return namespace_of(self.manifest)

    @property
    def name(self) -> str:
        metadata = get_map(self.manifest, "metadata")
        if name := get_str(metadata, "name") or get_str(metadata, "generateName").rstrip("-"):
            return name
        raise InputError("metadata.name is missing")

    @property
    def is_suspended(self) -> bool:
        spec = get_map(self.manifest, "spec")
        return get_bool(spec, "suspend") or get_bool(get_map(spec, "runPolicy"), "suspend")

    def pod_sets(self) -> list[PodSet]:
        """Return the pods that it has while it runs. Refuse more than the limit before they are all made."""
        found, count = [], 0
        for pod_set in self.kind.pod_sets(self.name, self.manifest):
            found.append(pod_set)
            if (count := count + max(pod_set.count, 1)) > MAX_REPLICAS:
                raise InputError(f"it asks for more than the limit of {MAX_REPLICAS:,} pods")
            get_map(pod_set.template, "spec")
            get_map(pod_set.template, "metadata")
        return found

    def pods(self, pod_set: PodSet) -> Iterator[Json]:
        """Yield the pods of a set as its controller would submit them."""
        metadata = {**get_map(pod_set.template, "metadata"), "namespace": self.namespace}
        if self.kind.name != "Pod":
            owner = {"controller": True, "kind": self.kind.child or self.kind.name, "name": self.name}
            metadata["ownerReferences"] = [owner]
        if self.kind.label:
            metadata["labels"] = {**get_map(metadata, "labels"), self.kind.label: self.name}
        for index in range(pod_set.count):
            name = pod_set.prefix if pod_set.first is None else f"{pod_set.prefix}-{pod_set.first + index}"
            yield {"metadata": metadata | {"name": name}, "spec": get_map(pod_set.template, "spec")}
