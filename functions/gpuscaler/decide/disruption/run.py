"""The disruption stage: each way of removing a node in turn, all through one gate."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain

from gpuscaler.decide.disruption.consolidation.drain import drain_consolidated
from gpuscaler.decide.disruption.consolidation.move import Consolidation
from gpuscaler.decide.disruption.drift.drain import drain_outdated
from gpuscaler.decide.disruption.drift.rollout import Rollout
from gpuscaler.decide.disruption.gate import Gate, Kept
from gpuscaler.decide.disruption.interruption import drain_interrupted
from gpuscaler.decide.disruption.method import DisruptionContext, Interruption, Method
from gpuscaler.decide.disruption.repair import repair
from gpuscaler.decide.disruption.scale_down import scale_down
from gpuscaler.decide.disruption.standby import advance_standby
from gpuscaler.decide.scale_up.run import ScaleUp
from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.model.actions import Action, InstanceStep, Launch, Step
from gpuscaler.model.plan import Finding, Memory

METHODS: tuple[Method, ...] = (
    drain_interrupted,
    repair,
    drain_outdated,
    drain_consolidated,
    scale_down,
    advance_standby,
)
"""An earlier method has the first claim on the minimums, the PodDisruptionBudgets and `maxConcurrentRemovals`."""


@dataclass(frozen=True)
class Disruption:
    urgent: tuple[Action, ...]
    """The actions on instances that EC2 is about to take."""
    actions: tuple[Action, ...]
    findings: tuple[Finding, ...]
    kept: tuple[Kept, ...]
    memory: Memory

    @property
    def ending(self) -> frozenset[str]:
        """The instances that this plan takes out of service."""
        steps = (action for action in (*self.urgent, *self.actions) if isinstance(action, InstanceStep))
        return frozenset(step.instance for step in steps if step.step in (Step.TERMINATE, Step.STANDBY))


def disrupt(
    view: ClusterView,
    growth: ScaleUp,
    interruptions: Mapping[str, Interruption],
    rollout: Rollout,
    consolidation: Consolidation,
) -> Disruption:
    context = DisruptionContext(view, growth, interruptions, rollout, consolidation)
    launches = {action.group: action.count for action in growth.actions if isinstance(action, Launch)}
    gate = Gate(view, launches, (turn.node_view for turn in rollout.turns))
    urgent, *others = (list(method(context, gate)) for method in METHODS)
    outcomes = [*urgent, *chain(*others)]
    return Disruption(
        tuple(outcome for outcome in urgent if not isinstance(outcome, Finding | Kept)),
        tuple(outcome for outcome in chain(*others) if not isinstance(outcome, Finding | Kept)),
        tuple(outcome for outcome in outcomes if isinstance(outcome, Finding)),
        tuple(outcome for outcome in outcomes if isinstance(outcome, Kept)),
        consolidation.memory,
    )
