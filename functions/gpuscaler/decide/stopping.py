"""Which instances may be stopped, and which stopped ones may be started.

One that an operator put on standby and stopped has no heading tag: it may be started, but is never aged out.
"""

from datetime import datetime, timedelta
from typing import TypeVar

from gpuscaler.decide.members import Member
from gpuscaler.decide.pools import Pool
from gpuscaler.model.actions import Move, Start, Step
from gpuscaler.model.group import Group, Heading
from gpuscaler.model.marks import CLUSTER_TAG
from gpuscaler.model.why import Why
from gpuscaler.model.words import duration

M = TypeVar("M", bound=Move)

START_LIMIT = timedelta(minutes=2)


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
        if each.instance.heading in (Heading.STOP, None) and _is_reusable(each) and not why_spent(pool, each, now)
    ]


def start(member: Member, why: Why) -> Start:
    return standby_step(Start, member, Step.BOOT, why.reason, why.message)


def _is_reusable(member: Member) -> bool:
    return member.instance.current and member.instance.type in member.group.types


def why_spent(pool: Pool, member: Member, now: datetime) -> str | None:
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


def standby_step(kind: type[M], member: Member, step: Step, reason: str, message: str) -> M:
    node = member.node.name if member.node else None
    return kind(member.group.name, member.instance.id, node, step, Why(reason, message), decrement=False)
