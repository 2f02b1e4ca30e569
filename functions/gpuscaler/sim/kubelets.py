"""A model of the machines: each instance joins, turns Ready, advertises its devices later, and runs its pods.

What a machine offers is stated by the scenario or taken from its hardware. It never comes from gpuscaler's
prediction, so a wrong prediction shows.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from gpuscaler.aws.catalogue import bundled
from gpuscaler.model import well_known
from gpuscaler.model.formatting import pluralize
from gpuscaler.model.resources import NVIDIA_GPU
from gpuscaler.model.settings_base import Duration
from gpuscaler.parsing.fields import get_time, rfc3339
from gpuscaler.predict.kubelet import reserved_cpu
from gpuscaler.sim.api_server import ApiServer, Object, key_of
from gpuscaler.sim.timeline import Timeline

_METAL_JOINS_AFTER = timedelta(minutes=20)
READY_AFTER = timedelta(seconds=15)
_RESTART_PAUSES = tuple(timedelta(seconds=seconds) for seconds in (10, 20, 40, 80, 160, 300))
"""The kubelet's back-off. The model counts no further restarts."""
_NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}


class Strict(BaseModel):
    model_config = ConfigDict(
        extra="forbid", alias_generator=to_camel, validate_by_name=True, coerce_numbers_to_str=True
    )


class NodeCondition(Strict):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str = ""
    message: str = ""


class Behaviour(Strict):
    """How an instance starts, and what its Node then shows."""

    joins_after: Duration | Literal["never"] = timedelta(seconds=45)
    plugin_after: Duration | Literal["never"] = timedelta(seconds=30)
    """From Ready until the devices are advertised."""
    devices: dict[str, int] | None = None
    """By default, the type's physical NVIDIA GPUs, unless it has `slices`."""
    slices: dict[str, list[dict[str, Any]]] = {}
    """By DRA driver, the `devices` of the ResourceSlice that it publishes after `plugin_after`."""
    allocatable: dict[str, str] = {}
    labels: dict[str, str] = {}
    taints: list[dict[str, str]] = []
    lifts_after: dict[str, Duration] = {}
    """By key, from Ready until a startup taint among `taints` is lifted."""
    daemons: dict[str, Literal["well", "crashing", "waiting"]] = {}
    """The DaemonSet pods that it gets, by namespace/name, and how each fares."""
    daemons_crash_after: Duration | None = None
    """From joining until the `crashing` among them begin to. They are well until then."""
    pods_ready_after: Duration = timedelta()
    """From when any other pod runs until it is Ready."""
    pods_crash_after: Duration | None = None
    """From when any other pod runs until it crash-loops."""
    bad_every: int = 0
    """One boot in this many never advertises its devices."""
    unmatched: bool = False
    """Its Node has no providerID, and a name and an address that EC2 does not know."""


class Boot(Behaviour):
    """How one instance differs from the others of its group."""

    instance: str = ""
    """The id by which steps and events refer to it."""


class Machine(Behaviour):
    """How the instances of one group behave."""

    boots: list[Boot] = []
    """The first instances to boot, in order."""


@dataclass
class Uptime:
    """A time for which an instance runs, and is billed."""

    instance: str
    group: str
    type: str
    zone: str
    began: datetime
    ended: datetime | None = None


