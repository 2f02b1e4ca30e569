"""Which pods without a node are to be placed. The others get their verdict here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

from gpuscaler.decide.placement.nominations import Nomination, valid_nominations
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.placement.pod_classes import is_waiting, why_ignored
from gpuscaler.decide.placement.scheduler_mismatch import MISMATCH_GRACE, SchedulerMismatches
from gpuscaler.decide.scale_up.queues import held_back
from gpuscaler.decide.scale_up.verdicts import Refusal
from gpuscaler.decide.view.gangs import Gang, gangs_of
from gpuscaler.model.dra import DEVICES
from gpuscaler.model.plan import Verdict
from gpuscaler.model.pod import Pod, PodRequirements
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why
from gpuscaler.schedule.filters import pods_that_fit, why_constraints_fail


@dataclass(frozen=True)
class Demand:
    """The pods to place, with what their volumes and claims ask."""

    lone: tuple[Pod, ...]
    gangs: Mapping[Gang, Sequence[Pod]]
    """Every gang that wants a device, with those of its members that are to be placed."""
    refusals: tuple[Refusal, ...]
    """One that names a node is a pod that is nominated to it, and takes that room."""
    nominated: Mapping[str, str]
    """By pod, the node that it is nominated to and waits for."""
    bindable: tuple[Pod, ...]
    """The nominated pods whose node has room now. If the scheduler leaves them unbound, the nomination lapses."""


def admit(placement: Placement, displaced: Sequence[Pod], mismatches: SchedulerMismatches) -> Demand:
    """Sort the pending pods, and the `displaced` ones that are about to lose their node."""
    view, cluster = placement.view, placement.view.snapshot.cluster
    gangs: dict[Gang, list[Pod]] = {
        gang: []
        for gang in gangs_of(cluster.pods, cluster.pod_groups)
        if any(pod.wants_device(view.declared) for pod in gang.members)
    }
    gang_of = {pod.key: gang for gang in gangs for pod in gang.members}
    # A batch scheduler marks only the members that it has found no room for.
    tried = {pod.key for gang in gangs if any(pod.unschedulable for pod in gang.members) for pod in gang.members}
    held = held_back(view)
    why_selector_fails = cache(partial(_why_selector_fails, placement))

    def ignored(pod: Pod) -> Refusal | None:
        why = why_ignored(pod, view.declared)
        return (
            Refusal([pod], Verdict.IGNORED, why)
            if why and not (why.reason is Reason.NOT_TRIED and pod.key in tried)
            else None
        )

    def queued(pod: Pod) -> Refusal | None:
        return Refusal([pod], *held[pod.key]) if held and pod.key in held else None

    admitted, refusals = [], []
    for waiting in (*filter(is_waiting, cluster.pods), *displaced):
        if refusal := ignored(waiting) or queued(waiting):
            refusals.append(refusal)
        elif isinstance(pod := placement.scheduler_state.resolved(waiting), Why):
            refusals.append(Refusal([waiting], Verdict.BLOCKED, pod))
        elif pod.requirements.device_claims and (why := why_selector_fails(pod.requirements)):
            refusals.append(Refusal([waiting], Verdict.BLOCKED, why))
        else:
            admitted.append(pod)
    lone: list[Pod] = []
    nominations, nominated, bindable = valid_nominations(placement, admitted), {}, []
    for pod in admitted:
        gang = gang_of.get(pod.key) if gang_of else None
        if nomination := nominations.get(pod.key) if nominations else None:
            bindable += [] if nomination.is_preempting else [pod]
            patience = view.settings.for_group(nomination.node.group or "").gang_timeout if gang else MISMATCH_GRACE
            if nomination.is_preempting or not mismatches.is_overdue(pod, patience):
                nominated[pod.key] = nomination.node.name
                refusals.append(_waits_for(pod, nomination))
                continue
        (gangs[gang] if gang else lone).append(pod)
    return Demand(tuple(lone), gangs, tuple(refusals), nominated, tuple(bindable))


def _waits_for(pod: Pod, nomination: Nomination) -> Refusal:
    message = (
        f"waits for the pods that it preempts to leave {pod.nominated}"
        if nomination.is_preempting
        else f"waits to be bound to {pod.nominated}, to which its scheduler has nominated it"
    )
    return Refusal([pod], Verdict.WAIT, Why(Reason.PREEMPTING, message), node=nomination.node)


def _why_selector_fails(placement: Placement, requirements: PodRequirements) -> Why | None:
    """Find a node on which a selector ends in an error. The scheduler then gives up on the pod for every node."""
    rest = {name: value for name, value in requirements.requests.items() if name != DEVICES}
    for node in (node for node in placement.ready if node.devices and pods_that_fit(rest, node.free)):
        if (why := why_constraints_fail(requirements, node)) and why.reason is Reason.SELECTOR_ERROR:
            return Why(why.reason, f"the scheduler places it nowhere while {node.name} {why.message}")
    return None
