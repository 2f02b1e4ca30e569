"""The one decision. The functions, `plan` and `replay` all call it, so a snapshot gives the same plan anywhere."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from gpuscaler.decide.disruption.drain import orphaned_nodes
from gpuscaler.decide.disruption.gate import Gate, Kept
from gpuscaler.decide.disruption.interruption import Interruption, displaced_pods, drain_interrupted, find_interruptions
from gpuscaler.decide.disruption.repair import repair
from gpuscaler.decide.disruption.scale_down import ScaleDown
from gpuscaler.decide.disruption.standby import advance_standby
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.report.events import fault_events, pod_events
from gpuscaler.decide.report.metrics import metrics
from gpuscaler.decide.report.next_due import next_due
from gpuscaler.decide.report.savings import repacking
from gpuscaler.decide.report.stranded import failing_actions, unused_nodes
from gpuscaler.decide.scale_up.backstop import Backstop
from gpuscaler.decide.scale_up.cancel import cancel
from gpuscaler.decide.scale_up.gangs.timeouts import GangTimeouts
from gpuscaler.decide.scale_up.headroom import keep_headroom
from gpuscaler.decide.scale_up.run import scale_up
from gpuscaler.decide.upkeep.cluster_autoscaler import label_nodes
from gpuscaler.decide.upkeep.node_health import delete_refused_pods, note_health
from gpuscaler.decide.upkeep.notices import report_notices
from gpuscaler.decide.upkeep.protection import lifetime_findings, protect, unprotect
from gpuscaler.decide.upkeep.sparse_taint import steer
from gpuscaler.decide.upkeep.template_tags import retag
from gpuscaler.decide.view.build import build_view
from gpuscaler.decide.view.node_matching import recent_launches
from gpuscaler.model.actions import Action, InstanceStep, Launch, Step
from gpuscaler.model.plan import Finding, Memory, Plan, PodReport, Severity, Verdict
from gpuscaler.model.reason import Reason
from gpuscaler.model.settings import Settings
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.why import Why


def decide(snapshot: Snapshot, settings: Settings, advise: bool = False) -> Plan:
    """`advise` adds findings that take time and change no action."""
    view = build_view(snapshot, settings)
    interruptions = find_interruptions(view)
    displaced = displaced_pods(interruptions, view)
    backstop = Backstop(view)
    placement, timeouts = scale_up(view, displaced, backstop.held)
    results: list[Action | Finding] = [finding for group in view.groups for finding in group.findings]
    for key in settings.unmatched([group.name for group in view.groups]):
        why = Why(Reason.UNKNOWN_GROUP, f"the settings under groups.{key} match no opted-in Auto Scaling group")
        results.append(Finding("cluster", Severity.WARNING, why))
    results += keep_headroom(placement)
    steps = list(_steps(placement, timeouts, interruptions))
    unused = unused_nodes(view, [each for each in steps if isinstance(each, Kept)], timeouts.stalled)
    results += (each for each in steps if not isinstance(each, Kept))
    results += (*unused.findings, *failing_actions(view), *backstop.findings(placement.reports))
    results += (each for node_view in view.nodes for each in report_notices(node_view, snapshot))
    results += repacking(view) if advise else []
    have_nodes = {pod.key for pod in displaced}
    pods = [report for report in placement.reports if report.name not in have_nodes]
    for each in snapshot.cluster.unreadable + snapshot.account.unreadable:
        why = Why(Reason.UNREADABLE, f"{each.kind} {each.name} cannot be read, and is passed over: {each.cause}")
        results.append(Finding(f"{each.kind.lower()}/{each.name}", Severity.ERROR, why))
        if each.kind == "Pod" and not each.host and not each.bound:
            pods.append(PodReport(each.name, Verdict.BLOCKED, why))
    plan = Plan(
        groups=tuple(group.report() for group in view.groups),
        actions=tuple(each for each in results if not isinstance(each, Finding)),
        pods=tuple(sorted(pods, key=lambda pod: pod.name)),
        nodes=tuple(node_view.report() for node_view in view.nodes),
        findings=tuple(each for each in results if isinstance(each, Finding)),
        events=(*fault_events(view, pods), *pod_events(pods, snapshot)),
        metrics=metrics(view, pods, results, unused),
        memory=Memory(
            launch_histories={
                group.name: group.breaker.record
                for group in view.groups
                if group.breaker.record.outcomes or group.breaker.record.last_good
            },
            launch_counts=backstop.counts_after(placement.reports),
            leaving=unused.leaving,
            launched=recent_launches(snapshot, [each.group for each in results if isinstance(each, Launch)]),
            planned_pods=placement.planned_pods(),
            gangs=timeouts.records,
            backoffs=view.backoffs,
            scheduler_mismatches=placement.scheduler_mismatches.next,
            protected=tuple(node_view.instance.id for node_view in view.nodes if node_view.protected_by_us),
            learned={group.name: group.learned for group in view.groups if group.learned},
        ),
    )
    return replace(plan, next_due=next_due(view, plan.memory))


def _steps(
    placement: Placement, timeouts: GangTimeouts, interruptions: Mapping[str, Interruption]
) -> Iterator[Action | Finding | Kept]:
    """In the order in which they are to be taken: what pods wait for comes first."""
    view = placement.view
    for group in view.groups:
        yield from cancel(group)
    yield from timeouts.decide()
    growth = placement.launches()
    yield from growth
    for group in view.groups:
        yield from label_nodes(group)
    gate = Gate(view, {each.group: each.count for each in growth if isinstance(each, Launch)})
    placed = {report.name for report in placement.reports if report.verdict is Verdict.FITS}
    interrupted = list(drain_interrupted(view, gate, interruptions, placed))
    removals = [*repair(view, gate), *ScaleDown(placement, timeouts, gate).decide()]
    starting = {getattr(each, "instance", None) for each in growth}
    standby = [each for group in view.groups for each in advance_standby(group, gate, view.snapshot.now)]
    removals += (each for each in standby if getattr(each, "instance", "") not in starting)
    ending = {
        each.instance
        for each in (*interrupted, *removals)
        if isinstance(each, InstanceStep) and each.step in (Step.TERMINATE, Step.STANDBY)
    }
    yield from interrupted
    for group in view.groups:
        yield from protect(group, ending)
    yield from note_health(view)
    yield from removals
    yield from delete_refused_pods(view)
    for group in view.groups:
        yield from unprotect(group, view, ending)
        yield from lifetime_findings(group)
        yield from retag(group)
    yield from orphaned_nodes(view)
    yield from steer(view)
