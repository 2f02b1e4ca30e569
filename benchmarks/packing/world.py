"""A burst, a group for each of a dozen instance types, and the real `decide`. Launches come true without AWS."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from benchmarks.packing.bursts import Request
from gpuscaler.binpack.problem import Bin, Item
from gpuscaler.decide.pipeline import decide
from gpuscaler.model import well_known
from gpuscaler.model.group import Instance
from gpuscaler.model.node import Node
from gpuscaler.model.plan import Plan, Verdict
from gpuscaler.model.settings import Settings
from gpuscaler.model.snapshot import Cluster
from gpuscaler.offline.dump import ClusterDump
from gpuscaler.parsing.fields import rfc3339
from rig.cluster import Json
from rig.kubelet import GPU, ready_node

TYPES = {
    **{f"g4dn.{size}": 1 for size in ("xlarge", "2xlarge", "4xlarge", "8xlarge")},
    **{f"g6.{size}": 1 for size in ("xlarge", "2xlarge", "4xlarge", "8xlarge")},
    "g4dn.12xlarge": 4,
    "g4dn.metal": 8,
    "g6.12xlarge": 4,
    "g6.48xlarge": 8,
}
"""With their GPUs. Each group is named after its type."""
DIMENSIONS = (GPU, "cpu", "memory", "pods")

_NOW = datetime(2026, 12, 1, tzinfo=UTC)
_ZONE = "us-east-1a"
_MAXIMUM = 2000


class World:
    def __init__(self, requests: Sequence[Request], slices: int) -> None:
        """Pods that no type can hold are dropped."""
        self._settings = Settings()
        manifests = [_pod(index, request, slices) for index, request in enumerate(requests)]
        self._snapshot = _saved(*manifests, *(each for name in TYPES for each in _group(name, slices))).snapshot(
            self._settings, _NOW
        )
        self._groups = {group.name: group for group in self._snapshot.account.groups}
        self._pods = {pod.name: pod for pod in self._snapshot.cluster.pods}
        self._nodes: list[Node] = []
        self.coming: list[str] = []
        """The group of each node that was asked for and has not joined."""
        self.first = self.reconcile()
        self._shapes = {group.name: group.node_template for group in self.first.groups if group.node_template}
        self.prices = {group.name: group.hourly_price or 0.0 for group in self.first.groups}
        self._pods = {n: pod for n, pod in self._pods.items() if self.first.verdict(n) is Verdict.LAUNCH}
        self.manifests = [each for each in manifests if each["metadata"]["name"] in self._pods]
        self.sizes = {
            n: tuple(pod.requirements.requests[d] for d in DIMENSIONS) for n, pod in sorted(self._pods.items())
        }
        self.rooms = {name: tuple(self._shapes[name].room[d] for d in DIMENSIONS) for name in TYPES}

    def problem(self) -> tuple[list[Item], list[Bin]]:
        """The burst as the solver and the peers' models see it: the same requests, room and prices."""
        sizes, everywhere = list(self.sizes.values()), frozenset(range(len(TYPES)))
        items = [Item(size, sizes.count(size), everywhere) for size in dict.fromkeys(sizes)]
        return items, [Bin(self.rooms[name], self.prices[name], _MAXIMUM) for name in TYPES]

    def reconcile(self) -> Plan:
        snapshot = replace(
            self._snapshot,
            cluster=Cluster(tuple(self._pods.values()), tuple(self._nodes)),
            account=replace(self._snapshot.account, groups=tuple(self._groups.values())),
        )
        plan = decide(snapshot, self._settings)
        self._snapshot = replace(snapshot, state=snapshot.state.but(**plan.memory))
        for name, count in plan.launches.items():
            self._groups[name] = replace(self._groups[name], desired=self._groups[name].desired + count)
            self.coming += [name] * count
        return plan

    def join(self, index: int) -> tuple[str, Json]:
        """One of the nodes on their way arrives, just as it was predicted. Returns its group and its Node."""
        name, instance = self.coming.pop(index), f"i-{len(self._nodes):017x}"
        group, shape = self._groups[name], self._shapes[name]
        offered = {key: f"{n}m" if key == "cpu" else str(n) for key, n in shape.allocatable.items()}
        node = ready_node(instance, offered, dict(shape.labels) | {well_known.HOSTNAME: instance})
        node["spec"] = {"providerID": f"aws:///{_ZONE}/{instance}"}
        self._nodes += _saved(node).snapshot(self._settings, _NOW).cluster.nodes
        self._groups[name] = replace(
            group, instances=(*group.instances, Instance(instance, name, _ZONE, launched=_NOW))
        )
        return name, node

    def bind(self, pod: str, node: str) -> None:
        self._pods[pod] = replace(self._pods[pod], node=node, phase="Running", unschedulable=False)


def _saved(*documents: Json) -> ClusterDump:
    saved = ClusterDump()
    saved.add(list(documents))
    return saved


def _pod(index: int, request: Request, slices: int) -> Json:
    devices = {GPU: str(request.devices(slices))}
    requests = {"cpu": f"{request.cpu_milli}m", "memory": f"{request.memory_mib}Mi", **devices}
    created = rfc3339(_NOW - timedelta(seconds=30))
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": f"pod-{index:05}",
            "namespace": "default",
            "uid": str(index),
            "creationTimestamp": created,
        },
        "spec": {
            "containers": [{"name": "main", "image": "work", "resources": {"requests": requests, "limits": devices}}]
        },
        "status": {
            "phase": "Pending",
            "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}],
        },
    }


def _group(name: str, slices: int) -> list[Json]:
    tags = {
        "gpuscaler:cluster": "bench",
        well_known.MODE_TAG: "scale",
        well_known.RESOURCE_TAG + GPU: str(TYPES[name] * slices),
    }
    template = {"LaunchTemplateId": f"lt-{name}", "LaunchTemplateName": name}
    group = {
        "AutoScalingGroupName": name,
        "LaunchTemplate": template | {"Version": "1"},
        "MinSize": 0,
        "MaxSize": _MAXIMUM,
        "DesiredCapacity": 0,
        "AvailabilityZones": [_ZONE],
        "Tags": [{"Key": key, "Value": value} for key, value in tags.items()],
    }
    version = {**template, "VersionNumber": 1, "LaunchTemplateData": {"InstanceType": name, "ImageId": "ami-0"}}
    return [{"AutoScalingGroups": [group]}, {"LaunchTemplateVersions": [version]}]