class Kubelets:
    def __init__(self, api: ApiServer, timeline: Timeline) -> None:
        self.machines: dict[str, Machine] = {}
        self._api, self._timeline = api, timeline
        self.aliases: dict[str, str] = {}
        """From the ids that `boots` gives to those of the instances."""
        self.differences: dict[str, Behaviour] = {}
        """By instance, how its version of the launch template differs from its group's machine."""
        self._behaviours: dict[str, Behaviour] = {}
        self.uptimes: list[Uptime] = []
        self._running: dict[str, Uptime] = {}
        self._boots: Counter[str] = Counter()
        self._stopping: set[str] = set()
        self.silent: set[str] = set()
        """Instances whose kubelet does nothing."""
        self._booted = 0
        self._names: dict[str, str] = {}
        self._instances: dict[str, str] = {}

    def boot(self, instance: str, group: str, kind: str, zone: str, age: timedelta = timedelta()) -> None:
        """Start the instance. One that was launched `age` ago is that much further on."""
        if instance not in self._running:
            self._running[instance] = Uptime(instance, group, kind, zone, self._timeline.now())
            self.uptimes.append(self._running[instance])
        if self.node_of(instance):
            self._behaviours.setdefault(instance, self.machines.get(group, Machine()))
            return
        machine = self._behaviours[instance] = self._next_machine(instance, group)
        self._booted += 1
        name = f"ip-10-0-{self._booted // 250}-{self._booted % 250 + 1}"
        name = f"gpu-box-{self._booted}" if machine.unmatched else name
        is_bad = machine.bad_every and self._booted % machine.bad_every == 0
        is_slow = ".metal" in kind and "joins_after" not in machine.model_fields_set
        stages = (
            (
                _METAL_JOINS_AFTER if is_slow else machine.joins_after,
                lambda: self._join(name, instance, kind, zone, machine),
            ),
            (READY_AFTER, lambda: self._turn_ready(instance, machine, age > _METAL_JOINS_AFTER)),
            ("never" if is_bad else machine.plugin_after, lambda: self._start_plugins(instance, kind, machine)),
        )
        elapsed = timedelta()
        for delay, stage in stages:
            if not isinstance(delay, timedelta):
                break
            elapsed += delay
            self._timeline.after(elapsed - min(age, elapsed), stage)

    def _next_machine(self, instance: str, group: str) -> Machine:
        machine, place = self.machines.get(group, Machine()), self._boots[group]
        self._boots[group] += 1
        machine = _changed(machine, self.differences.get(instance, Behaviour()))
        if place >= len(machine.boots):
            return machine
        boot = machine.boots[place]
        if boot.instance:
            self.aliases[boot.instance] = instance
        return _changed(machine, boot)

    def stop(self, instance: str) -> None:
        """Stop the instance. Its Node stays, and still shows its last status."""
        if uptime := self._running.pop(instance, None):
            uptime.ended = self._timeline.now()

    def halt(self, instance: str) -> None:
        """End the instance. The cloud controller then deletes its Node and its pods."""
        self.stop(instance)
        if node := self.node_of(instance):
            self._api.remove("nodes", node)

    def node_of(self, instance: str) -> Object | None:
        if joined := self._api.find("nodes", self._names.get(instance, "")):
            return joined
        return next((node for node in self._api.all("nodes") if self.instance_of(node) == instance), None)

    def instance_of(self, node: Object) -> str:
        """Return the instance that the Node runs on, whether or not the Node says so."""
        named = str(node.get("spec", {}).get("providerID", "")).rpartition("/")[2]
        return named or self._instances.get(node["metadata"]["name"], "")

    def _start_plugins(self, instance: str, kind: str, machine: Machine) -> None:
        if machine.devices or not machine.slices:
            physical = {NVIDIA_GPU: bundled().types[kind].devices}
            self.advertise(instance, physical if machine.devices is None else machine.devices)
        if instance in self._running and (node := self.node_of(instance)):
            name = node["metadata"]["name"]
            for driver, devices in machine.slices.items():
                item = slice_object(name, driver, devices)
                self._api.remove("resourceslices", item)
                self._api.create("resourceslices", item)
                self._timeline.note("node", f"{name} publishes {pluralize(len(devices), 'device')} of {driver}")

    def advertise(self, instance: str, devices: dict[str, int]) -> None:
        if instance in self._running and (node := self.node_of(instance)):
            counts = {name: str(count) for name, count in devices.items()}
            self._api.patch("nodes", node, {"status": {"allocatable": counts, "capacity": counts}})
            shown = ", ".join(f"{count} {name}" for name, count in devices.items())
            self._timeline.note("node", f"{node['metadata']['name']} advertises {shown}")

    def report(self, instance: str, conditions: Sequence[NodeCondition]) -> None:
        """Set these conditions of the instance's Node, and keep its others."""
        if instance in self._running and (node := self.node_of(instance)):
            listed = {condition["type"]: condition for condition in node["status"].get("conditions", ())}
            for condition in conditions:
                listed[condition.type] = condition.model_dump() | {"lastTransitionTime": rfc3339(self._timeline.now())}
                self._timeline.note("node", f"{node['metadata']['name']} reports {condition.type}={condition.status}")
            self._api.patch("nodes", node, {"status": {"conditions": list(listed.values())}})

    def step(self) -> None:
        for pod in self._api.all("pods"):
            if not (name := pod["spec"].get("nodeName")):
                continue
            if not (node := self._api.find("nodes", name)):
                self._api.remove("pods", pod)
            elif self.instance_of(node) in self.silent:
                continue
            elif ends := get_time(pod["metadata"], "deletionTimestamp"):
                if pod["metadata"]["uid"] not in self._stopping:
                    self._stopping.add(pod["metadata"]["uid"])
                    self._timeline.after(ends - self._timeline.now(), partial(self._api.remove, "pods", pod))
            elif pod["status"]["phase"] == "Pending":
                self._start(pod, name, self._behaviours.get(self.instance_of(node), Behaviour()))

    def set_ready(self, pod: Object, ready: bool, **status: object) -> None:
        """Set the pod's Ready condition, whose time moves only when its status changes."""
        conditions = pod["status"].get("conditions", [])
        if not any((condition["type"], condition["status"]) == ("Ready", str(ready)) for condition in conditions):
            conditions = [condition for condition in conditions if condition["type"] != "Ready"] + self._ready(
                str(ready)
            )
        self._api.patch("pods", pod, {"status": {"conditions": conditions, **status}})

    def _start(self, pod: Object, node: str, machine: Behaviour) -> None:
        """Run the pod, unless a crashing DaemonSet of kube-system leaves its node without a pod network."""
        if any(
            other["spec"].get("nodeName") == node and _is_crashing_system_pod(other) for other in self._api.all("pods")
        ):
            self.set_ready(pod, False)
        else:
            self.set_ready(pod, not machine.pods_ready_after, phase="Running")
            self._timeline.note("node", f"{key_of(pod)} runs on {node}")
            crashes_after = machine.pods_crash_after
            if machine.pods_ready_after and (crashes_after is None or machine.pods_ready_after < crashes_after):
                self._timeline.after(machine.pods_ready_after, partial(self._pass_probe, pod))
            if crashes_after is not None:
                self._timeline.after(crashes_after, partial(self._crash, pod))

    def _still_running(self, pod: Object) -> Object | None:
        now = self._api.find("pods", pod["metadata"]["name"], pod["metadata"]["namespace"])
        is_same = now and now["metadata"]["uid"] == pod["metadata"]["uid"] and now["status"]["phase"] == "Running"
        return now if now and is_same and not now["metadata"].get("deletionTimestamp") else None

    def _pass_probe(self, started: Object) -> None:
        if pod := self._still_running(started):
            self.set_ready(pod, True)
            self._timeline.note("node", f"{key_of(pod)} is Ready")

    def _crash(self, started: Object, restarts: int = 0) -> None:
        if pod := self._still_running(started):
            waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
            container = {"name": pod["spec"]["containers"][0].get("name", ""), "ready": False, "state": waiting}
            self.set_ready(pod, False, containerStatuses=[container | {"restartCount": restarts}])
            if not restarts:
                self._timeline.note("node", f"{key_of(pod)} crashes on {pod['spec']['nodeName']}")
            if restarts < len(_RESTART_PAUSES):
                self._timeline.after(_RESTART_PAUSES[restarts], partial(self._crash, pod, restarts + 1))

    def _join(self, name: str, instance: str, kind: str, zone: str, machine: Machine) -> None:
        if instance not in self._running:
            return
        while self._api.find("nodes", name):  # A saved Node has it.
            name += "-2"
        hardware = bundled().types[kind]
        allocatable = {
            "cpu": f"{hardware.vcpus * 1000 - reserved_cpu(hardware.vcpus)}m",
            "memory": f"{int(hardware.memory_mib * 0.965) - 355 - 11 * hardware.eni_pods}Mi",
            "pods": str(hardware.eni_pods),
            "ephemeral-storage": "89Gi",
        } | machine.allocatable
        labels = {
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": hardware.arch,
            well_known.HOSTNAME: name,
            well_known.INSTANCE_TYPE: kind,
            well_known.ZONE: zone,
            well_known.REGION: zone[:-1],
        } | {key: zone if key in well_known.ZONE_LABELS else value for key, value in machine.labels.items()}
        node: Object = {
            "metadata": {"name": name, "labels": labels},
            "spec": {"providerID": f"aws:///{zone}/{instance}", "taints": [*machine.taints, _NOT_READY]},
            "status": {"allocatable": allocatable, "capacity": allocatable, "conditions": self._ready("False")},
        }
        if machine.unmatched:
            del node["spec"]["providerID"]
            node["status"]["addresses"] = [{"type": "InternalIP", "address": f"192.0.2.{self._booted % 250 + 1}"}]
        self._names[instance], self._instances[name] = name, instance
        self._api.create("nodes", node)
        self._timeline.note("node", f"{instance} joins as {name}")
        for key, fares in machine.daemons.items():
            self._api.ensure_namespace(key.partition("/")[0])
            delay = machine.daemons_crash_after if fares == "crashing" else None
            pod = self._api.create("pods", daemon_pod(key, name, "well" if delay else fares))
            if delay:
                self._timeline.after(delay, partial(self._crash, pod))

    def _turn_ready(self, instance: str, machine: Machine, at_once: bool) -> None:
        if instance in self._running and (node := self.node_of(instance)):
            taints = [taint for taint in node["spec"]["taints"] if taint != _NOT_READY]
            self._api.patch("nodes", node, {"spec": {"taints": taints}, "status": {"conditions": self._ready("True")}})
            self._timeline.note("node", f"{node['metadata']['name']} is Ready, with no device yet")
            for key, delay in machine.lifts_after.items():
                self._timeline.after(timedelta() if at_once else delay, partial(self._lift, instance, key))

    def _lift(self, instance: str, key: str) -> None:
        if instance in self._running and (node := self.node_of(instance)):
            taints = [taint for taint in node["spec"]["taints"] if taint["key"] != key]
            self._api.patch("nodes", node, {"spec": {"taints": taints}})
            self._timeline.note("node", f"{node['metadata']['name']} loses the taint {key}")

    def _ready(self, status: str) -> list[dict[str, Any]]:
        return [{"type": "Ready", "status": status, "lastTransitionTime": rfc3339(self._timeline.now())}]


