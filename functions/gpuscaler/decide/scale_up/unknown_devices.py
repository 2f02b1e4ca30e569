"""Launches one node for claims that ask what cannot be known before a launch, such as the driver's version.

The group's prediction learns from that node's ResourceSlices, and the next plan serves the other pods or blocks them.
"""

from collections.abc import Sequence

from gpuscaler.decide.placement.group_filters import why_group_cannot_run
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.placement.pod_classes import PodClass, classify_pods
from gpuscaler.decide.scale_up.offers import rank_price
from gpuscaler.decide.scale_up.verdicts import Refusal
from gpuscaler.model.plan import Verdict
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why


def try_one_node(placement: Placement, pod_classes: Sequence[PodClass]) -> list[Refusal]:
    """Put lone pods on the one node, and return the verdicts on those that wait for what it shows."""
    refusals = []
    for pod_class in pod_classes:
        if pod_class.pods and (group := _trial_group(placement, pod_class, "")):
            for node in (node for node in placement.upcoming if node.group == group):
                while pod_class.pods and placement.scheduler_state.admits(pod_class.pods[0], node):
                    placement.assign(pod_class.take(1), node, digest=pod_class.digest)
            refusals.append(Refusal(pod_class.take(len(pod_class.pods)), Verdict.WAIT, _waits_for(group)))
    return [refusal for refusal in refusals if refusal.pods]


def try_one_node_for_gang(placement: Placement, refusal: Refusal) -> Refusal:
    if refusal.why.reason is Reason.DEVICES_UNKNOWN:
        for pod_class in classify_pods(refusal.pods, placement.scheduler_state.topology):
            if group := _trial_group(placement, pod_class, f"a look at its devices, ahead of {refusal.pods[0].key}"):
                return Refusal(refusal.pods, Verdict.WAIT, _waits_for(group))
    return refusal


def _trial_group(placement: Placement, pod_class: PodClass, purpose: str) -> str | None:
    """Return a group that may serve the pods and has a node on its way. If none has, launch in the cheapest."""
    unsure = [
        group
        for group in (placement.view.groups if pod_class.requirements.device_claims else ())
        if (why := why_group_cannot_run(pod_class, group, placement)) and why.reason is Reason.DEVICES_UNKNOWN
    ]
    if coming := {node.group for node in placement.upcoming}.intersection(group.name for group in unsure):
        return min(map(str, coming))
    launchable = (group for group in unsure if not placement.why_no_more(group))
    if cheapest := min(launchable, key=lambda group: rank_price(placement, group), default=None):
        placement.add_new_node(cheapest, purpose, Reason.DEVICES_UNKNOWN)
    return cheapest.name if cheapest else None


def _waits_for(group: str) -> Why:
    message = (
        f"waits for a first node of group {group}, since its claim asks what only a node's ResourceSlices can show"
    )
    return Why(Reason.DEVICES_UNKNOWN, message)
