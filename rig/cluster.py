"""An administrator's view of the cluster: what a test arranges and checks, by a client that is not the product's."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import urllib3
import yaml

Json = dict[str, Any]

NODES = "/api/v1/nodes"
NAMESPACES = "/api/v1/namespaces"
DRA = "/apis/resource.k8s.io/v1"
PODS = f"{NAMESPACES}/default/pods"

_BUILT_IN_NAMESPACES = ("default", "kube-system", "kube-public", "kube-node-lease")
# Owners come before what they own, so that a controller does not put back what was just deleted.
_NAMESPACED = (
    ("/apis/apps/v1", ("deployments", "daemonsets", "replicasets")),
    ("/apis/batch/v1", ("jobs",)),
    ("/apis/policy/v1", ("poddisruptionbudgets",)),
    ("/api/v1", ("pods", "persistentvolumeclaims", "configmaps", "events")),
)
_CLUSTER_WIDE = (NODES, "/api/v1/persistentvolumes", "/apis/storage.k8s.io/v1/storageclasses")


class StatusError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Cluster:
    def __init__(self, server: str, authority: Path, token: str) -> None:
        self._server = server
        self._headers = {"Authorization": f"Bearer {token}"}
        self._pool = urllib3.PoolManager(ca_certs=str(authority), maxsize=4, timeout=30, retries=False)

    def get(self, path: str) -> Json:
        return self.send("GET", path)

    def items(self, path: str) -> list[Json]:
        return list(self.get(path)["items"])

    def create(self, path: str, body: Json) -> Json:
        return self.send("POST", path, body)

    def apply(self, manifest: Json) -> Json:
        """Create or update an object of any kind whose plural is regular."""
        version, metadata = manifest["apiVersion"], manifest["metadata"]
        api = f"/apis/{version}" if "/" in version else f"/api/{version}"
        scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
        kind = manifest["kind"].lower()
        path = f"{api}{scope}/{kind}{'es' if kind.endswith('s') else 's'}/{metadata['name']}"
        return self.send("PATCH", f"{path}?fieldManager=rig", manifest, "application/apply-patch+yaml")

    def apply_all(self, manifests: str) -> None:
        for manifest in yaml.safe_load_all(manifests):
            self.apply(manifest)

    def patch(self, path: str, body: Json) -> Json:
        return self.send("PATCH", path, body, "application/merge-patch+json")

    def delete(self, path: str) -> None:
        """Delete an object or a whole collection, with no grace period."""
        self.send("DELETE", f"{path}?gracePeriodSeconds=0&propagationPolicy=Background")

    def send(self, method: str, path: str, body: Json | None = None, content_type: str = "application/json") -> Json:
        headers = self._headers | {"Content-Type": content_type}
        reply = self._pool.request(method, self._server + path, json=body, headers=headers)
        if reply.status >= 400:
            raise StatusError(reply.status, f"{method} {path}: {reply.status} {reply.data.decode()}")
        return dict(reply.json())

    @contextmanager
    def watch(self, path: str) -> Iterator[Iterator[Json]]:
        """Yield each later state of the objects of a collection."""
        version = self.get(path)["metadata"]["resourceVersion"]
        url = f"{self._server}{path}?watch=true&resourceVersion={version}"
        reply = self._pool.request("GET", url, headers=self._headers, preload_content=False)
        assert isinstance(reply, urllib3.HTTPResponse)
        try:
            yield (json.loads(line)["object"] for line in reply)
        finally:
            reply.close()

    def is_ready(self) -> bool:
        try:
            self.get(f"{NAMESPACES}/default")
            return self._pool.request("GET", f"{self._server}/readyz", headers=self._headers).status == 200
        except (urllib3.exceptions.HTTPError, StatusError):
            return False

    def empty(self) -> None:
        """Delete what a test may have made."""
        for namespace in self.items(NAMESPACES):
            name = namespace["metadata"]["name"]
            if name == "default" or name not in _BUILT_IN_NAMESPACES:
                for api, plurals in _NAMESPACED:
                    for plural in plurals:
                        self.delete(f"{api}/namespaces/{name}/{plural}")
            if name not in _BUILT_IN_NAMESPACES:
                ending = self.send("DELETE", f"{NAMESPACES}/{name}")
                self.send("PUT", f"{NAMESPACES}/{name}/finalize", ending | {"spec": {"finalizers": []}})
        for path in _CLUSTER_WIDE:
            self.delete(path)


def gpu_pod(name: str, gpus: int = 1, **spec: Any) -> Json:
    resources = {"requests": {"cpu": "1", "memory": "2Gi"}, "limits": {"nvidia.com/gpu": str(gpus)}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"containers": [{"name": "main", "image": "work", "resources": resources}], **spec},
    }


def is_unschedulable(pod: Json) -> bool:
    return any(condition.get("reason") == "Unschedulable" for condition in pod["status"].get("conditions", ()))


def is_running(pod: Json) -> bool:
    return bool(pod["status"].get("phase") == "Running")
