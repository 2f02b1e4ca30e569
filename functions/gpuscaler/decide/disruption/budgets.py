"""What is left of each of the `disruptionBudgets`, counted over the cluster and across one plan."""

from collections import Counter
from collections.abc import Iterable, Mapping

from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.decide.view.node import NodeView
from gpuscaler.model.actions import SAVES_MONEY, Purpose
from gpuscaler.model.disruption_budget import DEFAULT_BUDGET, BudgetReason, DisruptionBudget
from gpuscaler.model.formatting import pluralize
from gpuscaler.model.plan import NodeState
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why

_REASONS: Mapping[Purpose, BudgetReason] = {
    Purpose.IDLE: "idle",
    Purpose.OUTDATED: "outdated",
    Purpose.CONSOLIDATION: "consolidation",
}


class BudgetTracker:
    def __init__(self, view: ClusterView, replacing: Iterable[NodeView] = ()) -> None:
        """Count the nodes that are being removed to save money, and the outdated ones that have their turn."""
        nodes = [node for group in view.groups if group.can_resize for node in group.nodes if _is_in_service(node)]
        in_force = [budget for budget in view.settings.disruption_budgets if budget.applies(view.snapshot.now)]
        self._budgets = [*in_force, DEFAULT_BUDGET]
        # A node that pods are coming to or leaving would otherwise raise a percentage.
        in_use = [node for node in nodes if _any_stays(node.work) or (node.outdated and not node.purpose)]
        self._allowed = [
            budget.of(sum(budget.covers(node.asg.name) for node in (nodes if "idle" in budget.reasons else in_use)))
            for budget in self._budgets
        ]
        self._spent: Counter[int] = Counter()
        self._counted: set[str] = set()
        for node in nodes:
            if node.purpose in SAVES_MONEY:
                self.spend(node, node.purpose)
        for node in replacing:
            self.spend(node, Purpose.OUTDATED)

    def why_not(self, node_view: NodeView, purpose: Purpose, others: int = 0) -> Why | None:
        """Say which budget has no room for the node and this many `others`. The message continues "it is kept by ...".

        A node that is counted already is stopped only by a budget of 0, and only while it has pods to evict.
        """
        is_counted = node_view.instance.id in self._counted
        for index in self._covering(node_view, purpose):
            allowed, budget = self._allowed[index], self._budgets[index]
            if (
                (not allowed and _any_stays(node_view.tenants))
                if is_counted
                else self._spent[index] + others >= allowed
            ):
                share = f" ({budget.nodes})" if "%" in budget.nodes else ""
                limit = f"{pluralize(allowed, 'node')}{share} at once" if allowed else "no node"
                return Why(Reason.BUDGET_SPENT, f"disruptionBudgets, which allows {limit}{_window(budget)}")
        return None

    def spend(self, node_view: NodeView, purpose: Purpose) -> None:
        if node_view.instance.id not in self._counted and purpose in _REASONS:
            self._counted.add(node_view.instance.id)
            self._spent.update(self._covering(node_view, purpose))

    def _covering(self, node_view: NodeView, purpose: Purpose) -> list[int]:
        """Return the budgets that count the removal. The default one counts only where no other does."""
        found = [
            index
            for index, budget in enumerate(self._budgets)
            if _REASONS.get(purpose) in budget.reasons and budget.covers(node_view.asg.name)
        ]
        return [index for index in found if self._budgets[index] is not DEFAULT_BUDGET] or found


def _any_stays(pods: Iterable[Pod]) -> bool:
    return any(not pod.deleting for pod in pods)


def _is_in_service(node_view: NodeView) -> bool:
    return node_view.instance.fills_a_place and node_view.state is not NodeState.STARTING


def _window(budget: DisruptionBudget) -> str:
    is_always = not budget.model_fields_set & {"days", "hours"}
    return "" if is_always else f" on {budget.days} at {budget.hours} {budget.time_zone}"
