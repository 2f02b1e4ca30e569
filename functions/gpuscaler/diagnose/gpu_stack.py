"""Find the first component of the GPU software stack that fails on a Ready node, with evidence and the command to run
next.
"""

from collections.abc import Sequence

from gpuscaler.model.addons import DEPLOY_LABEL, DaemonSet
from gpuscaler.model.node import Node
from gpuscaler.model.pod import Container, Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.role import DEVICE_PLUGINS, Role
from gpuscaler.model.why import Why
from gpuscaler.predict.mig import LAYOUT_LABEL, STATE_LABEL

_VALIDATIONS = {
    "driver-validation": (Reason.DRIVER_NOT_LOADED, "its driver has not loaded"),
    "toolkit-validation": (Reason.TOOLKIT_NOT_READY, "its container toolkit is not ready"),
    "cuda-validation": (Reason.CUDA_VALIDATION_FAILED, "CUDA validation has not passed"),
}


def first_failing_component(node: Node, pods: Sequence[Pod], daemons: Sequence[DaemonSet]) -> Why | None:
    """Diagnose the first failing component, in startup order.

    `daemons` are the DaemonSets that serve this node's make of device.
    """
    return first_failing_prerequisite(node, pods, daemons) or _why_no_plugin(node, _by_role(pods), daemons)


def first_failing_prerequisite(node: Node, pods: Sequence[Pod], daemons: Sequence[DaemonSet]) -> Why | None:
    """Diagnose the components that a device plugin or a DRA driver waits for."""
    by_role = _by_role(pods)
    return (
        _why_unlabelled(node, by_role, daemons)
        or _why_no_runtime(by_role)
        or why_mig_failed(node, by_role.get(Role.MIG_MANAGER))
    )


def _by_role(pods: Sequence[Pod]) -> dict[Role, Pod]:
    return {pod.role: pod for pod in sorted(pods, key=lambda pod: not pod.deleting) if pod.role}


def why_mig_failed(node: Node, manager: Pod | None) -> Why | None:
    """Return a diagnosis if the MIG manager could not apply the node's layout."""
    if node.labels.get(STATE_LABEL) != "failed":
        return None
    command = f"kubectl logs -n {manager.namespace} {manager.name}" if manager else f"kubectl describe node {node.name}"
    return Why(Reason.MIG_FAILED, f"the MIG layout {node.labels.get(LAYOUT_LABEL)} could not be applied", command)


def with_plugin_hint(why: Why, node: Node, pods: Sequence[Pod]) -> Why:
    """Add what to look at when devices are missing although every component runs."""
    if pod := next((pod for pod in pods if pod.role is Role.MPS and not pod.ready), None):
        return with_evidence(why.reason, f"{why.message}. Its MPS daemon is not running: ", pod)
    if pod := next((pod for pod in pods if pod.role in DEVICE_PLUGINS), None):
        return why._replace(hint=f"kubectl logs -n {pod.namespace} {pod.name}")
    return why._replace(hint=f"kubectl describe node {node.name}")


def _why_unlabelled(node: Node, by_role: dict[Role, Pod], daemons: Sequence[DaemonSet]) -> Why | None:
    if by_role.keys() - {Role.NFD} or any(key.startswith(DEPLOY_LABEL) for key in node.labels):
        return None
    operator = next((daemon for daemon in daemons if daemon.is_operand), None)
    if not any("10de.present" in key for key in node.labels):
        if not operator and not any(daemon.role is Role.NFD for daemon in daemons):
            return None
        nfd = by_role.get(Role.NFD)
        message = f"Node Feature Discovery has not labelled its GPU{'' if nfd else ', and has no pod there'}"
        if nfd and not nfd.ready:
            return with_evidence(Reason.NO_NFD_LABELS, f"{message}. ", nfd)
        return Why(Reason.NO_NFD_LABELS, message, f"kubectl get node {node.name} --show-labels")
    if operator:
        command = f"kubectl logs -n {operator.namespace} deployment/gpu-operator"
        return Why(Reason.OPERATOR_NOT_LABELLING, f"the GPU Operator has not set its {DEPLOY_LABEL}* labels", command)
    return None


def _why_no_runtime(by_role: dict[Role, Pod]) -> Why | None:
    for role, own in ((Role.DRIVER, "driver-validation"), (Role.TOOLKIT, "toolkit-validation"), (Role.VALIDATOR, "")):
        pod = by_role.get(role)
        if pod and not pod.ready:
            stuck = _stuck_at(pod)
            if failed := _VALIDATIONS.get(stuck.name if stuck else "") or _VALIDATIONS.get(own):
                return with_evidence(failed[0], f"{failed[1]}: ", pod)
    return None


def _why_no_plugin(node: Node, by_role: dict[Role, Pod], daemons: Sequence[DaemonSet]) -> Why | None:
    plugin = next((by_role[role] for role in DEVICE_PLUGINS if role in by_role), None)
    if plugin is None:
        installed = next((daemon for daemon in daemons if daemon.role in DEVICE_PLUGINS), None)
        present = " and ".join(role for role in (Role.DRIVER, Role.TOOLKIT) if role in by_role)
        command = f"describe daemonset -n {installed.namespace} {installed.name}" if installed else "get daemonsets -A"
        message = f"no device plugin pod is on it{present and f', though the {present} pods are'}"
        return Why(Reason.PLUGIN_ABSENT, message, f"kubectl {command}")
    if plugin.ready:
        return None
    stuck = _stuck_at(plugin)
    if stuck and (failed := _VALIDATIONS.get(stuck.name)):
        return with_evidence(failed[0], f"{failed[1]}: ", plugin)
    if stuck and stuck.init and stuck.restarts:
        return with_evidence(Reason.PLUGIN_MISCONFIGURED, "its device plugin cannot load its config: ", plugin)
    reason = Reason.PLUGIN_CRASHING if stuck and stuck.restarts else Reason.PLUGIN_NOT_READY
    return with_evidence(reason, "its device plugin is not running: ", plugin)


def _stuck_at(pod: Pod) -> Container | None:
    return next((container for container in pod.containers if not container.ready), None)


def with_evidence(reason: Reason, lead: str, pod: Pod) -> Why:
    """Build a diagnosis that ends with the state of the pod, and has the command that shows more."""
    describe = f"kubectl describe pod -n {pod.namespace} {pod.name}"
    if not (stuck := _stuck_at(pod)):
        return Why(reason, f"{lead}{pod.key} is {pod.phase} and not ready", describe)
    state = f"in {stuck.waiting}" if stuck.waiting else "not finished" if stuck.init else "not ready"
    restarts = f" after {stuck.restarts} restarts" if stuck.restarts else ""
    logs = f"kubectl logs -n {pod.namespace} {pod.name} -c {stuck.name}{' --previous' * bool(stuck.restarts)}"
    has_log = stuck.restarts or not stuck.waiting
    return Why(reason, f"{lead}{stuck.name} of {pod.key} is {state}{restarts}", logs if has_log else describe)
