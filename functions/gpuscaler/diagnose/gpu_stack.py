"""The first broken link between a Ready node and its GPUs, with the evidence and the command to run next."""

from collections.abc import Sequence

from gpuscaler.model.addons import DaemonSet
from gpuscaler.model.node import Node
from gpuscaler.model.pod import Container, Pod
from gpuscaler.model.role import DEVICE_PLUGINS, Role
from gpuscaler.model.why import Why
from gpuscaler.predict.mig import LAYOUT_LABEL, STATE_LABEL

_DEPLOY = "nvidia.com/gpu.deploy."
_VALIDATIONS = {
    "driver-validation": ("DriverNotLoaded", "its driver has not loaded"),
    "toolkit-validation": ("ToolkitNotReady", "its container toolkit is not ready"),
    "cuda-validation": ("CudaValidationFailed", "CUDA validation has not passed"),
}


def first_failing_component(node: Node, pods: Sequence[Pod], daemons: Sequence[DaemonSet]) -> Why | None:
    """`daemons` are those of the cluster that serve this node's make of device."""
    by_role = {pod.role: pod for pod in sorted(pods, key=lambda pod: not pod.deleting) if pod.role}
    return (
        _why_unlabelled(node, by_role, daemons)
        or _why_no_runtime(by_role)
        or why_mig_failed(node, by_role.get(Role.MIG_MANAGER))
        or _why_no_plugin(node, by_role, daemons)
    )


def why_mig_failed(node: Node, manager: Pod | None) -> Why | None:
    if node.labels.get(STATE_LABEL) != "failed":
        return None
    command = f"kubectl logs -n {manager.namespace} {manager.name}" if manager else f"kubectl describe node {node.name}"
    return Why("MigFailed", f"the MIG layout {node.labels.get(LAYOUT_LABEL)} could not be applied. Next: {command}")


def _why_unlabelled(node: Node, by_role: dict[Role, Pod], daemons: Sequence[DaemonSet]) -> Why | None:
    if by_role.keys() - {Role.NFD} or any(key.startswith(_DEPLOY) for key in node.labels):
        return None
    operator = next((each for each in daemons if each.is_operand), None)
    if not any("10de.present" in key for key in node.labels):
        if not operator and not any(each.role is Role.NFD for each in daemons):
            return None
        nfd = by_role.get(Role.NFD)
        evidence = _evidence(nfd) if nfd and not nfd.ready else f"Next: kubectl get node {node.name} --show-labels"
        return Why(
            "NoNfdLabels",
            f"Node Feature Discovery has not labelled its GPU{'' if nfd else ', and has no pod there'}. {evidence}",
        )
    if operator:
        command = f"kubectl logs -n {operator.namespace} deployment/gpu-operator"
        return Why("OperatorNotLabelling", f"the GPU Operator has not set its {_DEPLOY}* labels. Next: {command}")
    return None


def _why_no_runtime(by_role: dict[Role, Pod]) -> Why | None:
    for role, own in ((Role.DRIVER, "driver-validation"), (Role.TOOLKIT, "toolkit-validation"), (Role.VALIDATOR, "")):
        pod = by_role.get(role)
        if pod and not pod.ready:
            stuck = _stuck_at(pod)
            if link := _VALIDATIONS.get(stuck.name if stuck else "") or _VALIDATIONS.get(own):
                return Why(link[0], f"{link[1]}: {_evidence(pod)}")
    return None


def _why_no_plugin(node: Node, by_role: dict[Role, Pod], daemons: Sequence[DaemonSet]) -> Why | None:
    plugin = next((by_role[role] for role in DEVICE_PLUGINS if role in by_role), None)
    if plugin is None:
        installed = next((each for each in daemons if each.role in DEVICE_PLUGINS), None)
        present = " and ".join(role for role in (Role.DRIVER, Role.TOOLKIT) if role in by_role)
        command = f"describe daemonset -n {installed.namespace} {installed.name}" if installed else "get daemonsets -A"
        return Why(
            "PluginAbsent",
            f"no device plugin pod is on it{present and f', though the {present} pods are'}. Next: kubectl {command}",
        )
    if plugin.ready:
        return None
    stuck = _stuck_at(plugin)
    if stuck and stuck.name in _VALIDATIONS:
        return Why(_VALIDATIONS[stuck.name][0], f"{_VALIDATIONS[stuck.name][1]}: {_evidence(plugin)}")
    if stuck and stuck.init and stuck.restarts:
        return Why("PluginMisconfigured", f"its device plugin cannot load its config: {_evidence(plugin)}")
    return Why(
        "PluginCrashing" if stuck and stuck.restarts else "PluginNotReady",
        f"its device plugin is not running: {_evidence(plugin)}",
    )


def why_silent(node: Node, pods: Sequence[Pod]) -> str:
    """What to look at when every pod of the chain runs."""
    if pod := next((pod for pod in pods if pod.role is Role.MPS and not pod.ready), None):
        return f"Its MPS daemon is not running: {_evidence(pod)}"
    if pod := next((pod for pod in pods if pod.role in DEVICE_PLUGINS), None):
        return f"Next: kubectl logs -n {pod.namespace} {pod.name}"
    return f"Next: kubectl describe node {node.name}"


def _stuck_at(pod: Pod) -> Container | None:
    return next((each for each in pod.containers if not each.ready), None)


def _evidence(pod: Pod) -> str:
    if not (stuck := _stuck_at(pod)):
        return f"{pod.key} is {pod.phase} and not ready. Next: kubectl describe pod -n {pod.namespace} {pod.name}"
    state = f"in {stuck.waiting}" if stuck.waiting else "not finished" if stuck.init else "not ready"
    restarts = f" after {stuck.restarts} restarts" if stuck.restarts else ""
    command = f"logs -n {pod.namespace} {pod.name} -c {stuck.name}{' --previous' * bool(stuck.restarts)}"
    if stuck.waiting and not stuck.restarts:  # It has never run, so it has no log.
        command = f"describe pod -n {pod.namespace} {pod.name}"
    return f"{stuck.name} of {pod.key} is {state}{restarts}. Next: kubectl {command}"
