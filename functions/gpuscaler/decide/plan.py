"""The one decision. The functions, `plan` and `replay` all call it, so a snapshot gives the same plan anywhere."""

from gpuscaler.decide.pools import survey
from gpuscaler.decide.scale_up import scale_up
from gpuscaler.model.plan import Finding, Plan, PodReport, Severity, Verdict, Why
from gpuscaler.model.settings import Settings
from gpuscaler.model.snapshot import Snapshot


def decide(snapshot: Snapshot, settings: Settings) -> Plan:
    view = survey(snapshot, settings)
    up = scale_up(view)
    findings = [finding for pool in view.pools for finding in pool.findings]
    pods = list(up.pods)
    for each in snapshot.cluster.unreadable + snapshot.account.unreadable:
        why = Why("Unreadable", f"{each.kind} {each.name} cannot be read, and is passed over: {each.cause}")
        findings.append(Finding(f"{each.kind.lower()}/{each.name}", Severity.ERROR, why))
        if each.kind == "Pod" and not each.host:
            pods.append(PodReport(each.name, Verdict.BLOCKED, why))
    return Plan(
        groups=tuple(pool.report() for pool in view.pools),
        actions=up.launches,
        pods=tuple(sorted(pods, key=lambda pod: pod.name)),
        nodes=tuple(member.report() for member in view.members),
        findings=tuple(findings),
        loads=up.loads,
    )
