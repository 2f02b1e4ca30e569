"""The adapter that lets a real kube-scheduler choose the pods of each node that joins the simulated world."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import sub
from pathlib import Path
from tempfile import TemporaryDirectory

from gpuscaler.model.resources import CPU, NVIDIA_GPU
from gpuscaler.simulate.offers import DIMENSIONS, fits
from gpuscaler.simulate.world import TraceInstance, TracePod
from rig.cluster import NODES, PODS, Cluster, Json, is_unschedulable
from rig.control_plane import control_plane, find_binaries
from rig.kubelet import ready_node
from rig.processes import Process

_SCHEDULER = "unthrottled"
_TIMEOUT_SECONDS = 120


class KubeScheduler:
    """Mirrors the pods and nodes of a burst into a real control plane."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def submit(self, pods: Sequence[TracePod]) -> None:
        """Empty the cluster, create the pods, and wait until the scheduler has found them all unschedulable."""
        self._cluster.delete(PODS)
        self._cluster.delete(NODES)
        for pod in pods:
            self._cluster.create(PODS, _manifest(pod))
        for _ in _polls("the scheduler has tried every pod"):
            if all(map(is_unschedulable, self._cluster.items(PODS))):
                return

    def register(self, instance: TraceInstance) -> None:
        """Create the instance's Node, Ready and with no GPUs yet."""
        template = instance.offer.node_template
        allocatable = {name: _quantity(name, n) for name, n in template.allocatable.items() if name != NVIDIA_GPU}
        self._cluster.create(NODES, ready_node(instance.id, allocatable, template.labels))

    def fill(self, instance: TraceInstance, pending: Sequence[TracePod]) -> list[TracePod]:
        """Advertise the Node's GPUs, and return the pods that are bound to it once no other fits."""
        gpus, by_name = {NVIDIA_GPU: str(instance.offer.room[0])}, {_name(pod): pod for pod in pending}
        self._cluster.patch(f"{NODES}/{instance.id}/status", {"status": {"capacity": gpus, "allocatable": gpus}})
        for _ in _polls(f"{instance.id} is full"):
            found = self._cluster.items(f"{PODS}?resourceVersion=0&fieldSelector=spec.nodeName={instance.id}")
            bound, left = [by_name[manifest["metadata"]["name"]] for manifest in found], instance.offer.room
            for pod in bound:
                left = tuple(map(sub, left, pod.size))
            if not any(fits(pod.size, left) for pod in pending if pod not in bound):
                break
        return bound


@contextmanager
def kube_scheduler() -> Iterator[KubeScheduler]:
    """Run a kube-scheduler with its default profile, but without its limit of 50 API calls a second."""
    with TemporaryDirectory() as name, control_plane(find_binaries(), folder := Path(name)) as plane:
        (folder / "access").write_text(plane.kubeconfig())
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(folder / "access"), "qps": 2000, "burst": 2000},
            "leaderElection": {"leaderElect": False},
            "profiles": [{"schedulerName": _SCHEDULER}],
        }
        (folder / "scheduler.json").write_text(json.dumps(config))
        flags = f"--config={folder / 'scheduler.json'}", "--secure-port=0"
        with Process([find_binaries() / "kube-scheduler", *flags], folder / f"{_SCHEDULER}.log", {}):
            yield KubeScheduler(plane.connect())


def _polls(goal: str) -> Iterator[None]:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.03)
        yield
    raise SystemExit(f"gave up waiting until {goal}")


def _name(pod: TracePod) -> str:
    return f"pod-{pod.number:05}"


def _quantity(resource: str, amount: int) -> str:
    return f"{amount}m" if resource == CPU else str(amount)


def _manifest(pod: TracePod) -> Json:
    amounts = zip(DIMENSIONS, pod.size, strict=True)
    requests = {resource: _quantity(resource, amount) for resource, amount in amounts if resource != "pods"}
    resources = {"requests": requests, "limits": {NVIDIA_GPU: requests[NVIDIA_GPU]}}
    containers = [{"name": "main", "image": "work", "resources": resources}]
    return {"metadata": {"name": _name(pod)}, "spec": {"schedulerName": _SCHEDULER, "containers": containers}}
