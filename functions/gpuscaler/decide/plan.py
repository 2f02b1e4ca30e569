"""The one decision. The functions, `plan` and `replay` all call it, so a snapshot gives the same plan anywhere."""

from gpuscaler.decide.cancel import cancel, unprotect
from gpuscaler.decide.notices import pod_notices
from gpuscaler.decide.peer import label_nodes
from gpuscaler.decide.scale_up import scale_up
from gpuscaler.decide.survey import survey
from gpuscaler.decide.tags import retag
from gpuscaler.model.plan import Action, Finding, Plan, PodReport, Severity, Verdict
from gpuscaler.model.settings import Settings
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.why import Why


def decide(snapshot: Snapshot, settings: Settings) -> Plan:
    view = survey(snapshot, settings)
    seating = scale_up(view)
    findings = [finding for pool in view.pools for finding in pool.findings]
    actions: list[Action] = [action for pool in view.pools for action in cancel(pool)]
    actions += [*seating.launches(), *(action for pool in view.pools for action in unprotect(pool, view))]
    for step in (label_nodes, retag):
        for result in (result for pool in view.pools for result in step(pool)):
            if isinstance(result, Finding):
                findings.append(result)
            else:
                actions.append(result)
    pods = list(seating.reports)
    for each in snapshot.cluster.unreadable + snapshot.account.unreadable:
        why = Why("Unreadable", f"{each.kind} {each.name} cannot be read, and is passed over: {each.cause}")
        findings.append(Finding(f"{each.kind.lower()}/{each.name}", Severity.ERROR, why))
        if each.kind == "Pod" and not each.host:
            pods.append(PodReport(each.name, Verdict.BLOCKED, why))
    return Plan(
        groups=tuple(pool.report() for pool in view.pools),
        actions=tuple(actions),
        pods=tuple(sorted(pods, key=lambda pod: pod.name)),
        nodes=tuple(member.report() for member in view.members),
        findings=tuple(findings),
        notices=tuple(pod_notices(seating.reports, snapshot)),
        loads=seating.loads(),
        backoffs=view.backoffs,
        standoffs=seating.standoffs.next,
        protected=tuple(member.instance.id for member in view.members if member.protected_by_us),
        learned={pool.name: pool.learned for pool in view.pools if pool.learned},
    )
