"""The scale-up stage: place the pending pods, keep headroom in the room that is left, and launch or cancel to match."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.scale_up.backstop import Backstop
from gpuscaler.decide.scale_up.cancel import cancel_timed_out, cancel_undelivered
from gpuscaler.decide.scale_up.gangs.timeouts import GangTimeouts, gang_timeouts
from gpuscaler.decide.scale_up.headroom import keep_headroom
from gpuscaler.decide.scale_up.launches import launches, planned_pods
from gpuscaler.decide.scale_up.pods import place_pods
from gpuscaler.decide.scale_up.request_usage import count_usage
from gpuscaler.decide.scale_up.requests import serve_requests
from gpuscaler.decide.scale_up.second_round import deferred_at
from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.decide.view.node_matching import recent_launches
from gpuscaler.model.actions import Cancel, Launch, Start
from gpuscaler.model.bus_event import BusEvent
from gpuscaler.model.plan import Finding, Memory, PodReport, Verdict
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why


@dataclass(frozen=True)
class ScaleUp:
    actions: tuple[Cancel | Launch | Start, ...]
    findings: tuple[Finding, ...]
    pods: tuple[PodReport, ...]
    """The verdicts on the pods that have no node."""
    reports: tuple[PodReport, ...]
    """Those, and the verdicts on the displaced pods."""
    fitting: frozenset[str]
    """The keys of the pods, displaced ones too, that a ready node has room for."""
    wanted: Mapping[str, str]
    """By node, the key of a pod that is meant for it."""
    reserved: Mapping[str, Why]
    """By node, the gang, headroom or capacity request that keeps it. The message continues "it is kept by ..."."""
    surplus: frozenset[str]
    """The empty nodes that headroom gives up, to come within `maxHourlyCost`."""
    bus_events: tuple[BusEvent, ...]
    timeouts: GangTimeouts
    room: Placement
    """What is left free. Fork it before placing anything."""
    memory: Memory


def scale_up(view: ClusterView, displaced: Sequence[Pod]) -> ScaleUp:
    """Decide on the pending pods, and on the `displaced` ones that are about to lose their node."""
    backstop = Backstop(view)
    placed = place_pods(view, displaced, backstop.held)
    placement, reports = placed.placement, placed.reports
    wanted = {report.node: report.name for report in reports if report.node}
    usages = list(count_usage(view, reports))
    unmet = [usage.request for usage in usages if usage.left]
    headroom = keep_headroom(placement, wanted.keys(), placed.unaffordable, unmet)
    requests = serve_requests(placement, usages, wanted.keys(), headroom)
    timeouts = gang_timeouts(view, placed.gangs)
    growth, have_nodes = launches(placement, reports), {pod.key for pod in displaced}
    has_deferred = any(report.why.reason is Reason.SECOND_ROUND for report in reports)
    return ScaleUp(
        actions=(*cancel_undelivered(view), *cancel_timed_out(timeouts, placement), *growth),
        findings=(*headroom.findings, *requests.findings, *timeouts.findings, *backstop.findings(reports)),
        pods=tuple(report for report in reports if report.name not in have_nodes),
        reports=reports,
        fitting=frozenset(report.name for report in reports if report.verdict is Verdict.FITS),
        wanted=wanted,
        reserved=placement.reserved,
        surplus=headroom.surplus,
        bus_events=requests.bus_events,
        timeouts=timeouts,
        room=placement,
        memory=Memory(
            planned_pods=planned_pods(placement),
            deferred_at=deferred_at(view) or (view.snapshot.now if has_deferred else None),
            gangs=timeouts.records,
            requests=requests.progress,
            scheduler_mismatches=placed.mismatches,
            launch_counts=backstop.counts_after(reports),
            launched=recent_launches(view.snapshot, [action.group for action in growth if isinstance(action, Launch)]),
        ),
    )


def with_more_launches(growth: ScaleUp, placement: Placement) -> ScaleUp:
    """Return the scale-up with the launches of `placement`, which is a fork of its room."""
    if placement.launched == growth.room.launched:
        return growth
    cancels = [action for action in growth.actions if isinstance(action, Cancel)]
    actions = launches(placement, growth.reports)
    groups = [action.group for action in actions if isinstance(action, Launch)]
    memory = growth.memory | Memory(launched=recent_launches(placement.view.snapshot, groups))
    return replace(growth, actions=(*cancels, *actions), memory=memory)