def _changed(machine: Machine, by: Behaviour) -> Machine:
    return machine.model_copy(update={key: getattr(by, key) for key in by.model_fields_set - {"instance"}})


def slice_object(node: str, driver: str, devices: Sequence[Object]) -> Object:
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": f"{node}-{driver}"},
        "spec": {"driver": driver, "nodeName": node, "pool": pool, "devices": list(devices)},
    }


def daemon_pod(key: str, node: str, fares: str) -> Object:
    namespace, _, name = key.partition("/")
    container: Object = {"name": name, "ready": fares == "well"}
    if fares == "crashing":
        container |= {"restartCount": 9, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
    owner = {"controller": True, "kind": "DaemonSet", "name": name}
    return {
        "metadata": {"generateName": f"{name}-", "namespace": namespace, "ownerReferences": [owner]},
        "spec": {"nodeName": node, "containers": [{"name": name}]},
        "status": {
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": str(container["ready"])}],
            "containerStatuses": [container],
        },
    }


def _is_crashing_system_pod(pod: Object) -> bool:
    metadata, containers = pod["metadata"], pod["status"].get("containerStatuses", ())
    return (
        metadata["namespace"] == "kube-system"
        and any(owner["kind"] == "DaemonSet" for owner in metadata.get("ownerReferences", ()))
        and any(
            container.get("state", {}).get("waiting", {}).get("reason") == "CrashLoopBackOff"
            for container in containers
        )
    )
