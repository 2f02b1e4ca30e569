"""The one gate that every removal passes, so that no two ways of removing a node can spend the same allowance.

It knows each group's minimum, the PDBs, the disruption budgets, the removals under way and the evidence.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuscaler.decide.disruption.budgets import BudgetTracker
from gpuscaler.decide.disruption.drain import next_drain_step
from gpuscaler.decide.disruption.evidence import is_safe_to_evict, why_must_stay
from gpuscaler.decide.disruption.pdbs import PdbTracker
from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.decide.view.node import NodeView
from gpuscaler.model.actions import SAVES_MONEY, Evidence, Grounds, InstanceStep, Purpose, Remove, Step
from gpuscaler.model.formatting import clock_time
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why

_SLOW = (Purpose.RETIRING, Purpose.OUTDATED)
"""These removals may take weeks, so `maxConcurrentRemovals` does not count them."""


@dataclass(frozen=True)
class Removal:
    """A request to take one instance out."""

    node_view: NodeView
    purpose: Purpose
    why: Why
    grounds: Grounds = field(default_factory=Grounds)
    evict: Sequence[Pod] = ()
    kind: type[InstanceStep] = Remove
    overdue: bool = False
    """Whether the instance is ended with the pods that are still on it."""
    awaited: Sequence[Pod] = ()
    """Pods that are waited for although they are stuck in Terminating."""


class Kept(NamedTuple):
    """A node that would be removed, and what keeps it."""

    node_view: NodeView
    cause: str
    """Continues "the node ...", and names its price."""
    blocker: Why


class Gate:
    def __init__(self, view: ClusterView, launches: Mapping[str, int], replacing: Iterable[NodeView] = ()) -> None:
        """`launches` counts, by group, the instances that this plan adds before it removes any.

        `replacing` are the outdated nodes that have their turn in the disruption budgets.
        """
        self._view, self._launches = view, launches
        self.pdbs = PdbTracker(view.snapshot.cluster)
        self._budgets = BudgetTracker(view, replacing)
        self._removed: Counter[str] = Counter()
        self._replaced: Counter[str] = Counter()
        self._under_way = {
            node_view.instance.id for node_view in view.nodes if node_view.purpose and node_view.purpose not in _SLOW
        }

    def why_refused(self, removal: Removal) -> Why | None:
        """Say why the instance must stay. The message continues "it is kept by ..."."""
        node_view, grounds = removal.node_view, removal.grounds
        if why := why_must_stay(node_view.node, node_view.pods, grounds, self._view.work, node_view.now):
            return why
        if removal.purpose in SAVES_MONEY and node_view.instance.fills_a_place and (why := self._why_needed(removal)):
            return why
        most, waits = self._view.settings.max_concurrent_removals, removal.purpose in (*SAVES_MONEY, Purpose.REPAIR)
        is_new = node_view.instance.fills_a_place and node_view.instance.id not in self._under_way
        if waits and is_new and len(self._under_way) >= most:
            return Why(Reason.REMOVALS_AT_LIMIT, f"maxConcurrentRemovals, which is {most}")
        over_budget = self._budgets.why_not(node_view, removal.purpose) if node_view.instance.fills_a_place else None
        return over_budget or why_paused(self._view, node_view, removal.purpose)

    def grant(self, removal: Removal) -> InstanceStep:
        """Count a removal that was not refused, and return its next step."""
        node_view, name = removal.node_view, removal.node_view.asg.name
        replaced = self.would_be_replaced(node_view)
        decrement = not replaced and not self.is_surplus(node_view)
        if removal.purpose is not Purpose.OUTDATED or not node_view.tenants:  # Its pods may stay for days.
            self._replaced[name] += replaced
            self._removed[name] += 1
        if node_view.instance.fills_a_place:
            self._budgets.spend(node_view, removal.purpose)
        if removal.purpose not in _SLOW:
            self._under_way.add(node_view.instance.id)
        if removal.grounds.evidence in (Evidence.FAULT, Evidence.OUTDATED):
            evict = self.grant_evictions(removal.evict)
        else:
            self.pdbs.spend(evict := list(removal.evict))
        step, doing = next_drain_step(node_view, removal.purpose, evict, removal.overdue, removal.awaited)
        if step is Step.TERMINATE and removal.kind is not Remove:
            step, doing = Step.STANDBY, "put it on standby"
        elif step is Step.TERMINATE and replaced:
            doing += ", for its group to replace"
        return removal.kind(
            group=name,
            instance=node_view.instance.id,
            node=node_view.node.name if node_view.node else None,
            step=step,
            why=Why(removal.why.reason, f"{removal.why.message}: {doing}"),
            purpose=removal.purpose,
            evict=tuple(pod.key for pod in evict) if step is Step.EVICT else (),
            despite=tuple(pod.uid or pod.key for pod in node_view.pods if not pod.is_daemon),
            decrement=decrement,
            grounds=removal.grounds,
        )

    def grant_evictions(self, pods: Iterable[Pod]) -> list[Pod]:
        """Return the pods that their budgets have room for. A pod that is not Ready takes none."""
        granted = []
        for pod in pods:
            if not pod.ready or not self.pdbs.why_not([pod]):
                self.pdbs.spend([pod] if pod.ready else [])
                granted.append(pod)
        return granted

    def is_surplus(self, node_view: NodeView) -> bool:
        """Tell whether the group has more instances than its desired size, as when that is lowered under protection."""
        group = node_view.asg
        return group.name not in self._launches and group.placed - self._removed[group.name] > group.desired

    def would_be_replaced(self, node_view: NodeView) -> bool:
        """Tell whether the group's minimum would have it launch another instance in this one's place."""
        group = node_view.asg
        left = group.size + self._launches.get(group.name, 0) - self._removed[group.name] + self._replaced[group.name]
        return left <= group.minimum

    def replacements_in(self, group: str) -> int:
        return self._replaced[group]

    def _why_needed(self, removal: Removal) -> Why | None:
        """Apply the rules for a removal that only saves money."""
        node_view, group = removal.node_view, removal.node_view.asg
        if group.updating or node_view.instance.lifecycle != "InService":
            return Why(Reason.GROUP_CHANGING, "a change that is under way in its group")
        if group.placed - self._removed[group.name] <= group.minimum:
            return Why(Reason.AT_MINIMUM, f"the minimum size of group {group.name}, {group.minimum}")
        if node_view.protected_by_user:
            return Why(Reason.SCALE_IN_PROTECTED, "its scale-in protection")
        return next(filter(None, (why_system_pod(pod, self.pdbs) for pod in removal.evict)), None) or self.pdbs.why_not(
            removal.evict
        )


def why_paused(view: ClusterView, node_view: NodeView, purpose: Purpose) -> Why | None:
    """Say which pause keeps the node. The timeouts start again when one ends, so that no burst follows it."""
    snapshot, now = view.snapshot, node_view.now
    if purpose in (Purpose.INTERRUPTED, Purpose.EXPIRING, Purpose.RETIRING):
        return None
    if pause := snapshot.pause:
        return pause.named(now)
    if not (resumed := snapshot.resumed_at) or (purpose is Purpose.REPAIR and not node_view.tenants):
        return None
    settings = view.settings.for_group(node_view.asg.name)
    until = resumed + (settings.unhealthy_timeout if purpose is Purpose.REPAIR else settings.idle_timeout)
    if now >= until:
        return None
    return Why(Reason.PAUSED, f"its timeout, which began again after a pause, until {clock_time(until, now)}")


def why_system_pod(pod: Pod, pdbs: PdbTracker) -> Why | None:
    if pod.namespace == "kube-system" and not (pod.is_expendable or is_safe_to_evict(pod) or pdbs.over(pod)):
        return Why(Reason.SYSTEM_POD, f"{pod.key}, a system pod with no disruption budget")
    return None
