"""Instances that EC2 is about to take. Their pods are demand at once, and they go by the usual sequence.

Ending one ourselves, with a decrement, keeps its group from replacing a node that we have replaced already.
"""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta

from gpuscaler.decide.keepers import forbidding, tenants
from gpuscaler.decide.members import Member
from gpuscaler.decide.pools import View
from gpuscaler.decide.taking_out import next_move
from gpuscaler.model import marks
from gpuscaler.model.actions import Action, Mark, Purpose, Remove, Restore
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.pod import Pod
from gpuscaler.model.why import Why
from gpuscaler.model.words import clock_time
from gpuscaler.wire.fields import stamp

_LAST_MOMENT = timedelta(seconds=30)
"""Before EC2 ends an interrupted instance, when we do."""
_LAST_CALL = timedelta(hours=1)
"""Before a scheduled event, when even pods that must not be disrupted are asked to leave."""


def doomed_pods(member: Member, now: datetime) -> list[Pod]:
    """Those to evict now. One that is being deleted is left out: its owner's replacement is the demand."""
    pods = [pod for pod in tenants(member, now) if not pod.deleting]
    if member.doom is Purpose.RETIRING and (member.ends is None or member.ends - now > _LAST_CALL):
        pinned = member.node and forbidding(member.node.annotations)
        return [pod for pod in pods if pod.owner and not pinned and not forbidding(pod.annotations)]
    return pods if member.doom else []


def take_out_doomed(view: View, launches: dict[str, int], taken: Counter[str]) -> Iterator[Action]:
    now = view.snapshot.now
    for pool in view.pools:
        for member in pool.members:
            if not member.doom:
                continue
            if not pool.is_ours:
                if member.purpose:
                    yield Restore(
                        pool.name, member.name, Why("NotInScaleMode", f"give {member.name} back: it is no longer ours")
                    )
                continue
            if member.node and member.ends and member.ends != member.timer(marks.ENDS_AT, future=True):
                why = Why("Doomed", f"note when EC2 will take {member.name}")
                yield Mark(pool.name, member.name, why, annotations=Frozen({marks.ENDS_AT: stamp(member.ends)}))
            when = f" at {clock_time(member.ends, now)}" if member.ends else ""
            interrupted = member.doom is Purpose.INTERRUPTED
            why = Why(
                "SpotInterruption" if interrupted else "ScheduledEvent",
                f"remove {member.name}, which EC2 will take{when}",
            )
            overdue = interrupted and (member.ends or now) - now <= _LAST_MOMENT
            decrement = pool.group.size + launches.get(pool.name, 0) - taken[pool.name] > pool.group.minimum
            # A group that rebalances has launched a replacement above its desired size already.
            decrement &= pool.group.placed <= pool.group.desired or pool.name in launches
            taken[pool.name] += decrement
            yield next_move(
                Remove, member, member.doom, why, now, doomed_pods(member, now), overdue=overdue, decrement=decrement
            )
