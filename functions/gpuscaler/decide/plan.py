"""The one decision. The functions, `plan` and `replay` all call it, so a snapshot gives the same plan anywhere."""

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
    up = scale_up(view)
    findings = [finding for pool in view.pools for finding in pool.findings]
    actions: list[Action] = list(up.launches)
    for step in (label_nodes, retag):
        for result in (result for pool in view.pools for result in step(pool)):
            if isinstance(result, Finding):
                findings.append(result)
            else:
                actions.append(result)
    pods = list(up.pods)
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
        loads=up.loads,
        learned={pool.name: pool.learned for pool in view.pools if pool.learned},
    )
