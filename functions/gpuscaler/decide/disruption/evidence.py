"""Which pods a removal may end, given what is known against their node.

The gate asks this when it grants a removal, and the last check before a termination asks it again of a fresh read.
Guards return why the node must stay, or None. Their messages continue "it is kept by ...".
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from gpuscaler.decide.view.node import NodeView, is_control_plane, tenants, why_do_not_disrupt
from gpuscaler.decide.view.work import Work, job_key
from gpuscaler.diagnose.health import unhealthy_devices
from gpuscaler.diagnose.monitoring_agent import hardware_condition
from gpuscaler.model import well_known
from gpuscaler.model.actions import Evidence, Grounds
from gpuscaler.model.formatting import abbreviate
from gpuscaler.model.node import Node
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.role import DEVICE_PLUGINS
from gpuscaler.model.why import Why
from gpuscaler.predict.learning import accelerators, has_accelerators

FAILING_AFTER = timedelta(minutes=2)
"""How long a pod must have been unready to count as failing with its node."""
_KUBELET_FORGETS_PLUGIN = timedelta(minutes=6)
"""The kubelet lists a silent plugin's devices as unhealthy for five minutes, and then not at all."""
_CONDITION_LIFE = timedelta(hours=1)
"""Pods that had stayed Ready for longer under a condition, when we first saw it, outweigh it."""
_REPLICATING = ("ReplicaSet", "ReplicationController", "StatefulSet")
_RECREATING = (*_REPLICATING, "Job")


def why_must_stay(node: Node | None, pods: Sequence[Pod], grounds: Grounds, work: Work, now: datetime) -> Why | None:
    if is_control_plane(node, pods):
        return Why(Reason.CONTROL_PLANE, "the control plane, which runs on it")
    if grounds.evidence is Evidence.INTERRUPTION:
        return None
    staying = [pod for pod in tenants(pods, now) if not pod.deleting]
    if grounds.evidence is Evidence.FAULT:
        kept = [pod.key for pod in staying if not may_end(pod, node, grounds, work, now)]
        running = Why(Reason.WORK_RUNNING, f"{abbreviate(kept)}, which may still be working") if kept else None
        return why_do_not_disrupt(node, (), now) or running
    if grounds.evidence is Evidence.OUTDATED:
        moving = (why_finishes_in_place(pod, work, now) for pod in staying if pod.key in grounds.moving)
        agents = [pod for pod in pods if pod.is_daemon]
        return why_do_not_disrupt(node, agents, now) or next(filter(None, moving), None)
    if any(work.includes(pod) and not _has_consented(pod, grounds) for pod in staying):
        return Why(Reason.IN_USE, "a pod that may be using a device")
    # A gang's member that nothing would recreate is the end of its job, and not just of the attempt.
    waived = grounds.timed_out | grounds.moving
    judged = [pod for pod in staying if not pod.is_expendable and not (pod.owner and pod.key in waived)]
    return why_do_not_disrupt(node, pods, now) or next(filter(None, map(why_not_evictable, judged)), None)


def why_finishes_in_place(pod: Pod, work: Work, now: datetime) -> Why | None:
    """Say why the pod is not evicted for an upgrade."""
    if why := why_do_not_disrupt(None, [pod], now):
        return why
    if pod.is_expendable:
        return None
    if job_key(pod):
        return Why(Reason.FINISHING, f"{pod.key}, a member of {job_key(pod)}, until it finishes")
    if not is_replica(pod):
        whose = f"a pod of a {pod.owner.kind}" if pod.owner else "a pod with no controller"
        return Why(Reason.FINISHING, f"{pod.key}, {whose}, until it finishes")
    return None if work.includes(pod) else why_not_evictable(pod)


def may_end(pod: Pod, node: Node | None, grounds: Grounds, work: Work, now: datetime) -> bool:
    """Tell whether a fault of the node is reason enough to evict the pod."""
    if why_do_not_disrupt(None, [pod], now):
        return False
    failing = node is None or _is_down_with(node, pod) or pod.unready_for(now) >= FAILING_AFTER
    if not work.includes(pod):
        return failing or pod.is_expendable or _is_recreated(pod)
    if is_replica(pod) and not job_key(pod):
        return failing or (grounds.hardware_failed is not None and not pod.became_ready_after(grounds.hardware_failed))
    # A job may train on while its node does not answer, and has nothing to lose only if none of it runs.
    cannot_start = pod.phase != "Running" and not (node and node.ready and has_accelerators(node))
    has_stopped = failing and pod.phase == "Running" and pod.runs_a_container is False
    return has_stopped or (cannot_start and not pod.runs_a_container)


def _is_down_with(node: Node, pod: Pod) -> bool:
    """Tell whether the node is not Ready, and the pod has not become Ready since."""
    since = ready.since if (ready := node.condition("Ready")) else None
    return not node.ready and not (since and pod.ready and pod.ready_changed and pod.ready_changed > since)


def hardware_failure(node_view: NodeView) -> datetime | None:
    """Return when a device of the node failed, if the health agent or a live device plugin says that one has."""
    if (node := node_view.node) is None:
        return None
    since = node_view.timer(well_known.UNHEALTHY_SINCE) or node_view.now
    if (condition := hardware_condition(node)) and condition.since and since - condition.since <= _CONDITION_LIFE:
        return condition.since
    if not unhealthy_devices(node):
        return None
    plugins = [pod for pod in node_view.pods if pod.role in DEVICE_PLUGINS]
    if not all(pod.ready for pod in plugins):
        return None
    is_reported = accelerators(node.allocatable) or (plugins and node_view.now - since >= _KUBELET_FORGETS_PLUGIN)
    return since if is_reported else None


def why_not_evictable(pod: Pod) -> Why | None:
    """Apply Cluster Autoscaler's rules, except that no annotation makes a pod with no controller come back."""
    if pod.owner is None:
        return Why(Reason.BARE_POD, f"{pod.key}, which no controller would recreate")
    if not _is_recreated(pod):
        return Why(Reason.BARE_POD, f"{pod.key}, whose {pod.owner.kind} might not recreate it")
    if is_safe_to_evict(pod):
        return None
    expendable = map(str.strip, pod.annotations.get(f"{well_known.SAFE_TO_EVICT}-local-volumes", "").split(","))
    if kept := sorted(set(pod.local_volumes).difference(expendable)):
        return Why(Reason.LOCAL_STORAGE, f"{pod.key}, which keeps data on the node in its volume {kept[0]}")
    return None


def is_safe_to_evict(pod: Pod) -> bool:
    return pod.annotations.get(well_known.SAFE_TO_EVICT) == "true"


def is_replica(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind in _REPLICATING


def _is_recreated(pod: Pod) -> bool:
    return pod.owner is not None and (pod.owner.kind in _RECREATING or is_safe_to_evict(pod))


def _has_consented(pod: Pod, grounds: Grounds) -> bool:
    """Tell whether the pod or a setting allows its eviction. None does for a gang's member or an unknown device."""
    is_allowed = (is_safe_to_evict(pod) and not pod.resource_claims) or pod.key in grounds.moving
    return pod.key in grounds.timed_out or (is_allowed and pod.holds_device and not job_key(pod))
