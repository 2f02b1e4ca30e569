"""Stopped instances: who may be stopped, and each one's next step.

A group replaces an InService instance that is stopped, so it goes on standby first. A tag on the instance says which
way it is going. One that an operator put on standby and stopped has no tag: it may be started, but is never aged out.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import TypeVar

from gpuscaler.decide.keepers import tenants
from gpuscaler.decide.members import Member
from gpuscaler.decide.pools import Pool
from gpuscaler.model.actions import Action, DeleteNode, Move, Remove, Restore, Start, Step, Stop
from gpuscaler.model.group import Group, Heading
from gpuscaler.model.marks import CLUSTER_TAG
from gpuscaler.model.plan import Finding, Severity
from gpuscaler.model.why import Why
from gpuscaler.model.words import duration

M = TypeVar("M", bound=Move)

START_LIMIT = timedelta(minutes=2)
_STANDBY_LIMIT = timedelta(minutes=10)


def why_no_stopping(group: Group) -> str | None:
    if group.spot or group.mixes_markets:
        return "its spot instances cannot be stopped"
    if group.managed:
        return "EKS does not expect a managed node group's instances to be on standby"
    if not group.tags_instances:
        return f"IAM needs {CLUSTER_TAG} on its instances; set PropagateAtLaunch on that tag"
    return None


def may_stop(pool: Pool, member: Member, planned: int) -> bool:
    held = sum(each.instance.set_aside and each.instance.heading is Heading.STOP for each in pool.members)
    wanted = pool.settings.scale_down == "stop" and held + planned < pool.settings.max_stopped
    return wanted and not why_no_stopping(pool.group) and _is_reusable(member) and not member.instance.lacks_cluster_tag


def startable(pool: Pool, now: datetime) -> list[Member]:
    if pool.settings.scale_down != "stop" or why_no_stopping(pool.group):
        return []
    stopped = [
        each for each in pool.members if (each.instance.lifecycle, each.instance.power) == ("Standby", "stopped")
    ]
    return [
        each
        for each in stopped
        if each.instance.heading in (Heading.STOP, None) and _is_reusable(each) and not _why_spent(pool, each, now)
    ]


def start(member: Member, why: Why) -> Start:
    return _step(Start, member, Step.BOOT, why.reason, why.message)


def tend(pool: Pool, now: datetime) -> Iterator[Action | Finding]:
    """Take each instance that is on its way to or from a stop one step further."""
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
            yield _step(Start, member, Step.SETTLE, "InService", f"note that {instance.id} is in service")
        elif instance.lifecycle != "Standby":
            continue
        elif instance.power == "stopped" and (
            cause := _why_spent(pool, member, now) or (member in surplus and "is over maxStopped")
        ):
            yield _step(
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
        if tenants(member, member.now):
            yield from _stranded(pool, member, "it has pods, and can neither stop nor rejoin its group")
        else:
            yield _step(
                Remove, member, Step.TERMINATE, "StrandedOnStandby", f"remove {instance.id}, which is stuck on standby"
            )
    elif instance.heading is Heading.STOP:
        if instance.power == "running" and (node is None or member.purpose_marked):
            yield _step(Stop, member, Step.HALT, "Idle", f"stop {instance.id}, which is on standby")
        elif instance.power == "running":
            yield _step(
                Start, member, Step.REJOIN, "InUse", f"take {instance.id} off standby, since its taint was lifted"
            )
        elif node:
            yield DeleteNode(
                pool.name, node.name, Why("InstanceStopped", f"delete the Node {node.name}, which is stopped")
            )
    elif instance.power == "stopped":
        yield _step(Start, member, Step.BOOT, "PodsPending", f"start {instance.id}")
    elif instance.power == "running":
        yield _step(Start, member, Step.REJOIN, "PodsPending", f"take {instance.id} off standby, now that it runs")


def _is_reusable(member: Member) -> bool:
    return member.instance.current and member.instance.type in member.group.types


def _why_spent(pool: Pool, member: Member, now: datetime) -> str | None:
    instance = member.instance
    age = now - (instance.heading_since or now)
    if instance.heading is Heading.SPENT or (instance.heading is Heading.START and age > START_LIMIT):
        return "could not be started"
    if instance.heading is Heading.START:
        return None
    if not _is_reusable(member):
        return "came from an earlier template"
    if pool.settings.scale_down != "stop":
        return "its group no longer keeps"
    return f"has been stopped for {duration(age)}" if age > pool.settings.max_stopped_age else None


def _step(kind: type[M], member: Member, step: Step, reason: str, message: str) -> M:
    node = member.node.name if member.node else None
    return kind(member.group.name, member.instance.id, node, step, Why(reason, message), decrement=False)
