"""Nodes that cost money and are neither working nor really leaving, and actions that keep failing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from gpuscaler.decide.disruption.gate import Kept
from gpuscaler.decide.members import Member
from gpuscaler.decide.pools import Pool, View
from gpuscaler.model import marks
from gpuscaler.model.plan import Finding, NodeState, Severity
from gpuscaler.model.pod import Pod
from gpuscaler.model.why import Why
from gpuscaler.model.words import duration, hourly, some

LEAVING_LIMIT = timedelta(minutes=15)
UNREADY_LIMIT = timedelta(hours=1)
"""How long a pod may hold a device without being Ready, as while it loads a model, and count as working."""
_MANY_RESTARTS = 15
FAILING_LIMIT = timedelta(minutes=2)
_PLANNED = ("AtMinimum", "RemovalsAtLimit", "Headroom", "HeldForGang")
_NO_ALARM = (*_PLANNED, "Wanted", "KeptForInspection", "NodeUnmatched", "Warmed")


@dataclass(frozen=True)
class Unused:
    members: tuple[Member, ...]
    """All that count in the idle cost."""
    stranded: tuple[Member, ...]
    """Those of them that neither a timer nor a setting accounts for."""
    findings: tuple[Finding, ...]
    leaving: Mapping[str, datetime]
    """By instance, when it was first seen leaving."""


def unused_nodes(view: View, kept: Sequence[Kept], stalled: Mapping[str, str]) -> Unused:
    """`stalled` gives, by pod, the gang that has long lacked members."""
    now, seen = view.snapshot.now, view.snapshot.state.leaving
    leaving = {
        member.instance.id: min(now, seen.get(member.instance.id, now))
        for member in view.members
        if member.state is NodeState.LEAVING and member.instance.billed
    }
    keepers = {each.member.instance.id: each.keeper for each in kept}
    unused, stranded, findings = [], [], list(map(_kept_finding, kept))
    for pool in view.pools:
        for member in pool.members:
            if not (why := _why_unused(member, leaving, stalled)):
                continue
            unused.append(member)
            keeper = keepers.get(member.instance.id)
            if keeper or not _will_be_dealt_with(pool, member):
                findings += [] if keeper else [_finding(member, why)]
                stranded += [member] if (keeper or member.why).reason not in _NO_ALARM and member.price != 0 else []
    return Unused(tuple(unused), tuple(stranded), tuple(findings), leaving)


def failing_actions(view: View) -> Iterator[Finding]:
    now, prices = view.snapshot.now, {member.instance.id: member.price for member in view.members}
    for subject, failed in sorted(view.snapshot.state.failed_actions.items()):
        if failed.count > 1 and now - failed.since >= FAILING_LIMIT:
            cost = f". It costs {hourly(prices[failed.instance])}" if failed.instance in prices else ""
            message = f"for {duration(now - failed.since)}, gpuscaler could not {failed.message}{cost}"
            yield Finding(subject.partition(" ")[2], Severity.ERROR, Why("ActionFailing", message))


def _why_unused(member: Member, leaving: Mapping[str, datetime], stalled: Mapping[str, str]) -> Why | None:
    """The message continues "the node ..."."""
    now = member.now
    if not member.instance.billed or member.state is NodeState.STARTING:
        return None
    if any(_may_be_working(pod, now) and pod.key not in stalled for pod in member.work):
        return None
    if member.state is NodeState.LEAVING:
        span = now - _leaving_since(member, leaving[member.instance.id])
        is_late = span > LEAVING_LIMIT or (member.why.reason == "RemovedByOthers" and not _tainted_at(member))
        return Why("NodeStranded", f"{member.why.message}, but has not gone in {duration(span)}") if is_late else None
    if gang := next((stalled[pod.key] for pod in member.work if pod.key in stalled), None):
        return Why("GangStalled", f"runs part of gang {gang}, which still lacks members")
    if member.state is NodeState.READY:
        pods = some(
            [
                f"{pod.key} (not Ready for {duration(pod.unready_for(now))}, {pod.restarts} restarts)"
                for pod in member.work
            ]
        )
        return Why("NodeStranded", f"is held by {pods}; delete what has finished or failed")
    return Why("NodeUnmatched" if member.why.reason == "NodeUnmatched" else "NodeStranded", member.why.message)


def _may_be_working(pod: Pod, now: datetime) -> bool:
    """Each restart makes a crash-looping pod Ready for a moment."""
    is_crash_looping = pod.runs_a_container is False and pod.restarts >= _MANY_RESTARTS
    return pod.unready_for(now) < UNREADY_LIMIT and not is_crash_looping


def _leaving_since(member: Member, first_seen: datetime) -> datetime:
    marked = None if member.instance.ending else member.timer(marks.LEAVING_SINCE) or _tainted_at(member)
    return min(first_seen, marked or first_seen)


def _tainted_at(member: Member) -> datetime | None:
    """Cluster Autoscaler writes the time into its taint's value."""
    for taint in member.node.taints if member.node else ():
        if taint.key in marks.PEER_REMOVAL_TAINTS and taint.value.isdecimal() and len(taint.value) <= 10:
            return datetime.fromtimestamp(int(taint.value), UTC)
    return None


def _will_be_dealt_with(pool: Pool, member: Member) -> bool:
    """Tell whether a timer runs for the node: ours, or that of the autoscaler whose group it is in."""
    is_repaired = pool.is_ours and member.instance.lifecycle == "InService" and not pool.group.updating
    return member.idle or (member.state is NodeState.UNHEALTHY and is_repaired)


def _finding(member: Member, why: Why) -> Finding:
    severity = Severity.ERROR if why.reason == "NodeUnmatched" else Severity.WARNING
    message = f"{member.name} of group {member.group.name} costs {hourly(member.price)}, and is kept. It {why.message}"
    return Finding(f"node/{member.name}", severity, Why(why.reason, message))


def _kept_finding(kept: Kept) -> Finding:
    severity = Severity.INFO if kept.keeper.reason in _PLANNED else Severity.WARNING
    message = f"{kept.member.name} {kept.cause} is kept by {kept.keeper.message}"
    return Finding(f"node/{kept.member.name}", severity, Why(kept.keeper.reason, message))
