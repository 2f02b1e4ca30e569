"""Plan rollouts and consolidation. Both are off by default, so a cold start imports each only where it is on."""

from gpuscaler.decide.disruption.consolidation import history
from gpuscaler.decide.disruption.consolidation.move import Consolidation
from gpuscaler.decide.disruption.drift.rollout import Rollout
from gpuscaler.decide.scale_up.run import ScaleUp
from gpuscaler.decide.view.cluster import ClusterView


def plan_rollout(view: ClusterView, growth: ScaleUp) -> Rollout:
    if not (groups := [group for group in view.groups if group.can_resize and group.settings.replace_outdated]):
        return Rollout(growth.room)
    from gpuscaler.decide.disruption.drift.turns import roll_out

    return roll_out(view, growth, groups)


def plan_consolidation(view: ClusterView, growth: ScaleUp, rollout: Rollout) -> Consolidation:
    idle = Consolidation(rollout.placement, history.remembered(view))
    if not view.snapshot.state.move and all(group.settings.consolidate == "annotated" for group in view.groups):
        return idle
    from gpuscaler.decide.disruption.consolidation.steps import consolidate

    return consolidate(view, growth, rollout, idle)
