"""A fake kubelet, device plugin or DRA driver, and cloud controller for every instance of the account's groups."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import Self

from rig.account import REGION, Account
from rig.cluster import DRA, NAMESPACES, NODES, Cluster, Json, StatusError

GPU = "nvidia.com/gpu"

_TEMPLATE_TAG = "k8s.io/cluster-autoscaler/node-template/"
_HEARTBEAT_SECONDS = 10


@dataclass(frozen=True)
class Boot:
    """How one instance comes up. Delays are in seconds, and None is never."""

    joins_after: float | None = 0
    advertises_after: float | None = 0
    """Counted from joining."""
    devices: Mapping[str, int] | None = None
    """In place of the instance type's whole GPUs."""
    resource_slice: Callable[[str, int], Json] | None = None
    """Makes, from a node's name and its number of GPUs, what a DRA driver publishes in place of a device plugin."""


@dataclass
class _Machine:
    name: str
    node: Json
    devices: Mapping[str, int]
    boot: Boot
    launched: float = field(default_factory=time.monotonic)
    joined: float | None = None
    advertised: bool = False
    heartbeat: float = field(default_factory=time.monotonic)


def ready_node(name: str, allocatable: Mapping[str, str], labels: Mapping[str, str] | None = None) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        "spec": {},
        "status": {"capacity": dict(allocatable), "allocatable": dict(allocatable), "conditions": [_ready()]},
    }


