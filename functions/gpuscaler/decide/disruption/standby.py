"""The next step of each instance that is on its way to or from a stop.

A group replaces an InService instance that is stopped, so it goes on standby first. A tag on the instance says which
way it is going.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from gpuscaler.decide.disruption.gate import Gate, Removal
from gpuscaler.decide.members import Member
from gpuscaler.decide.pools import Pool
from gpuscaler.decide.stopping import standby_step, why_spent
from gpuscaler.model.actions import Action, DeleteNode, Move, Purpose, Remove, Restore, Start, Step, Stop
from gpuscaler.model.group import Heading
from gpuscaler.model.plan import Finding, Severity
from gpuscaler.model.why import Why

_STANDBY_LIMIT = timedelta(minutes=10)


def advance_standby(pool: Pool, gate: Gate, now: datetime) -> Iterator[Action | Finding]:
    """Take each instance one step further. One that the gate would not let go is put back in service."""
    members = {member.instance.id: member for member in pool.members}
    for result in _next_steps(pool, now):
        if isinstance(result, Move) and result.step in (Step.HALT, Step.TERMINATE):
            member = members[result.instance]
            if member.instance.power == "running" and (
                keeper := gate.why_refused(Removal(member, Purpose.IDLE, result.why))
            ):
                yield from _stranded(pool, member, f"it is kept by {keeper.message}")
                continue
        yield result


def _next_steps(pool: Pool, now: datetime) -> Iterator[Action | Finding]:
    surplus = [each for each in pool.members if each.instance.set_aside and each.instance.heading is Heading.STOP]
    surplus = sorted(surplus, key=lambda each: each.instance.heading_since or now, reverse=True)[
        pool.settings.max_stopped :
    ]
    for member in pool.members:
        instance = member.instance
        if instance.ending or instance.heading in (None, Heading.UP):
            continue
        if not pool.is_ours:
            yield from _stranded(pool, member, "its group is no longer ours to change")
        elif instance.lifecycle == "InService" and not member.purpose:
            yield standby_step(Start, member, Step.SETTLE, "InService", f"note that {instance.id} is in service")
        elif instance.lifecycle != "Standby":
            continue
        elif instance.power == "stopped" and (
            cause := why_spent(pool, member, now) or (member in surplus and "is over maxStopped")
        ):
            yield standby_step(
                Remove, member, Step.TERMINATE, "StoppedTooLong", f"remove the stopped {instance.id}, which {cause}"
            )
        else:
            yield from _on_standby(pool, member)


def _stranded(pool: Pool, member: Member, cause: str) -> Iterator[Restore | Finding]:
    if (member.instance.lifecycle, member.instance.power) == ("Standby", "running"):
        message = f"{member.instance.id} is running on standby, and is billed: {cause}"
        yield Finding(f"node/{member.name}", Severity.WARNING, Why("StrandedOnStandby", message))
        if member.purpose_marked:
            yield Restore(pool.name, member.name, Why("StrandedOnStandby", f"give {member.name} back"))


def _on_standby(pool: Pool, member: Member) -> Iterator[Action | Finding]:
    instance, node = member.instance, member.node
    rejoins = instance.heading is not Heading.STOP or (node and not member.purpose_marked)
    cannot = pool.group.size >= pool.group.maximum if rejoins else True
    if instance.power == "running" and cannot and member.now - (instance.heading_since or member.now) > _STANDBY_LIMIT:
        if member.tenants:
            yield from _stranded(pool, member, "it has pods, and can neither stop nor rejoin its group")
        else:
            yield standby_step(
                Remove, member, Step.TERMINATE, "StrandedOnStandby", f"remove {instance.id}, which is stuck on standby"
            )
    elif instance.heading is Heading.STOP:
        if instance.power == "running" and (node is None or member.purpose_marked):
            yield standby_step(Stop, member, Step.HALT, "Idle", f"stop {instance.id}, which is on standby")
        elif instance.power == "running":
            yield standby_step(
                Start, member, Step.REJOIN, "InUse", f"take {instance.id} off standby, since its taint was lifted"
            )
        elif node:
            yield DeleteNode(
                pool.name, node.name, Why("InstanceStopped", f"delete the Node {node.name}, which is stopped")
            )
    elif instance.power == "stopped":
        yield standby_step(Start, member, Step.BOOT, "PodsPending", f"start {instance.id}")
    elif instance.power == "running":
        yield standby_step(
            Start, member, Step.REJOIN, "PodsPending", f"take {instance.id} off standby, now that it runs"
        )
