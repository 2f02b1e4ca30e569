"""The one sequence by which an instance is taken out, whatever the reason: taint, wait, evict, wait, end."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from gpuscaler.decide.members import Member
from gpuscaler.decide.pools import View
from gpuscaler.model import marks
from gpuscaler.model.actions import DeleteNode, Purpose, Restore, Step
from gpuscaler.model.pod import Pod
from gpuscaler.model.why import Why
from gpuscaler.model.words import some

DRAIN_LIMIT = timedelta(minutes=10)
TAINT_SEEN = timedelta(seconds=3)
"""By then the scheduler has seen the taint, and any binding that it had begun has landed."""


def next_drain_step(
    member: Member, purpose: Purpose, evict: Sequence[Pod], overdue: bool, awaited: Sequence[Pod]
) -> tuple[Step, str]:
    """Return the step that is due, and its description."""
    since, left = member.timer(marks.LEAVING_SINCE), member.tenants or awaited
    if member.node and (member.purpose is not purpose or since is None):
        return Step.TAINT, "taint it"
    if since and member.now - since < TAINT_SEEN:
        return Step.WAIT, "wait for the scheduler to see the taint"
    if evict and not overdue:
        return Step.EVICT, f"evict {some([pod.key for pod in evict])}"
    if left and not overdue:
        return Step.WAIT, f"wait for {some([pod.key for pod in left])} to leave"
    return Step.TERMINATE, "terminate it"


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