class Kubelet:
    """A thread, for the length of a `with` block. An error in it is raised when the block ends."""

    def __init__(
        self,
        cluster: Cluster,
        account: Account,
        boot: Callable[[str], Boot] = lambda group: Boot(),
        *,
        removes_nodes: bool = True,
        pods_start_after: float = 0,
    ) -> None:
        """Prepare the thread. `boot` is called once for each new instance, with the name of its group."""
        self._cluster, self._account, self._boot, self._removes_nodes = cluster, account, boot, removes_nodes
        self._machines: dict[str, _Machine] = {}
        self._pods_start_after = pods_start_after
        self._bound: dict[str, float] = {}
        self._hardware = cache(lambda name: account.ec2.describe_instance_types(InstanceTypes=[name])["InstanceTypes"])
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="kubelet")
        self._error: Exception | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        if self._error:
            raise self._error

    def advertise(self, node: str) -> None:
        """Start the node's device plugin or DRA driver now, whatever its `Boot` says."""
        machine = next(machine for machine in list(self._machines.values()) if machine.name == node)
        if machine.boot.resource_slice:
            uid = self._cluster.get(f"{NODES}/{node}")["metadata"]["uid"]
            published = machine.boot.resource_slice(node, machine.devices[GPU])
            published["metadata"]["ownerReferences"] = [{"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid}]
            self._cluster.create(f"{DRA}/resourceslices", published)
        else:
            devices = {resource: str(count) for resource, count in machine.devices.items()}
            self._cluster.patch(f"{NODES}/{node}/status", {"status": {"capacity": devices, "allocatable": devices}})
        machine.advertised = True

    def _run(self) -> None:
        while not self._stopping.wait(0.2):
            try:
                self._follow_instances()
                for machine in self._machines.values():
                    self._bring_up(machine)
                self._run_pods()
            except Exception as error:
                someone_was_quicker = isinstance(error, StatusError) and error.status in (404, 409)
                if not someone_was_quicker:
                    self._error = error
                    return

    def _follow_instances(self) -> None:
        in_service = set()
        for group in self._account.autoscaling.describe_auto_scaling_groups()["AutoScalingGroups"]:
            tags = {tag["Key"]: tag["Value"] for tag in group["Tags"]}
            for instance in (
                item["InstanceId"] for item in group["Instances"] if item["LifecycleState"] == "InService"
            ):
                in_service.add(instance)
                if instance not in self._machines:
                    self._machines[instance] = self._machine(instance, group["AutoScalingGroupName"], tags)
        for instance in self._machines.keys() - in_service:
            gone = self._machines.pop(instance)
            if self._removes_nodes and gone.joined:
                self._cluster.delete(f"{NODES}/{gone.name}")

    def _machine(self, instance_id: str, group: str, tags: Mapping[str, str]) -> _Machine:
        instance = self._account.ec2.describe_instances(InstanceIds=[instance_id])["Reservations"][0]["Instances"][0]
        name, zone = instance["PrivateDnsName"], instance["Placement"]["AvailabilityZone"]
        (hardware,) = self._hardware(instance["InstanceType"])
        allocatable = {
            "cpu": f"{hardware['VCpuInfo']['DefaultVCpus'] * 1000 - 80}m",
            "memory": f"{hardware['MemoryInfo']['SizeInMiB'] * 9 // 10}Mi",
            "ephemeral-storage": "17Gi",
            "pods": "29",
        }
        labels = {
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "arm64"
            if "arm64" in hardware["ProcessorInfo"]["SupportedArchitectures"]
            else "amd64",
            "node.kubernetes.io/instance-type": instance["InstanceType"],
            "topology.kubernetes.io/region": REGION,
            "topology.kubernetes.io/zone": zone,
        }
        node = ready_node(name, allocatable, labels | _under(f"{_TEMPLATE_TAG}label/", tags))
        node["spec"] = {
            "providerID": f"aws:///{zone}/{instance_id}",
            "taints": [
                {"key": key, "value": text.rpartition(":")[0], "effect": text.rpartition(":")[2]}
                for key, text in _under(f"{_TEMPLATE_TAG}taint/", tags).items()
            ],
        }
        boot = self._boot(group)
        gpus = sum(gpu["Count"] for gpu in hardware.get("GpuInfo", {}).get("Gpus", ()))
        return _Machine(name, node, {GPU: gpus} if boot.devices is None else boot.devices, boot)

    def _bring_up(self, machine: _Machine) -> None:
        if not machine.joined and _has_passed(machine.boot.joins_after, machine.launched):
            machine.node["status"]["conditions"] = [_ready()]
            self._cluster.create(NODES, machine.node)
            machine.joined = time.monotonic()
        if not machine.joined:
            return
        if not machine.advertised and _has_passed(machine.boot.advertises_after, machine.joined):
            self.advertise(machine.name)
        if _has_passed(_HEARTBEAT_SECONDS, machine.heartbeat):
            machine.heartbeat = time.monotonic()
            beat = machine.node["status"]["conditions"][0] | {"lastHeartbeatTime": _now()}
            self._cluster.patch(f"{NODES}/{machine.name}/status", {"status": {"conditions": [beat]}})

    def _run_pods(self) -> None:
        ours = {machine.name for machine in self._machines.values()}
        for pod in self._cluster.items("/api/v1/pods?fieldSelector=spec.nodeName!="):
            if pod["spec"]["nodeName"] not in ours:
                continue
            metadata, status = pod["metadata"], pod["status"]
            path = f"{NAMESPACES}/{metadata['namespace']}/pods/{metadata['name']}"
            if "deletionTimestamp" in metadata:
                self._cluster.delete(path)
            elif status["phase"] == "Pending" and _has_passed(
                self._pods_start_after, self._bound.setdefault(metadata["uid"], time.monotonic())
            ):
                conditions = [*status.get("conditions", ()), _ready()]
                running = {"phase": "Running", "startTime": _now(), "conditions": conditions}
                self._cluster.patch(f"{path}/status", {"status": running})


def _has_passed(delay: float | None, since: float) -> bool:
    return delay is not None and time.monotonic() - since >= delay


def _under(prefix: str, tags: Mapping[str, str]) -> dict[str, str]:
    return {key.removeprefix(prefix): value for key, value in tags.items() if key.startswith(prefix)}


def _ready() -> Json:
    return {"type": "Ready", "status": "True", "lastTransitionTime": _now()}


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
