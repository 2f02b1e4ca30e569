"""Decide whether a node that has joined is usable, and give one diagnosis if it is not."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from gpuscaler.diagnose.crashes import Crashes
from gpuscaler.diagnose.gpu_stack import first_failing_component, why_mig_failed, with_plugin_hint
from gpuscaler.diagnose.monitoring_agent import is_fabric_manager_down, why_agent_complains
from gpuscaler.diagnose.resource_slices import are_slices_known, why_hardware_unpublished, why_slices_differ
from gpuscaler.model import well_known
from gpuscaler.model.dra_drivers import accelerator_devices
from gpuscaler.model.formatting import abbreviate
from gpuscaler.model.node import Node
from gpuscaler.model.node_template import NodeTemplate
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import (
    AMD_GPU,
    EFA,
    GAUDI,
    NEURON,
    NEURON_CORE,
    NVIDIA_GPU,
    is_accelerator,
    is_extended,
    may_be_device,
    resembles_accelerator,
)
from gpuscaler.model.role import DEVICE_PLUGINS, Role
from gpuscaler.model.snapshot import Cluster
from gpuscaler.model.why import Why
from gpuscaler.predict.dra import is_dra_only
from gpuscaler.predict.draft import NODE
from gpuscaler.predict.learning import accelerators
from gpuscaler.predict.mig import DISABLED, LAYOUT_LABEL, STATE_LABEL

UPGRADE_LABEL = "nvidia.com/gpu-driver-upgrade-state"
_IN_SERVICE = ("", "upgrade-done", "upgrade-required")
_OTHER_MAKES = {AMD_GPU: Role.AMD_PLUGIN, GAUDI: Role.GAUDI_PLUGIN, NEURON: Role.NEURON_PLUGIN}


def may_be_part_of_start(fault: Why, node: Node | None) -> bool:
    """Return whether a new node may simply not have finished starting."""
    if fault.reason is Reason.HARDWARE_FAULT:
        return node is not None and is_fabric_manager_down(node)
    return fault.reason is not Reason.DEVICES_LOST


def why_in_maintenance(node: Node) -> Why | None:
    """Return which driver upgrade or MIG change the node is undergoing, if any."""
    if (state := node.labels.get(UPGRADE_LABEL, "")) not in _IN_SERVICE:
        if state == "upgrade-failed":
            return Why(Reason.DRIVER_UPGRADE_FAILED, "failed its driver upgrade", f"kubectl describe node {node.name}")
        return Why(Reason.DRIVER_UPGRADE, f"is having its driver upgraded ({state})")
    paused = [value for key, value in node.labels.items() if ".deploy." in key and value.startswith("paused-for-")]
    if node.labels.get(STATE_LABEL) in ("pending", "rebooting") or (
        paused and node.labels.get(STATE_LABEL) != "failed"
    ):
        driver = any("driver" in value for value in paused)
        return (
            Why(Reason.DRIVER_UPGRADE, "is having its driver upgraded")
            if driver
            else Why(Reason.MIG_CHANGE, "is having its MIG layout applied")
        )
    return None


@dataclass(frozen=True)
class HealthCheck:
    """Checks the nodes of one cluster against their predictions."""

    cluster: Cluster
    crashes: Crashes

    @classmethod
    def of(cls, cluster: Cluster, now: datetime) -> "HealthCheck":
        return cls(cluster, Crashes(cluster.pods, now))

    def why_unusable(
        self,
        node: Node,
        pods: Sequence[Pod],
        node_template: NodeTemplate | None,
        starting: bool,
        startup_taints: Sequence[str],
    ) -> Why | None:
        """Return why the node is not usable, or None.

        A `starting` node must match the whole prediction. Later, only a difference that no config explains is a fault.
        """
        why = self._why_broken(node, pods, node_template, starting)
        taints = [
            str(taint)
            for taint in node.taints
            if taint.effect != "PreferNoSchedule"
            and well_known.is_startup_taint(taint.key, startup_taints)
            # Kubernetes' own taints only repeat the condition that a fault names.
            and not (why and taint.key.startswith("node.kubernetes.io/"))
        ]
        if not taints:
            return why
        kept = f"still has the taint{'s' * (len(taints) > 1)} {abbreviate(taints)}"
        if why:
            return why._replace(message=f"{why.message}; it {kept}")
        return Why(Reason.STARTUP_TAINT, kept, f"kubectl get pods -A --field-selector spec.nodeName={node.name}")

    def _why_broken(
        self, node: Node, pods: Sequence[Pod], node_template: NodeTemplate | None, starting: bool
    ) -> Why | None:
        if why := self.crashes.why(node.name, pods):
            return why
        if not node.ready:
            ready = node.condition("Ready")
            detail = f" ({': '.join(filter(None, (ready.reason, ready.message)))})" if ready and ready.reason else ""
            return Why(Reason.NOT_READY, f"is not Ready{detail}", f"kubectl describe node {node.name}")
        if why := why_agent_complains(node, pods):
            return why
        if node_template is None:
            return None
        if is_dra_only(node_template) and not accelerators(node.allocatable) and are_slices_known(node, self.cluster):
            why = (
                None
                if _works_without_slices(node, pods)
                else why_hardware_unpublished(node, pods, node_template, self.cluster)
            )
        elif _serves_devices_otherwise(node, pods, node_template, starting):
            return None
        else:
            why = self._why_short(node, pods, node_template)
        if why or not starting:
            return why
        # Pods that wait for the devices that are still to come must not get a second node.
        has_started = well_known.USABLE in node.annotations and _works_without_slices(node, pods)
        return _why_unfinished(node, node_template) or (
            None if has_started else why_slices_differ(node, pods, node_template, self.cluster)
        )

    def _why_short(self, node: Node, pods: Sequence[Pod], node_template: NodeTemplate) -> Why | None:
        expected, shown = (
            accelerators(node_template.allocatable) or node_template.hardware,
            accelerators(node.allocatable),
        )
        if not expected:
            return _why_unfinished(node, node_template)
        running = [
            pod for pod in pods if pod.phase == "Running" and not pod.is_daemon and pod.wants_device(frozenset())
        ]
        if not shown:
            lack = f"is Ready but advertises no {next(iter(expected))}"
            if failure := self._first_failing_component(node, pods, node_template):
                return failure.prefixed(f"{lack}: ")
            return with_plugin_hint(Why(Reason.DEVICES_MISSING, lack), node, pods)
        if lost := _devices_lost(node, node_template):
            # Unhealthy devices once worked, whereas too few devices may mean that the node is still starting.
            reason = Reason.DEVICES_LOST if unhealthy_devices(node) else Reason.DEVICES_SHORT
            return with_plugin_hint(Why(reason, f"has lost devices: it {lost}"), node, pods)
        validator = next(
            (pod for pod in pods if pod.role is Role.VALIDATOR and not pod.ready and not pod.deleting), None
        )
        failure = why_mig_failed(node, next((pod for pod in pods if pod.role is Role.MIG_MANAGER), None))
        if validator and not failure:
            command = f"kubectl describe pod -n {validator.namespace} {validator.name}"
            failure = self._first_failing_component(node, pods, node_template) or Why(
                Reason.VALIDATION_PENDING, f"{validator.key} has not passed", command
            )
        # A layout cannot be changed, nor the plugin validated, while the GPUs are in use.
        if failure is None or (running and failure.reason in (Reason.MIG_FAILED, Reason.VALIDATION_PENDING)):
            return None
        return failure.prefixed("advertises devices, but ")

    def _first_failing_component(self, node: Node, pods: Sequence[Pod], node_template: NodeTemplate) -> Why | None:
        if node_template.plugin_on_host:
            return None
        role = next((_OTHER_MAKES[name] for name in node_template.hardware if name in _OTHER_MAKES), None)
        daemons = [
            daemon_set
            for daemon_set in self.cluster.daemon_sets
            if (daemon_set.role is role if role else daemon_set.role not in _OTHER_MAKES.values())
        ]
        return first_failing_component(node, pods, daemons)


def _works_without_slices(node: Node, pods: Sequence[Pod]) -> bool:
    """Return whether Ready work, or a plugin that we do not know, shows that the node's devices can be used."""
    return any(pod.ready and pod.uses_device and not pod.is_daemon for pod in pods) or any(
        count and resembles_accelerator(name) and not is_accelerator(name) for name, count in node.allocatable.items()
    )


