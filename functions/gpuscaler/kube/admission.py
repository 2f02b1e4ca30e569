"""Change a manifest's pod as the admission plugins of EKS's API server would."""

from collections.abc import Iterable, Iterator

from gpuscaler.kube.kinds import Resource
from gpuscaler.model.resources import is_extended
from gpuscaler.parsing.fields import Json, get_bool, get_int, get_map, get_maps, get_str, get_str_map

PRIORITY_CLASS = Resource("PriorityClass", "scheduling.k8s.io", ("v1",), "priorityclasses", namespaced=False)
RUNTIME_CLASS = Resource("RuntimeClass", "node.k8s.io", ("v1",), "runtimeclasses", namespaced=False)

_BUILT_IN_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


class Admission:
    """The plugins Priority, RuntimeClass and ExtendedResourceToleration, with the classes that they consult."""

    def __init__(self, priority_classes: Iterable[Json], runtime_classes: Iterable[Json]) -> None:
        self._priority_classes = {_name(item): item for item in priority_classes}
        self._runtime_classes = {_name(item): item for item in runtime_classes}

    def admitted(self, spec: Json) -> Json:
        """Return a pod's spec as the API server would store it."""
        runtime = self._runtime_classes.get(get_str(spec, "runtimeClassName"), {})
        scheduling = get_map(runtime, "scheduling")
        tolerations = [*get_maps(spec, "tolerations"), *get_maps(scheduling, "tolerations")]
        for resource in _extended_resources(spec):
            if (toleration := {"key": resource, "operator": "Exists", "effect": "NoSchedule"}) not in tolerations:
                tolerations.append(toleration)
        return {
            **spec,
            "priority": self._priority(spec),
            "tolerations": tolerations,
            "nodeSelector": {**get_map(scheduling, "nodeSelector"), **get_map(spec, "nodeSelector")},
            "overhead": dict(get_map(runtime, "overhead", "podFixed") or get_map(spec, "overhead")),
        }

    def missing_classes(self, spec: Json) -> Iterator[tuple[Resource, str]]:
        """Yield the classes that a pod names and that are not known."""
        priority, runtime = get_str(spec, "priorityClassName"), get_str(spec, "runtimeClassName")
        if priority and priority not in self._priority_classes and priority not in _BUILT_IN_PRIORITIES:
            yield PRIORITY_CLASS, priority
        if runtime and runtime not in self._runtime_classes:
            yield RUNTIME_CLASS, runtime

    def conflicting_labels(self, spec: Json) -> list[str]:
        """Return the labels for which the node selectors of a pod and of its RuntimeClass differ."""
        runtime = self._runtime_classes.get(get_str(spec, "runtimeClassName"), {})
        own, added = get_str_map(spec, "nodeSelector"), get_str_map(get_map(runtime, "scheduling"), "nodeSelector")
        return sorted(label for label, value in added.items() if own.get(label, value) != value)

    def _priority(self, spec: Json) -> int:
        if name := get_str(spec, "priorityClassName"):
            known = self._priority_classes.get(name)
            return get_int(known, "value") if known else _BUILT_IN_PRIORITIES.get(name, get_int(spec, "priority"))
        defaults = (item for item in self._priority_classes.values() if get_bool(item, "globalDefault"))
        return get_int(spec, "priority", min((get_int(item, "value") for item in defaults), default=0))


def _name(item: Json) -> str:
    return get_str(get_map(item, "metadata"), "name", "?")


def _extended_resources(spec: Json) -> list[str]:
    containers = (*get_maps(spec, "initContainers"), *get_maps(spec, "containers"))
    asked = (get_map(container, "resources", key) for container in containers for key in ("limits", "requests"))
    return sorted({resource for resources in asked for resource in resources if is_extended(resource)})
