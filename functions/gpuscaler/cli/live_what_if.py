"""Read a live cluster as if manifests had been applied to it. Nothing is written."""

from collections.abc import Iterator
from dataclasses import replace

from gpuscaler.cli.live import snapshot_of, warn
from gpuscaler.errors import RefusedError
from gpuscaler.kube import kinds
from gpuscaler.kube.client import FORBIDDEN, NOT_FOUND, KubeClient
from gpuscaler.kube.cluster import ClusterBuilder
from gpuscaler.kube.kinds import Resource
from gpuscaler.kube.manifests import namespace_of
from gpuscaler.model.plan import Finding
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.offline.dump import ClusterDump
from gpuscaler.offline.what_if import WhatIf, what_if
from gpuscaler.parsing.fields import Json, get_map, get_str
from gpuscaler.reconcile.clients import Clients

_WITH_STATE = (kinds.CLAIM, kinds.VOLUME, kinds.RESOURCE_CLAIM, kinds.NAMESPACE, kinds.PDB, kinds.VOLCANO_QUEUE)
"""Of these kinds, an object that exists outweighs its manifest, which lacks what has been bound or counted since."""


def snapshot_with(clients: Clients, saved: ClusterDump, pools: bool) -> tuple[Snapshot, list[Finding]]:
    """Return the live snapshot with the manifests added, and the findings about them."""
    kube = _AsIfApplied(clients.kube, saved)
    snapshot = snapshot_of(replace(clients, kube=kube), everything=True, pools=pools)
    return kube.made.without_replaced_pods(snapshot), kube.made.findings


class _AsIfApplied(KubeClient):
    """A client for reading, whose replies hold the manifests too. So all that the new pods refer to is read."""

    def __init__(self, kube: KubeClient, saved: ClusterDump) -> None:
        self._kube, self._saved = kube, saved
        self._forbidden: set[Resource] = set()
        self.made = WhatIf()

    def pages(self, path: str, fields: str = "", cached: bool = False) -> Iterator[Json]:
        if path != kinds.POD.path():
            yield from self._kube.pages(path, fields, cached)
            return
        manifests, existing = self._saved.manifests(applied=True), ClusterBuilder()
        namespaces = {namespace_of(manifest.item) for manifest in manifests}
        for page in self._kube.pages(path, fields, cached):
            existing.add(kinds.POD, (item for item in page["items"] if namespace_of(item) in namespaces))
            yield page
        self.made = what_if(manifests, existing.parsed(kinds.POD), self)
        yield {"items": self.made.pods}

    def pages_of(self, resource: Resource, fields: str = "", namespace: str = "") -> Iterator[Json]:
        is_added_elsewhere = resource in (kinds.POD, kinds.CONFIG_MAP)
        new = {} if is_added_elsewhere else {_key(item): item for item in self._saved.listed(resource, namespace)}
        try:
            for page in self._kube.pages_of(resource, fields, namespace):
                if resource in _WITH_STATE:
                    for item in page["items"]:
                        new.pop(_key(item), None)
                yield {"items": [item for item in page["items"] if _key(item) not in new]} if new else page
        except RefusedError as error:
            # A chart brings the definition of its custom resources along with them.
            if error.code != NOT_FOUND or not new or resource in kinds.DRA:
                raise
        yield {"items": list(new.values())}

    def get(self, path: str) -> Json | None:
        new = (item for item in self._saved.listed(kinds.CONFIG_MAP) if kinds.CONFIG_MAP.path(*_key(item)) == path)
        return next(new, None) or self._kube.get(path)

    def listed(self, resource: Resource, namespace: str = "") -> list[Json]:
        try:
            return [item for page in self.pages_of(resource, namespace=namespace) for item in page["items"]]
        except RefusedError as error:
            if error.code not in (FORBIDDEN, NOT_FOUND):
                raise
            if error.code == FORBIDDEN and resource not in self._forbidden:
                self._forbidden.add(resource)
                warn(f"planning without the cluster's {resource.plural}: {error}")
            return self._saved.listed(resource, namespace)

    def why_absent(self, resource: Resource) -> str:
        if resource in self._forbidden:
            return f"cannot be looked up, as you may not list {resource.plural}; add it to the files"
        return "is neither in the cluster nor in the files; correct the name, or add it"


def _key(item: Json) -> tuple[str, str]:
    return namespace_of(item), get_str(get_map(item, "metadata"), "name")
