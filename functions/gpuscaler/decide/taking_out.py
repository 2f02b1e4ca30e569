"""The one sequence by which an instance is taken out, whatever the reason: taint, wait, evict, wait, end."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from gpuscaler.decide.keepers import tenants
from gpuscaler.decide.members import Member
from gpuscaler.decide.pools import View
from gpuscaler.model import marks
from gpuscaler.model.actions import DeleteNode, Move, Purpose, Restore, Step, Stop
from gpuscaler.model.pod import Pod
from gpuscaler.model.why import Why
from gpuscaler.model.words import some

TAINT_SEEN = timedelta(seconds=3)
"""By then the scheduler has seen the taint, and any binding that it had begun has landed."""


def next_move(
    kind: type[Move],
    member: Member,
    purpose: Purpose,
    why: Why,
    now: datetime,
    evict: Sequence[Pod],
    *,
    overdue: bool = False,
    decrement: bool = True,
    awaited: Sequence[Pod] = (),
) -> Move:
    """`overdue` ends the instance with the pods that are still on it. `awaited` are waited for however long stuck."""
    since, left = member.timer(marks.LEAVING_SINCE), tenants(member, now) or awaited
    if member.node and (member.purpose is not purpose or since is None):
        step, doing = Step.TAINT, "taint it"
    elif since and now - since < TAINT_SEEN:
        step, doing = Step.WAIT, "wait for the scheduler to see the taint"
    elif evict and not overdue:
        step, doing = Step.EVICT, f"evict {some([pod.key for pod in evict])}"
    elif left and not overdue:
        step, doing = Step.WAIT, f"wait for {some([pod.key for pod in left])} to leave"
    elif kind is Stop:
        step, doing = Step.STANDBY, "put it on standby"
    else:
        step, doing = Step.TERMINATE, "terminate it" + ("" if decrement else ", for its group to replace")
    return kind(
        group=member.group.name,
        instance=member.instance.id,
        node=member.node.name if member.node else None,
        step=step,
        why=Why(why.reason, f"{why.message}: {doing}"),
        purpose=purpose,
        evict=tuple(pod.key for pod in evict) if step is Step.EVICT else (),
        despite=tuple(pod.uid or pod.key for pod in member.pods if not pod.is_daemon),
        decrement=decrement,
    )


def leftovers(view: View) -> Iterator[DeleteNode | Restore]:
    """Nodes that carry our taint and belong to no instance of ours any more."""
    groups = {member.name: member for member in view.members}
    for node in view.snapshot.cluster.nodes:
        if not any(taint.key in marks.OUR_TAINTS for taint in node.taints):
            continue
        member, power = groups.get(node.name), view.snapshot.account.strays.get(node.instance)
        power = member.instance.power if member else power
        # EC2 forgets an instance some time after its end; but it does not know another account's either.
        if power in ("shutting-down", "terminated") or (power is None and not node.ready):
            why = Why("InstanceGone", f"delete the Node {node.name}, whose instance is gone")
            yield DeleteNode(member.group.name if member else None, node.name, why)
        elif power == "running" and not member and not view.snapshot.account.unreadable:
            yield Restore(None, node.name, Why("NotInScaleMode", f"give {node.name} back: its group is no longer ours"))