def _serves_devices_otherwise(node: Node, pods: Sequence[Pod], node_template: NodeTemplate, starting: bool) -> bool:
    """Return whether a node that advertises no accelerator that we know hands its devices out by other means."""
    if accelerators(node.allocatable) or not node_template.hardware:
        return False
    others = [name for name, count in node.allocatable.items() if count and may_be_device(name) and name != EFA]
    workloads = [pod for pod in pods if not pod.is_daemon]
    if any(map(resembles_accelerator, others)) or any(pod.resource_claims for pod in workloads):
        return True
    if node_template.plugin_on_host or any(pod.role in DEVICE_PLUGINS for pod in (*node_template.daemon_pods, *pods)):
        return False
    if accelerator_devices(node.devices) or any(pod.role is Role.DRA_DRIVER and pod.ready for pod in pods):
        return True
    # A plugin that we cannot see may be about to register, or may have registered and failed.
    if starting or any(map(is_accelerator, node.capacity)):
        return False
    return bool(others) or any(pod.ready and pod.uses_device for pod in workloads)


def unhealthy_devices(node: Node) -> str | None:
    """Return a resource of which the kubelet lists more devices than it offers.

    It also lists a resource for five minutes after the plugin has dropped it for another, as when MIG is applied.
    """
    offered = accelerators(node.allocatable)
    short = [name for name, count in accelerators(node.capacity).items() if offered.get(name, 0) < count]
    return next((name for name in short if name in offered or not offered), None)


