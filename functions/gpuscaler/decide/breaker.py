"""Stops a group whose nodes keep failing from launching more.

Each node's outcome is kept in the order of the launches, and not of the verdicts: a failure takes longer to show than a
success, so a few bad boots in a large burst would otherwise look like a run.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import takewhile
from typing import NamedTuple

from gpuscaler.decide.members import Member
from gpuscaler.model.group import Group
from gpuscaler.model.marks import UNHEALTHY_SINCE
from gpuscaler.model.plan import NodeState
from gpuscaler.model.state import Outcome, Record
from gpuscaler.model.why import Why
from gpuscaler.model.words import clock_time

FAILURES = 3
FIRST_PAUSE = timedelta(minutes=30)
PROOF = timedelta(minutes=5)
"""The age at which a usable node is a success. A bad driver can look well for the first minutes.
A node that has worked must be NotReady for as long to be a failure."""
_MOST_DOUBLINGS = 4
_KEPT = 6
_FORGIVEN_AFTER = timedelta(hours=1)


class Breaker(NamedTuple):
    record: Record
    why_open: Why | None = None
    """The message continues "the group ..."."""
    half_open: bool = False
    """Whether it may have one node, on trial."""


def breaker(group: Group, members: Sequence[Member], earlier: Record | None, now: datetime) -> Breaker:
    record = (
        earlier
        if earlier and earlier.revision == group.revision
        else Record(revision=group.revision, last_good=earlier.last_good if earlier else None)
    )
    outcomes = {each.instance: each for each in record.outcomes}
    for member in members:
        if member.instance.current and (outcome := _outcome(member, outcomes.get(member.instance.id))):
            outcomes[outcome.instance] = outcome
    ordered = sorted(outcomes.values(), key=lambda each: (each.at, each.instance), reverse=True)[:_KEPT]
    good = next((each for each in ordered if not each.fault), None)
    record = record.but(outcomes=tuple(ordered), last_good=good or record.last_good)
    run = list(takewhile(lambda each: each.fault, ordered))
    if len(run) < FAILURES:
        forgiven = good is not None and now - good.at > _FORGIVEN_AFTER
        return Breaker(record.but(until=None, opened=0 if forgiven else record.opened))
    if record.until is None or run[0].at >= record.until:
        record = record.but(
            until=now + FIRST_PAUSE * 2 ** min(record.opened, _MOST_DOUBLINGS), opened=record.opened + 1
        )
    on_trial = group.undelivered or any(_is_unproved(member) for member in members)
    until = record.until or now
    if now >= until and not on_trial:
        return Breaker(record, half_open=True)
    outlook = (
        "One node is on trial"
        if now >= until
        else f"One more is tried at {clock_time(until, now)}, or when its template changes"
    )
    return Breaker(record, Why("BreakerOpen", f"{_summary(run, record.last_good, now)}. {outlook}"))


def _outcome(member: Member, earlier: Outcome | None) -> Outcome | None:
    node, since = member.node, member.timer(UNHEALTHY_SINCE)
    failed = member.sick and (
        member.never_worked or member.why.reason != "NotReady" or bool(since and member.now - since >= PROOF)
    )
    if not failed and not (member.works and member.now - member.began >= PROOF):
        return None
    traits = {"image": member.instance.image, "template version": member.instance.template_version}
    traits |= {"kernel": node.kernel, "driver": node.driver} if node else {}
    at = member.began
    if failed and earlier and earlier.fault:
        at = earlier.at
    elif failed and not member.never_worked and member.group.size <= member.group.minimum:
        at = member.now  # The group replaces what we end, so even an old node's failure must count.
    fault = member.why.message.partition(") ")[2][:400] if failed else ""
    return Outcome(
        instance=member.instance.id, at=at, fault=fault, traits={key: value for key, value in traits.items() if value}
    )


def _is_unproved(member: Member) -> bool:
    return member.state is NodeState.STARTING or (member.works and member.now - member.began < PROOF)


def _summary(run: Sequence[Outcome], good: Outcome | None, now: datetime) -> str:
    shared = {key: value for key, value in run[0].traits.items() if all(each.traits.get(key) == value for each in run)}
    count = f"{len(run)}{' or more' * (len(run) == _KEPT)}"
    parts = [f"has had {count} nodes fail in a row. The last {run[0].fault}"]
    parts += [f"They share {_listed(shared)}"] if shared else []
    parts += (
        [
            f"The last that worked was launched at {clock_time(good.at, now)}"
            + (f", with {_listed(good.traits)}" if good.traits else "")
        ]
        if good
        else ["None has been seen to work"]
    )
    return ". ".join(parts)


def _listed(traits: dict[str, str]) -> str:
    return ", ".join(f"{key} {value}" for key, value in traits.items())
