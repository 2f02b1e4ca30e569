"""The whole decision, stage by stage. The functions, `plan` and `replay` all call it.

It is pure, so a snapshot gives the same plan anywhere.
"""

from typing import NamedTuple

from gpuscaler.decide.disruption.consolidation.move import Consolidation
from gpuscaler.decide.disruption.drift.rollout import Rollout
from gpuscaler.decide.disruption.interruption import displaced_pods, find_interruptions
from gpuscaler.decide.disruption.opt_in import plan_consolidation, plan_rollout
from gpuscaler.decide.disruption.run import Disruption, disrupt
from gpuscaler.decide.report.plan import build_plan
from gpuscaler.decide.scale_up.run import ScaleUp, scale_up, with_more_launches
from gpuscaler.decide.upkeep.run import Upkeep, keep_up
from gpuscaler.decide.view.build import build_view
from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.model.plan import Finding, Plan
from gpuscaler.model.settings import Settings
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.predict.node_template import Predictor, predict


class Stages(NamedTuple):
    """What each stage has decided."""

    view: ClusterView
    growth: ScaleUp
    rollout: Rollout
    consolidation: Consolidation
    disruption: Disruption
    upkeep: Upkeep


def decide(snapshot: Snapshot, settings: Settings, advise: bool = False, predictor: Predictor = predict) -> Plan:
    """Decide what one reconcile does. `advise` adds findings that take time and change no action.

    A caller that knows when a prediction can change may pass a `predictor` that remembers.
    """
    view, growth, rollout, _, disruption, upkeep = run_stages(snapshot, settings, predictor)
    advice = _advice(view, growth) if advise else ()
    return build_plan(view, growth, rollout, disruption, upkeep, advice)


def run_stages(snapshot: Snapshot, settings: Settings, predictor: Predictor = predict) -> Stages:
    # Predict each group's next node, and classify each instance.
    view = build_view(snapshot, settings, predictor)
    # The pods of the nodes that EC2 is about to take need new ones, as pending pods do.
    interruptions = find_interruptions(view)
    # Place the pods on ready, upcoming and new nodes, and keep headroom in what is left.
    growth = scale_up(view, displaced_pods(interruptions, view))
    # Give outdated nodes their turns, and launch room for their pods within what is left of each limit.
    rollout = plan_rollout(view, growth)
    # Begin or continue a move of running pods to cheaper nodes.
    consolidation = plan_consolidation(view, growth, rollout)
    growth = with_more_launches(growth, consolidation.placement)
    # Drain interrupted, broken, outdated, wasteful and idle nodes, all through one gate.
    disruption = disrupt(view, growth, interruptions, rollout, consolidation)
    # Bring protection, labels, annotations, taints and tags up to date.
    upkeep = keep_up(view, disruption.ending, rollout.steered, {*rollout.reserved, *consolidation.reserved})
    return Stages(view, growth, rollout, consolidation, disruption, upkeep)


def _advice(view: ClusterView, growth: ScaleUp) -> tuple[Finding, ...]:
    # The functions never ask for advice, so their cold start does not import it.
    from gpuscaler.decide.report.consolidation import savings_by_level
    from gpuscaler.decide.report.observed import in_scale_mode
    from gpuscaler.decide.report.savings import repacking

    return *in_scale_mode(view, growth.pods), *repacking(view), *savings_by_level(growth)
