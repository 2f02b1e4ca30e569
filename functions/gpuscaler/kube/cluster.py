"""Build one view of the cluster from objects of any kind, whether live or saved."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import Any

from gpuscaler.errors import InputError
from gpuscaler.kube import kinds
from gpuscaler.kube.addons import match_config_maps
from gpuscaler.kube.capacity_requests import requests_in
from gpuscaler.kube.dra import DeviceId, held_by
from gpuscaler.kube.gpu_operator import missing_operands
from gpuscaler.kube.kinds import Kind, Parsed
from gpuscaler.kube.node_devices import PublishedDevices, device_classes
from gpuscaler.kube.nodes import instance_of
from gpuscaler.kube.parse_cache import ParseCache
from gpuscaler.kube.pod_claims import held_devices, with_fresh_claims
from gpuscaler.kube.pods import is_bound_daemon
from gpuscaler.model.addons import ClusterAutoscalerStatus, ConfigMap, DaemonSet
from gpuscaler.model.capacity_request import CapacityRequest
from gpuscaler.model.pod_groups import PodGroup
from gpuscaler.model.role import Role
from gpuscaler.model.snapshot import Cluster, Unreadable
from gpuscaler.parsing.fields import Json, get_map, get_str
from gpuscaler.parsing.text import one_line


class ClusterBuilder:
    """Collects parsed objects by kind. An object that cannot be parsed is kept as `Unreadable`."""

    def __init__(self, cache: ParseCache | None = None) -> None:
        self._cache = cache
        self._parsed: dict[Kind[Any], list[Any]] = defaultdict(list)
        self._unreadable: list[Unreadable] = []
        self._requests: list[CapacityRequest | Unreadable] = []
        self._held_by_unreadable: dict[str, tuple[DeviceId, ...] | None] = {}
        """By unreadable ResourceClaim, its devices, or None if those cannot be read either."""
        self._dra_unread = ""

    def parsed(self, kind: Kind[Parsed]) -> list[Parsed]:
        """Return the builder's own list of the objects of one kind."""
        return self._parsed[kind]

    def add(self, kind: Kind[Parsed], items: Iterable[Json]) -> None:
        parsed = self.parsed(kind)
        for item in items:
            try:
                parsed.append(self._cache.parsed(kind.parse, item) if self._cache else kind.parse(item))
                if kind is kinds.NAMESPACE:
                    self._requests += requests_in(item)
            except InputError as error:
                self._unreadable.append(_unreadable(kind.name, item, error))
                if kind is kinds.RESOURCE_CLAIM:
                    self._held_by_unreadable[self._unreadable[-1].name] = _held_if_readable(item)

    def forget(self, kind: Kind[Any]) -> None:
        """Drop the objects of a kind whose list did not arrive whole."""
        self.parsed(kind).clear()
        self._unreadable = [item for item in self._unreadable if item.kind != kind.name]

    def has_dra_driver(self) -> bool:
        return any(daemon.role is Role.DRA_DRIVER or daemon.dra_drivers for daemon in self._add_ons()[0])

    def go_without_dra(self, why: str) -> None:
        """Drop all of DRA's objects, since slices without their claims would show taken devices as free."""
        self._dra_unread = why
        for kind in kinds.DRA:
            self.forget(kind)

    def mounted_config_maps(self) -> list[str]:
        """Return the keys of the ConfigMaps that configure a device plugin or a MIG manager."""
        return sorted({daemon.source.config_map for daemon in self._add_ons()[0]} - {""})

    def _add_ons(self) -> tuple[list[DaemonSet], list[ConfigMap]]:
        existing = self._sorted(kinds.DAEMON_SET, "key")
        return match_config_maps(
            (*existing, *missing_operands(self.parsed(kinds.CLUSTER_POLICY), existing)),
            [config_map for config_map in self.parsed(kinds.CONFIG_MAP) if isinstance(config_map, ConfigMap)],
        )

    def pod_groups(self) -> tuple[PodGroup, ...]:
        return tuple(sorted((pod_group for kind in kinds.POD_GROUPS for pod_group in self.parsed(kind)), key=repr))

    def build(self) -> Cluster:
        """Return the cluster, in an order that does not depend on the order of the input."""
        daemon_sets, config_maps = self._add_ons()
        statuses = [status for status in self.parsed(kinds.CONFIG_MAP) if isinstance(status, ClusterAutoscalerStatus)]
        unreadable = [*self._unreadable, *(item for item in self._requests if isinstance(item, Unreadable))]
        classes, published = (
            device_classes(self.parsed(kinds.DEVICE_CLASS)),
            PublishedDevices(self.parsed(kinds.RESOURCE_SLICE)),
        )
        claims = self.parsed(kinds.RESOURCE_CLAIM)
        pods = with_fresh_claims(self._sorted(kinds.POD, "namespace", "name"), claims)
        held = set(chain(held_devices(pods, claims), *filter(None, self._held_by_unreadable.values())))
        return Cluster(
            pods=pods,
            nodes=tuple(published.added_to(self._sorted(kinds.NODE, "name"), classes, held, self._nodes_in_doubt())),
            daemon_sets=tuple(daemon_sets),
            config_maps=tuple(config_maps),
            cluster_autoscalers=tuple(sorted(statuses, key=repr)),
            claims=self._sorted(kinds.CLAIM, "key"),
            volumes=self._sorted(kinds.VOLUME, "name"),
            storage_classes=self._sorted(kinds.STORAGE_CLASS, "name"),
            pdbs=self._sorted(kinds.PDB, "namespace", "name"),
            namespaces=self._sorted(kinds.NAMESPACE, "name"),
            pod_groups=self.pod_groups(),
            queues=self._sorted(kinds.VOLCANO_QUEUE, "name"),
            capacity_requests=tuple(item for item in self._requests if isinstance(item, CapacityRequest)),
            device_classes=classes,
            resource_claims=tuple(sorted((each.claim for each in claims), key=attrgetter("key"))),
            claim_templates=self._sorted(kinds.CLAIM_TEMPLATE, "key"),
            remote_devices=published.remote(),
            dra_unread=self._dra_unread,
            unreadable=tuple(sorted(unreadable, key=attrgetter("kind", "name"))),
        )

    def _nodes_in_doubt(self) -> set[str]:
        """Return the nodes that have an unreadable ResourceSlice, or a pod whose claim holds unknown devices."""
        nodes = {item.host for item in self._unreadable if item.kind == kinds.RESOURCE_SLICE.name}
        if unknown := {key for key, held in self._held_by_unreadable.items() if held is None}:
            for pod in self.parsed(kinds.POD):
                names = (*pod.resource_claims, *(source.claim for source in pod.claim_sources))
                if any(f"{pod.namespace}/{name}" in unknown for name in names):
                    nodes.add(pod.node)
        return nodes

    def _sorted(self, kind: Kind[Parsed], *fields: str) -> tuple[Parsed, ...]:
        return tuple(sorted(self.parsed(kind), key=attrgetter(*fields)))


def _held_if_readable(claim: Json) -> tuple[DeviceId, ...] | None:
    try:
        return held_by(claim)
    except InputError:
        return None


def _unreadable(kind: str, item: Json, error: InputError) -> Unreadable:
    name, host, bound = "?", "", False
    with suppress(InputError):
        metadata = get_map(item, "metadata")
        name = "/".join(filter(None, (get_str(metadata, "namespace"), get_str(metadata, "name", "?"))))
        host = instance_of(item) if kind == "Node" else get_str(get_map(item, "spec"), "nodeName")
        finished = get_str(get_map(item, "status"), "phase") in ("Succeeded", "Failed")
        bound = kind == "Pod" and (finished or is_bound_daemon(item))
    return Unreadable(kind, one_line(name), one_line(str(error)), "" if bound else host, bound)
