"""What is left of each PodDisruptionBudget, counted across one plan."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from gpuscaler.model.constraints import selects
from gpuscaler.model.pod import Pdb, Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.snapshot import Cluster
from gpuscaler.model.why import Why


class PdbTracker:
    def __init__(self, cluster: Cluster) -> None:
        self._by_namespace: dict[str, list[Pdb]] = defaultdict(list)
        for budget in cluster.pdbs:
            self._by_namespace[budget.namespace].append(budget)
        self._spent: Counter[Pdb] = Counter()
        self._unread = {
            item.name.partition("/")[0] for item in cluster.unreadable if item.kind == "PodDisruptionBudget"
        }

    def over(self, pod: Pod) -> list[Pdb]:
        budgets = self._by_namespace.get(pod.namespace, ())
        return [budget for budget in budgets if budget.selector is not None and selects(budget.selector, pod.labels)]

    def why_not(self, pods: Iterable[Pod]) -> Why | None:
        """Say why these pods cannot all be evicted. The message continues "it is kept by ..."."""
        wanted: Counter[Pdb] = Counter()
        for pod in pods:
            over = self.over(pod)
            wanted.update(over)
            if pod.namespace in self._unread:
                return Why(Reason.DISRUPTION_BUDGET, f"a disruption budget in {pod.namespace} that cannot be read")
            if len(over) > 1:
                return Why(
                    Reason.DISRUPTION_BUDGET, f"{pod.key}, which is under two disruption budgets and cannot be evicted"
                )
            if over and wanted[budget := over[0]] + self._spent[budget] > budget.allowed:
                return Why(
                    Reason.DISRUPTION_BUDGET, f"the disruption budget {budget.namespace}/{budget.name}, over {pod.key}"
                )
        return None

    def spend(self, pods: Iterable[Pod]) -> None:
        self._spent.update(budget for pod in pods for budget in self.over(pod))
