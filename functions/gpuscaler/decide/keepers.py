"""What keeps a node that could otherwise go: the union of Karpenter's rules, Cluster Autoscaler's and ours.

Guards return why, or None. Their messages continue "it is kept by ...".
"""

from collections.abc import Sequence
from datetime import datetime

from gpuscaler.decide.members import Member
from gpuscaler.model import marks
from gpuscaler.model.constraints import selects
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.pod import Budget, Pod
from gpuscaler.model.snapshot import Cluster
from gpuscaler.model.why import Why

_KNOWN_CONTROLLERS = ("ReplicaSet", "ReplicationController", "StatefulSet", "Job")


def tenants(member: Member, now: datetime) -> list[Pod]:
    """The pods that must leave before the node does."""
    return [pod for pod in member.pods if not pod.is_daemon and not pod.is_stuck(now)]


def forbidding(annotations: Frozen[str]) -> str | None:
    for key in marks.DO_NOT_DISRUPT:
        if annotations.get(key, "false").lower() != "false":
            return key
    return marks.SAFE_TO_EVICT if annotations.get(marks.SAFE_TO_EVICT, "true").lower() != "true" else None


def why_pinned(member: Member) -> Why | None:
    """What an operator has said outright."""
    if member.node and (key := forbidding(member.node.annotations)):
        return Why("DoNotDisrupt", f"its annotation {key}")
    for pod in member.pods:
        if not pod.deleting and (key := forbidding(pod.annotations)):
            return Why("DoNotDisrupt", f"the annotation {key} on {pod.key}")
    if member.instance.protected and not member.protected_by_us:
        return Why("ScaleInProtected", "its scale-in protection")
    return None


class Budgets:
    """Disruption budgets, counted across the whole plan."""

    def __init__(self, cluster: Cluster) -> None:
        self._left = {budget: budget.allowed for budget in cluster.budgets}
        self._unread = {
            each.name.partition("/")[0] for each in cluster.unreadable if each.kind == "PodDisruptionBudget"
        }

    def over(self, pod: Pod) -> list[Budget]:
        return [
            each
            for each in self._left
            if each.namespace == pod.namespace and each.selector is not None and selects(each.selector, pod.labels)
        ]

    def spend(self, pods: Sequence[Pod]) -> Why | None:
        """On all of these pods, or on none."""
        left = dict(self._left)
        for pod in pods:
            over = self.over(pod)
            if pod.namespace in self._unread:
                return Why("DisruptionBudget", f"a disruption budget in {pod.namespace} that cannot be read")
            if len(over) > 1:
                return Why(
                    "DisruptionBudget", f"{pod.key}, which is under two disruption budgets and cannot be evicted"
                )
            for budget in over:
                left[budget] -= 1
                if left[budget] < 0:
                    return Why(
                        "DisruptionBudget", f"the disruption budget {budget.namespace}/{budget.name}, over {pod.key}"
                    )
        self._left = left
        return None


def why_immovable(pod: Pod, budgets: Budgets) -> Why | None:
    if pod.annotations.get(marks.SAFE_TO_EVICT) == "true":
        return None
    if pod.owner is None:
        return Why("BarePod", f"{pod.key}, which no controller would recreate")
    if pod.owner.kind not in _KNOWN_CONTROLLERS:
        return Why("BarePod", f"{pod.key}, whose {pod.owner.kind} might not recreate it")
    if pod.namespace == "kube-system" and not budgets.over(pod):
        return Why("SystemPod", f"{pod.key}, a system pod with no disruption budget")
    expendable = map(str.strip, pod.annotations.get(f"{marks.SAFE_TO_EVICT}-local-volumes", "").split(","))
    if kept := sorted(set(pod.local_volumes).difference(expendable)):
        return Why("LocalStorage", f"{pod.key}, which keeps data on the node in its volume {kept[0]}")
    return None
