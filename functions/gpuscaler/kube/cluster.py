"""Objects of any kind, live or saved, to one view of the cluster."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from gpuscaler.errors import InputError
from gpuscaler.kube.addons import (
    CLUSTER_AUTOSCALER_STATUS,
    config_map_key,
    parse_cluster_autoscaler_status,
    parse_config_map,
    parse_daemon_set,
)
from gpuscaler.kube.nodes import instance_of, parse_node
from gpuscaler.kube.pod_groups import parse_pod_group, parse_queue
from gpuscaler.kube.pods import is_bound_daemon, parse_pdb, parse_pod
from gpuscaler.kube.storage import parse_claim, parse_storage_class, parse_volume
from gpuscaler.model.addons import ClusterAutoscalerStatus, ConfigMap
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.snapshot import Cluster, Namespace, Unreadable
from gpuscaler.parsing.fields import Json, get_map, get_str, get_str_map
from gpuscaler.parsing.text import one_line


def _parse_config_map(item: Json) -> ConfigMap | ClusterAutoscalerStatus:
    return (
        parse_cluster_autoscaler_status(item)
        if config_map_key(item).endswith(f"/{CLUSTER_AUTOSCALER_STATUS}")
        else parse_config_map(item)
    )


def _parse_namespace(item: Json) -> Namespace:
    return Namespace(
        get_str(get_map(item, "metadata"), "name"), FrozenDict(get_str_map(get_map(item, "metadata"), "labels"))
    )


PARSERS: dict[str, Callable[[Json], Any]] = {
    "Pod": parse_pod,
    "Node": parse_node,
    "DaemonSet": parse_daemon_set,
    "ConfigMap": _parse_config_map,
    "PersistentVolumeClaim": parse_claim,
    "PersistentVolume": parse_volume,
    "StorageClass": parse_storage_class,
    "PodDisruptionBudget": parse_pdb,
    "Namespace": _parse_namespace,
    "PodGroup": parse_pod_group,
    "Queue": parse_queue,
}


class ClusterBuilder:
    def __init__(self) -> None:
        self.parsed: dict[str, list[Any]] = defaultdict(list)
        self._unreadable: list[Unreadable] = []

    def add(self, kind: str, items: Iterable[Json]) -> None:
        parse, parsed = PARSERS[kind], self.parsed[kind]
        for item in items:
            try:
                parsed.append(parse(item))
            except InputError as error:
                self._unreadable.append(_unreadable(kind, item, error))

    def _by_name(self, kind: str) -> tuple[Any, ...]:
        return tuple(sorted(self.parsed[kind], key=lambda each: each.name))

    def mounted_config_maps(self) -> list[str]:
        return sorted({daemon.source.config_map for daemon in self.parsed["DaemonSet"]} - {""})

    def build(self) -> Cluster:
        """In an order that does not depend on the order of the input."""
        mounted = self.mounted_config_maps()
        config_maps = [
            each
            for each in self.parsed["ConfigMap"]
            if isinstance(each, ConfigMap)
            and (each.key in mounted or "mig-configs:" in each.data.get("config.yaml", ""))
        ]
        return Cluster(
            pods=tuple(sorted(self.parsed["Pod"], key=lambda pod: (pod.namespace, pod.name))),
            nodes=self._by_name("Node"),
            daemon_sets=tuple(sorted(self.parsed["DaemonSet"], key=lambda daemon: daemon.key)),
            config_maps=tuple(sorted(config_maps, key=lambda each: each.key)),
            cluster_autoscalers=tuple(
                sorted(
                    (each for each in self.parsed["ConfigMap"] if isinstance(each, ClusterAutoscalerStatus)), key=repr
                )
            ),
            claims=tuple(sorted(self.parsed["PersistentVolumeClaim"], key=lambda claim: claim.key)),
            volumes=self._by_name("PersistentVolume"),
            storage_classes=self._by_name("StorageClass"),
            pdbs=tuple(sorted(self.parsed["PodDisruptionBudget"], key=lambda each: (each.namespace, each.name))),
            namespaces=self._by_name("Namespace"),
            pod_groups=tuple(sorted(self.parsed["PodGroup"], key=repr)),
            queues=self._by_name("Queue"),
            unreadable=tuple(sorted(self._unreadable, key=lambda each: (each.kind, each.name))),
        )


def _unreadable(kind: str, item: Json, error: InputError) -> Unreadable:
    name, host, bound = "?", "", False
    with suppress(InputError):
        metadata = get_map(item, "metadata")
        name = "/".join(filter(None, (get_str(metadata, "namespace"), get_str(metadata, "name", "?"))))
        host = instance_of(item) if kind == "Node" else get_str(get_map(item, "spec"), "nodeName")
        bound = kind == "Pod" and is_bound_daemon(item)
    return Unreadable(kind, one_line(name), one_line(str(error)), "" if bound else host, bound)
