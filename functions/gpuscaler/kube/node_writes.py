"""Change Nodes, and the pods on them. An object that no longer exists is not an error."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from gpuscaler.errors import RefusedError
from gpuscaler.kube import kinds
from gpuscaler.kube.client import CONFLICT, NOT_FOUND, KubeClient
from gpuscaler.model.pod import Pod
from gpuscaler.parsing.fields import Json, get_map, get_maps

_TRIES = 3


def patch_node(kube: KubeClient, name: str, patch: Json) -> None:
    with _unless(NOT_FOUND):
        kube.write("PATCH", kinds.NODE.path(name=name), patch)


def set_taints(
    kube: KubeClient,
    name: str,
    values: Mapping[str, str | None],
    annotations: Mapping[str, str | None],
    effect: str = "NoSchedule",
) -> None:
    """Set taints by key, or remove those whose value is None.

    A patch replaces the whole list of taints, so it is conditional on the resource version that was read.
    """
    for tries_left in reversed(range(_TRIES)):
        if (node := kube.get(kinds.NODE.path(name=name))) is None:
            return
        taints = [taint for taint in get_maps(get_map(node, "spec"), "taints") if taint.get("key") not in values]
        taints += [{"key": key, "value": value, "effect": effect} for key, value in values.items() if value]
        metadata = {"resourceVersion": node["metadata"]["resourceVersion"], "annotations": annotations}
        with _unless(CONFLICT if tries_left else ""):
            patch_node(kube, name, {"metadata": metadata, "spec": {"taints": taints}})
            return


def delete_node(kube: KubeClient, name: str) -> None:
    with _unless(NOT_FOUND):
        kube.write("DELETE", kinds.NODE.path(name=name))


def delete_pod(kube: KubeClient, pod: Pod) -> None:
    with _unless(NOT_FOUND, CONFLICT):
        kube.write("DELETE", kinds.POD.path(pod.namespace, pod.name), {"preconditions": {"uid": pod.uid}})


def evict(kube: KubeClient, pod: Pod) -> None:
    """Evict this pod, and not a successor of the same name. Raise if a PodDisruptionBudget refuses."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    }
    with _unless(NOT_FOUND, CONFLICT):
        kube.write("POST", f"{kinds.POD.path(pod.namespace, pod.name)}/eviction", eviction)


@contextmanager
def _unless(*codes: str) -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        if error.code not in codes:
            raise
