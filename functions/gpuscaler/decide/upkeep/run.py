"""The upkeep stage: the labels, annotations, taints, tags and scale-in protection that are out of date."""

from collections.abc import Set
from dataclasses import dataclass

from gpuscaler.decide.upkeep.cluster_autoscaler import label_nodes
from gpuscaler.decide.upkeep.gpu_labels import relabel
from gpuscaler.decide.upkeep.node_health import delete_refused_pods, note_health
from gpuscaler.decide.upkeep.notices import report_notices
from gpuscaler.decide.upkeep.orphaned_nodes import orphaned_nodes
from gpuscaler.decide.upkeep.protection import annotate_protected, lifetime_findings, protect, unprotect
from gpuscaler.decide.upkeep.sparse_taint import steer
from gpuscaler.decide.upkeep.template_tags import retag
from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.model.actions import Action
from gpuscaler.model.plan import Finding


@dataclass(frozen=True)
class Upkeep:
    before_removals: tuple[Action, ...]
    after_removals: tuple[Action, ...]
    findings: tuple[Finding, ...]


def keep_up(view: ClusterView, ending: Set[str], outdated: Set[str], awaiting: Set[str]) -> Upkeep:
    """Bring everything up to date, except on the `ending` instances, which this plan takes out of service.

    New pods are steered away from the `outdated` nodes, and never from those that are `awaiting` their pods.
    """
    before: list[Action | Finding] = [result for group in view.groups for result in label_nodes(group)]
    before += (action for group in view.groups for action in relabel(group))
    before += (action for group in view.groups for action in protect(group, ending))
    before += note_health(view)
    after: list[Action | Finding] = [*delete_refused_pods(view)]
    for group in view.groups:
        after += (*annotate_protected(group), *unprotect(group, view, ending), *lifetime_findings(group), *retag(group))
    after += (*orphaned_nodes(view), *steer(view, outdated, awaiting))
    after += (result for node in view.nodes for result in report_notices(node, view.snapshot))
    return Upkeep(
        tuple(result for result in before if not isinstance(result, Finding)),
        tuple(result for result in after if not isinstance(result, Finding)),
        tuple(result for result in (*before, *after) if isinstance(result, Finding)),
    )
