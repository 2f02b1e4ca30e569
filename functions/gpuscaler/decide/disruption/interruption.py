"""Instances that EC2 is about to take. Their pods are demand at once, and they go by the usual sequence.

Ending one ourselves, with a decrement, keeps its group from replacing a node that we have replaced already. A
scheduled event may be weeks away, so until its last hour a pod moves only if it may, and only once it has a place.
"""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from datetime import timedelta

from gpuscaler.decide.disruption.evidence import why_not_evictable
from gpuscaler.decide.disruption.gate import Gate, Kept, Removal, why_system_pod
from gpuscaler.decide.disruption.pdbs import PdbTracker
from gpuscaler.decide.members import Member, is_control_plane, why_do_not_disrupt
from gpuscaler.decide.pools import View
from gpuscaler.model import marks
from gpuscaler.model.actions import Action, Evidence, Grounds, Mark, Purpose, Restore, Step
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.pod import Pod
from gpuscaler.model.why import Why
from gpuscaler.model.words import clock_time, hourly
from gpuscaler.wire.fields import stamp

_LAST_MOMENT = timedelta(seconds=30)
"""Before EC2 ends an interrupted instance, when we do."""
_LAST_CALL = timedelta(hours=1)
_REASONS = {
    Purpose.INTERRUPTED: "SpotInterruption",
    Purpose.RETIRING: "ScheduledEvent",
    Purpose.EXPIRING: "ReservationEnding",
}


@dataclass(frozen=True)
class Interruption:
    member: Member
    movers: tuple[Pod, ...]
    """The pods that may leave the node now."""
    keeper: Why | None = None
    """What keeps the others until the last hour."""


def find_interruptions(view: View) -> dict[str, Interruption]:
    """Return, by instance, those that EC2 will take."""
    pdbs = PdbTracker(view.snapshot.cluster)
    members = (member for pool in view.pools if pool.is_ours for member in pool.members if member.doom)
    return {member.instance.id: _interruption(member, pdbs) for member in members}


def displaced_pods(interruptions: Mapping[str, Interruption], view: View) -> list[Pod]:
    """Return the pods that need another node. One that is being deleted is left out: its replacement is the demand."""
    pods = (pod for each in interruptions.values() for pod in each.movers)
    return [pod for pod in pods if pod.owner and view.work.includes(pod) and pod.wants_device(view.declared)]


def drain_interrupted(
    view: View, gate: Gate, interruptions: Mapping[str, Interruption], placed: Set[str]
) -> Iterator[Action | Kept]:
    """`placed` are the keys of the pods that a ready node has room for."""
    for pool in view.pools:
        for member in pool.members:
            if interruption := interruptions.get(member.instance.id):
                yield from _drain(interruption, gate, placed)
            elif member.purpose in _REASONS:
                cause = "its event is over" if pool.is_ours else "it is no longer ours"
                yield Restore(pool.name, member.name, Why("EventOver", f"give {member.name} back: {cause}"))


def _has_time(member: Member) -> bool:
    return member.doom is Purpose.RETIRING and (member.ends is None or member.ends - member.now > _LAST_CALL)


def _interruption(member: Member, pdbs: PdbTracker) -> Interruption:
    pods = [pod for pod in member.tenants if not pod.deleting and not is_control_plane(member.node, member.pods)]
    if not _has_time(member):
        return Interruption(member, tuple(pods))
    if why := why_do_not_disrupt(member.node, member.pods):
        return Interruption(member, (), why)
    if member.protected_by_user:
        return Interruption(member, (), Why("ScaleInProtected", "its scale-in protection"))
    if member.group.updating or member.cordoned:
        return Interruption(member, (), Why("GroupChanging", "whoever is working on it"))
    movers, keeper = [], None
    for pod in pods:
        if why := why_not_evictable(pod) or why_system_pod(pod, pdbs) or pdbs.why_not([pod]):
            keeper = keeper or why
        else:
            pdbs.spend([pod])
            movers.append(pod)
    return Interruption(member, tuple(movers), keeper)


def _drain(interruption: Interruption, gate: Gate, placed: Set[str]) -> Iterator[Action | Kept]:
    member, evict, now = interruption.member, interruption.movers, interruption.member.now
    doom = member.doom or Purpose.RETIRING
    fate = f"EC2 will take{f' at {clock_time(member.ends, now)}' if member.ends else ''}"
    fate += ", as its Capacity Block ends" if doom is Purpose.EXPIRING else ""
    if _has_time(member):
        evict = tuple(pod for pod in evict if pod.key in placed or pod not in member.work)
    removal = Removal(
        member,
        doom,
        Why(_REASONS[doom], f"remove {member.name}, which {fate}"),
        Grounds(Evidence.INTERRUPTION),
        evict,
        overdue=doom is not Purpose.RETIRING and (member.ends or now) - now <= _LAST_MOMENT,
    )
    cause = f"({hourly(member.price)}), which {fate},"
    if refusal := gate.why_refused(removal):
        yield Kept(member, cause, refusal)
        return
    if member.node and member.ends and member.ends != member.timer(marks.ENDS_AT, future=True):
        why = Why("Doomed", f"note when EC2 will take {member.name}")
        yield Mark(member.group.name, member.name, why, annotations=Frozen({marks.ENDS_AT: stamp(member.ends)}))
    if keeper := interruption.keeper:
        yield Kept(member, cause, Why(keeper.reason, f"{keeper.message}, until the hour before"))
    # Its group would launch a replacement into the block's last minutes.
    same_block = doom is Purpose.EXPIRING and member.group.reservation == member.instance.reservation
    may_terminate = not keeper and not (same_block and gate.would_be_replaced(member))
    if (move := gate.grant(removal)).step is not Step.TERMINATE or may_terminate:
        yield move
