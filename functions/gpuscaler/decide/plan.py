"""The one decision. The functions, `plan` and `replay` all call it, so a snapshot gives the same plan anywhere."""

from collections import Counter
from collections.abc import Iterator

from gpuscaler.decide.cancel import cancel, unprotect
from gpuscaler.decide.headroom import keep_headroom
from gpuscaler.decide.interruption_notices import report_notices
from gpuscaler.decide.keepers import Budgets
from gpuscaler.decide.losses import Losses
from gpuscaler.decide.measures import measures
from gpuscaler.decide.notices import fault_notices, pod_notices
from gpuscaler.decide.peer import label_nodes
from gpuscaler.decide.releasing import Releases
from gpuscaler.decide.repacking import repacking
from gpuscaler.decide.repair import Repair
from gpuscaler.decide.scale_down import ScaleDown
from gpuscaler.decide.scale_up import scale_up
from gpuscaler.decide.seating import Seating
from gpuscaler.decide.steering import steer
from gpuscaler.decide.stopping import tend
from gpuscaler.decide.survey import survey
from gpuscaler.decide.tags import retag
from gpuscaler.decide.taking_out import leftovers
from gpuscaler.model.actions import Action, Launch
from gpuscaler.model.plan import Finding, Plan, PodReport, Severity, Verdict
from gpuscaler.model.settings import Settings
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.why import Why


def decide(snapshot: Snapshot, settings: Settings, advise: bool = False) -> Plan:
    """`advise` adds findings that take time and change no action."""
    view = survey(snapshot, settings)
    budgets = Budgets(snapshot.cluster)
    losses = Losses(view, budgets)
    seating, releases = scale_up(view, losses.demand)
    results: list[Action | Finding] = [finding for pool in view.pools for finding in pool.findings]
    for key in settings.unmatched([pool.name for pool in view.pools]):
        why = Why("UnknownGroup", f"the settings under groups.{key} match no opted-in Auto Scaling group")
        results.append(Finding("cluster", Severity.WARNING, why))
    results += keep_headroom(seating)
    results += _steps(seating, releases, losses, budgets)
    results += (each for member in view.members for each in report_notices(member, snapshot))
    results += repacking(view) if advise else []
    have_nodes = {pod.key for pod in losses.demand}
    pods = [report for report in seating.reports if report.name not in have_nodes]
    for each in snapshot.cluster.unreadable + snapshot.account.unreadable:
        why = Why("Unreadable", f"{each.kind} {each.name} cannot be read, and is passed over: {each.cause}")
        results.append(Finding(f"{each.kind.lower()}/{each.name}", Severity.ERROR, why))
        if each.kind == "Pod" and not each.host:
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
        measures=measures(view, pods, results),
        loads=seating.loads(),
        gangs=releases.records,
        backoffs=view.backoffs,
        standoffs=seating.standoffs.next,
        protected=tuple(member.instance.id for member in view.members if member.protected_by_us),
        learned={pool.name: pool.learned for pool in view.pools if pool.learned},
    )


def _steps(seating: Seating, releases: Releases, losses: Losses, budgets: Budgets) -> Iterator[Action | Finding]:
    """In the order in which they are to be taken: what pods wait for comes first."""
    view = seating.view
    for pool in view.pools:
        yield from cancel(pool)
    yield from releases.decide()
    growth = seating.launches()
    yield from growth
    for pool in view.pools:
        yield from label_nodes(pool)
    taken: Counter[str] = Counter()
    launches = {each.group: each.count for each in growth if isinstance(each, Launch)}
    yield from losses.decide(seating, launches, taken)
    yield from Repair(view, budgets, launches, taken).decide()
    yield from ScaleDown(seating, releases, budgets, taken).decide()
    starting = {getattr(each, "instance", None) for each in growth}
    for pool in view.pools:
        yield from (each for each in tend(pool, view.snapshot.now) if getattr(each, "instance", "") not in starting)
        yield from unprotect(pool, view)
        yield from retag(pool)
    yield from leftovers(view)
    yield from steer(view)
