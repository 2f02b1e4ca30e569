"""Report whole and shared GPUs that go by one resource name, so that a pod cannot tell which it will get."""

from collections.abc import Iterator
from itertools import chain

from gpuscaler.decide.view.cluster import ClusterView, GroupView
from gpuscaler.model.formatting import abbreviate
from gpuscaler.model.gpu_labels import GPU_SHARING, NOT_SHARED
from gpuscaler.model.group import Mode
from gpuscaler.model.plan import Finding, Severity
from gpuscaler.model.pod import Pod, PodRequirements
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import NVIDIA_GPU
from gpuscaler.model.well_known import MODE_TAG
from gpuscaler.model.why import Why
from gpuscaler.schedule.devices import free_counts
from gpuscaler.schedule.filters import why_constraints_fail


def ambiguous_sharing(view: ClusterView) -> Iterator[Finding]:
    """Warn if a pod can run on both kinds. While no pod asks for a GPU, note it unless a taint keeps them apart."""
    shared = [group for group in view.groups if _devices_per_gpu(group) > 1]
    whole = [group for group in view.groups if _devices_per_gpu(group) == 1]
    if not shared or not whole:
        return
    # These are the pods that a partial snapshot has too.
    waiting = (pod for pod in view.snapshot.cluster.pods if not pod.node and not pod.finished)
    asking: dict[PodRequirements, list[Pod]] = {}
    for pod in chain(waiting, (pod for node in view.nodes for pod in node.work)):
        if NVIDIA_GPU in pod.requirements.requests:
            asking.setdefault(pod.requirements, []).append(pod)
    for requirements, pods in asking.items():
        if (slices := _reachable(requirements, shared)) and (wholes := _reachable(requirements, whole)):
            yield _finding(Severity.WARNING, abbreviate([pod.key for pod in pods], 2), wholes, slices)
            return
    if not asking and (slices := [one for one in shared if any(_taints(one) <= _taints(other) for other in whole)]):
        yield _finding(Severity.INFO, "a pod", whole, slices)


def _devices_per_gpu(group: GroupView) -> float:
    template = group.node_template
    if not template or template.fractional or not template.hardware.get(NVIDIA_GPU):
        return 0
    served = free_counts(template.devices, frozenset())
    return (served | template.allocatable).get(NVIDIA_GPU, 0) / template.hardware[NVIDIA_GPU]


def _reachable(requirements: PodRequirements, groups: list[GroupView]) -> list[GroupView]:
    return [
        group
        for group in groups
        if group.template_node.holds(requirements.requests)
        and not why_constraints_fail(requirements, group.template_node)
    ]


def _taints(group: GroupView) -> set[str]:
    """Return the keys of the taints that keep a pod with a GPU away. Admission tolerates the resource's own for it."""
    return {taint.key for taint in group.template_node.taints if taint.effect != "PreferNoSchedule"} - {NVIDIA_GPU}


def _finding(severity: Severity, pods: str, whole: list[GroupView], shared: list[GroupView]) -> Finding:
    message = (
        f"{NVIDIA_GPU} is a whole GPU in {abbreviate([group.name for group in whole])} and a share of one in "
        f"{abbreviate([group.name for group in shared])}, and {pods} may get either. For a whole GPU, give a pod the "
        f"nodeSelector {GPU_SHARING}: {NOT_SHARED}"
    )
    if strategy := shared[0].template_node.variants[0].get(GPU_SHARING):
        message += f"; for a share, {GPU_SHARING}: {strategy}"
    if any(group.asg.mode is Mode.OBSERVE for group in whole):
        message += f". Nodes get that label once {MODE_TAG} is assist or scale"
    return Finding("cluster", severity, Why(Reason.SHARING_AMBIGUOUS, message))
