"""The one decision. The functions, `plan` and `replay` all call it, so a snapshot gives the same plan anywhere."""

from collections.abc import Iterator, Mapping

from gpuscaler.decide.backstop import Backstop
from gpuscaler.decide.cancel import cancel
from gpuscaler.decide.disruption.drain import leftovers
from gpuscaler.decide.disruption.gate import Gate, Kept
from gpuscaler.decide.disruption.interruption import Interruption, displaced_pods, drain_interrupted, find_interruptions
from gpuscaler.decide.disruption.repair import repair
from gpuscaler.decide.disruption.scale_down import ScaleDown
from gpuscaler.decide.disruption.standby import advance_standby
from gpuscaler.decide.headroom import keep_headroom
from gpuscaler.decide.interruption_notices import report_notices
from gpuscaler.decide.measures import measures
from gpuscaler.decide.node_health import delete_refused_pods, note_health
from gpuscaler.decide.node_matching import recent_launches
from gpuscaler.decide.notices import fault_notices, pod_notices
from gpuscaler.decide.peer import label_nodes
from gpuscaler.decide.protection import lifetime_findings, protect, unprotect
from gpuscaler.decide.releasing import Releases
from gpuscaler.decide.repacking import repacking
from gpuscaler.decide.scale_up import scale_up
from gpuscaler.decide.seating import Seating
from gpuscaler.decide.steering import steer
from gpuscaler.decide.stranded import failing_actions, unused_nodes
from gpuscaler.decide.survey import survey
from gpuscaler.decide.tags import retag
from gpuscaler.model.actions import Action, Launch, Move, Step
from gpuscaler.model.plan import Finding, Plan, PodReport, Severity, Verdict
from gpuscaler.model.settings import Settings
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.why import Why


def decide(snapshot: Snapshot, settings: Settings, advise: bool = False) -> Plan:
    """`advise` adds findings that take time and change no action."""
    view = survey(snapshot, settings)
    interruptions = find_interruptions(view)
    displaced = displaced_pods(interruptions, view)
    backstop = Backstop(view)
    seating, releases = scale_up(view, displaced, backstop.held)
    results: list[Action | Finding] = [finding for pool in view.pools for finding in pool.findings]
    for key in settings.unmatched([pool.name for pool in view.pools]):
        why = Why("UnknownGroup", f"the settings under groups.{key} match no opted-in Auto Scaling group")
        results.append(Finding("cluster", Severity.WARNING, why))
    results += keep_headroom(seating)
    steps = list(_steps(seating, releases, interruptions))
    unused = unused_nodes(view, [each for each in steps if isinstance(each, Kept)], releases.stalled)
    results += (each for each in steps if not isinstance(each, Kept))
    results += (*unused.findings, *failing_actions(view), *backstop.findings(seating.reports))
    results += (each for member in view.members for each in report_notices(member, snapshot))
    results += repacking(view) if advise else []
    have_nodes = {pod.key for pod in displaced}
    pods = [report for report in seating.reports if report.name not in have_nodes]
    for each in snapshot.cluster.unreadable + snapshot.account.unreadable:
        why = Why("Unreadable", f"{each.kind} {each.name} cannot be read, and is passed over: {each.cause}")
        results.append(Finding(f"{each.kind.lower()}/{each.name}", Severity.ERROR, why))
        if each.kind == "Pod" and not each.host and not each.bound:
            pods.append(PodReport(each.name, Verdict.BLOCKED, why))
    return Plan(
        groups=tuple(pool.report() for pool in view.pools),
        actions=tuple(each for each in results if not isinstance(each, Finding)),
        pods=tuple(sorted(pods, key=lambda pod: pod.name)),
        nodes=tuple(member.report() for member in view.members),
        findings=tuple(each for each in results if isinstance(each, Finding)),
        notices=(*fault_notices(view, pods), *pod_notices(pods, snapshot)),
        records={
            pool.name: pool.breaker.record
            for pool in view.pools
            if pool.breaker.record.outcomes or pool.breaker.record.last_good
        },
        measures=measures(view, pods, results, unused),
        launch_counts=backstop.counts_after(seating.reports),
        leaving=unused.leaving,
        launched=recent_launches(snapshot, [each.group for each in results if isinstance(each, Launch)]),
        loads=seating.loads(),
        gangs=releases.records,
        backoffs=view.backoffs,
        standoffs=seating.standoffs.next,
        protected=tuple(member.instance.id for member in view.members if member.protected_by_us),
        learned={pool.name: pool.learned for pool in view.pools if pool.learned},
    )


def _steps(
    seating: Seating, releases: Releases, interruptions: Mapping[str, Interruption]
) -> Iterator[Action | Finding | Kept]:
    """In the order in which they are to be taken: what pods wait for comes first."""
    view = seating.view
    for pool in view.pools:
        yield from cancel(pool)
    yield from releases.decide()
    growth = seating.launches()
    yield from growth
    for pool in view.pools:
        yield from label_nodes(pool)
    gate = Gate(view, {each.group: each.count for each in growth if isinstance(each, Launch)})
    placed = {report.name for report in seating.reports if report.verdict is Verdict.FITS}
    interrupted = list(drain_interrupted(view, gate, interruptions, placed))
    removals = [*repair(view, gate), *ScaleDown(seating, releases, gate).decide()]
    starting = {getattr(each, "instance", None) for each in growth}
    standby = [each for pool in view.pools for each in advance_standby(pool, gate, view.snapshot.now)]
    removals += (each for each in standby if getattr(each, "instance", "") not in starting)
    ending = {
        each.instance
        for each in (*interrupted, *removals)
        if isinstance(each, Move) and each.step in (Step.TERMINATE, Step.STANDBY)
    }
    yield from interrupted
    for pool in view.pools:
        yield from protect(pool, ending)
    yield from note_health(view)
    yield from removals
    yield from delete_refused_pods(view)
    for pool in view.pools:
        yield from unprotect(pool, view, ending)
        yield from lifetime_findings(pool)
        yield from retag(pool)
    yield from leftovers(view)
    yield from steer(view)
