"""Backoff after launch failures: which groups, offerings and quotas are not tried, and until when."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from gpuscaler.decide.view.interruption_notices import why_not_believed
from gpuscaler.decide.view.reservations import came_too_early
from gpuscaler.model.failures import Cause, Failure, NoticeType, Quota, quota_of
from gpuscaler.model.formatting import clock_time
from gpuscaler.model.group import Group
from gpuscaler.model.reason import Reason
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.state import INTENT_LIFE, Backoff, State, zones_key
from gpuscaler.model.why import Why

_FIRST_BACKOFF = {
    Cause.SHORTAGE: timedelta(minutes=3),
    Cause.QUOTA: timedelta(minutes=10),
    Cause.BROKEN: timedelta(minutes=5),
    Cause.UNSUPPORTED: timedelta(hours=1),
}
_MAX_DOUBLINGS = 3
_FAILURE_MAX_AGE = timedelta(minutes=45)
"""How long a failure explains capacity that has not come."""
_SPOT_AT_RISK_FOR = timedelta(minutes=10)
_REMEMBERED = timedelta(hours=1)


def backoffs(snapshot: Snapshot) -> dict[str, Backoff]:
    """Return the stored backoffs, updated with each group's latest launch failure and with spot notices."""
    now = snapshot.now
    found = {key: backoff for key, backoff in snapshot.state.backoffs.items() if now < backoff.until + _REMEMBERED}
    for group in snapshot.account.groups:
        if not (failure := group.failure):
            continue
        stuck = is_stuck(snapshot.state.as_intended(group, now), snapshot.state, now)
        for key in _keys_for(group, failure):
            earlier = found.get(key)
            if earlier and failure.at <= earlier.at:
                continue
            # A failure during the backoff is a retry of the same request, so it does not lengthen the next one.
            strikes = earlier.strikes + (failure.at >= earlier.until) if earlier else 0
            until = (now if stuck else failure.at) + _FIRST_BACKOFF[failure.cause] * 2 ** min(strikes, _MAX_DOUBLINGS)
            if until > now:
                message = _explained(group, failure)
                found[key] = Backoff(at=failure.at, until=until, strikes=strikes, reason=failure.cause, message=message)
    for group in snapshot.account.groups:
        if (backoff := found.get(group_key(group))) and came_too_early(backoff.at, group, snapshot):
            del found[group_key(group)]
    return found | _spot_at_risk(snapshot)


def _spot_at_risk(snapshot: Snapshot) -> dict[str, Backoff]:
    """Return a backoff for each spot offering that EC2 is reclaiming.

    Such an offering is tried last, but is still tried.
    """
    interruption_notices = [
        notice
        for notice in snapshot.account.interruption_notices
        if notice.notice_type in (NoticeType.INTERRUPTION, NoticeType.REBALANCE)
    ]
    spot_at_risk = Backoff(
        at=snapshot.now, until=snapshot.now + _SPOT_AT_RISK_FOR, reason=Reason.SPOT_AT_RISK, message="EC2 wants it back"
    )
    instances = [
        instance
        for notice in interruption_notices
        for group in snapshot.account.groups
        for instance in group.instances
        if instance.id == notice.instance and not why_not_believed(notice, instance, snapshot.now)
    ]
    return {f"cool/{instance.type}/{instance.zone}": spot_at_risk for instance in instances}


def is_spot_at_risk(group: Group, paused: Mapping[str, Backoff], now: datetime) -> bool:
    """Return whether EC2 is reclaiming spot capacity of every type and zone that the group launches."""
    found = [paused.get(f"cool/{instance_type}/{zone}") for instance_type in group.types for zone in group.zones]
    return group.spot and bool(found) and all(backoff and now < backoff.until for backoff in found)


def is_stuck(group: Group, state: State, now: datetime) -> bool:
    """Return whether EC2 has tried and failed to launch the instances that the group still lacks."""
    if not group.failure or not group.undelivered or now - group.failure.at > _FAILURE_MAX_AGE:
        return False
    intent = state.intents.get(group.name)
    # Activities are dated to the second.
    return (
        intent is None
        or intent.size < max(intent.replaces, default=0)
        or group.failure.at >= (intent.until - INTENT_LIFE).replace(microsecond=0)
    )


def why_unavailable(group: Group, paused: Mapping[str, Backoff], snapshot: Snapshot) -> Why | None:
    """Return why the group is backed off, or why EC2 offers none of its types.

    The message continues "the group ...".
    """

    def why_backed_off(*keys: str) -> Why | None:
        for backoff in filter(None, map(paused.get, keys)):
            if snapshot.now < backoff.until:
                return Why(
                    Reason(backoff.reason) if backoff.reason in tuple(Reason) else Reason.LAUNCH_FAILING,
                    f"is backed off until {clock_time(backoff.until, snapshot.now)}: {backoff.message}",
                )
        return None

    def why_not(instance_type: str, zone: str) -> Why | None:
        offered = snapshot.state.fact(zones_key(instance_type))
        if isinstance(offered, list) and offered and zone not in offered:
            return Why(
                Reason.NOT_OFFERED_IN_ZONE, f"is in {zone}, and EC2 offers {instance_type} only in {', '.join(offered)}"
            )
        quota = quota_of(instance_type, group.spot)
        return why_backed_off(
            _offering_key(instance_type, zone, group.spot), f"quota/{quota.code if quota else instance_type}"
        )

    # A reservation has its own capacity, and has passed its quota already.
    whys = (
        []
        if group.reservation
        else [why_not(instance_type, zone) for instance_type in group.types for zone in group.zones]
    )
    return why_backed_off(group_key(group)) or (whys[0] if whys and all(whys) else None)


def group_key(group: Group) -> str:
    """Return the group's backoff key. It includes the revision, so a new launch template version is tried at once."""
    return f"group/{group.name}/{group.revision}"


def _offering_keys(group: Group, instance_type: str = "", zone: str = "", spot: bool | None = None) -> list[str]:
    return [
        _offering_key(type_name, where, group.spot if spot is None else spot)
        for type_name in ([instance_type] if instance_type else group.types)
        for where in ([zone] if zone else group.zones)
    ]


def _offering_key(instance_type: str, zone: str, spot: bool) -> str:
    return f"offering/{instance_type}/{zone}/{'spot' if spot else 'on-demand'}"


def _keys_for(group: Group, failure: Failure) -> list[str]:
    keys = [group_key(group)]
    if group.reservation:
        return keys
    if failure.cause is Cause.QUOTA:
        keys += [f"quota/{quota.code}" for quota in _quotas(group, failure)]
    elif failure.cause is not Cause.BROKEN:
        keys += _offering_keys(group, failure.type, failure.zone, failure.spot)
    return keys


def _quotas(group: Group, failure: Failure) -> list[Quota]:
    spot = group.spot if failure.spot is None else failure.spot
    return list(dict.fromkeys(filter(None, (quota_of(instance_type, spot) for instance_type in group.types))))


def _explained(group: Group, failure: Failure) -> str:
    if failure.cause is Cause.QUOTA and (quotas := _quotas(group, failure)):
        lack = f"the {quotas[0].name} quota of vCPUs is used up; raise the EC2 quota {quotas[0].code}"
        return f'{lack}. EC2 said: "{failure.message}"'
    lead = {
        Cause.SHORTAGE: "EC2 has no capacity for it",
        Cause.UNSUPPORTED: "its zone does not offer its type",
        Cause.QUOTA: "a quota is used up",
        Cause.BROKEN: "its launch fails; check its launch template and subnets",
    }
    return f'{lead[failure.cause]}. EC2 said: "{failure.message}"'