def difference(node: Node, node_template: NodeTemplate) -> str | None:
    """Describe how the resources of a working node differ from the prediction."""
    wanted = {
        name: count
        for name, count in node_template.allocatable.items()
        if is_extended(name) and node_template.sources.get(name) != NODE
    }
    wanted |= dict.fromkeys(accelerators(node.allocatable).keys() - node_template.allocatable.keys(), 0)
    differing = [
        f"{node.allocatable.get(name, 0)} {name} and not {count}"
        for name, count in sorted(wanted.items())
        if node.allocatable.get(name, 0) != count
    ]
    return f"works, but advertises {abbreviate(differing)}" if differing else None


def _devices_lost(node: Node, node_template: NodeTemplate) -> str | None:
    if name := unhealthy_devices(node):
        return f"offers {node.allocatable.get(name, 0)} of its {node.capacity[name]} {name}"
    shown = {name: count for name, count in accelerators(node.allocatable).items() if name != NEURON_CORE}
    physical, count = sum(node_template.hardware.values()), sum(shown.values())
    is_sliced = node.labels.get(LAYOUT_LABEL, DISABLED) != DISABLED or any("/mig-" in name for name in shown)
    if not physical or not shown or is_sliced or shown == accelerators(node_template.allocatable):
        return None
    seen = node.labels.get(f"{NVIDIA_GPU}.count", "")
    # Any sharing gives a whole number of replicas to each GPU.
    if count % physical or (seen.isdecimal() and len(seen) < 5 and 0 < int(seen) < physical):
        return f"offers {count} {next(iter(shown))} from a type with {physical} devices"
    return None


def _why_unfinished(node: Node, node_template: NodeTemplate) -> Why | None:
    for name, count in node_template.allocatable.items():
        has = node.allocatable.get(name, 0)
        if is_accelerator(name):
            # It may show whole GPUs before its slices.
            if has < count and node_template.sliced_by_manager and node.labels.get(STATE_LABEL) != "success":
                return Why(Reason.MIG_PENDING, "has not had its MIG layout applied")
        elif is_extended(name) and not has and node_template.sources.get(name) != NODE:
            return Why(
                Reason.DEVICES_MISSING, f"is Ready but advertises no {name}", f"kubectl describe node {node.name}"
            )
    return None
