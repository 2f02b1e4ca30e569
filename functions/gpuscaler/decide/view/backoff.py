"""What EC2 has lately refused, for how long it is left alone, and taking back what it will not deliver."""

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

_FIRST_PAUSE = {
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
    now = snapshot.now
    found = {key: each for key, each in snapshot.state.backoffs.items() if now < each.until + _REMEMBERED}
    for group in snapshot.account.groups:
        if not (failure := group.failure):
            continue
        stuck = is_stuck(snapshot.state.as_intended(group, now), snapshot.state, now)
        for key in _keys_for(group, failure):
            earlier = found.get(key)
            if earlier and failure.at <= earlier.at:
                continue
            # A failure during the pause is the same request being tried again, and no new strike.
            strikes = earlier.strikes + (failure.at >= earlier.until) if earlier else 0
            until = (now if stuck else failure.at) + _FIRST_PAUSE[failure.cause] * 2 ** min(strikes, _MAX_DOUBLINGS)
            if until > now:
                message = _explained(group, failure)
                found[key] = Backoff(at=failure.at, until=until, strikes=strikes, reason=failure.cause, message=message)
    for group in snapshot.account.groups:
        if (pause := found.get(group_key(group))) and came_too_early(pause.at, group, snapshot):
            del found[group_key(group)]
    return found | _spot_at_risk(snapshot)


def _spot_at_risk(snapshot: Snapshot) -> dict[str, Backoff]:
    """Spot capacity that EC2 wants back is tried last, but is still tried."""
    interruption_notices = [
        notice
        for notice in snapshot.account.interruption_notices
        if notice.notice_type in (NoticeType.INTERRUPTION, NoticeType.REBALANCE)
    ]
    spot_at_risk = Backoff(
        at=snapshot.now, until=snapshot.now + _SPOT_AT_RISK_FOR, reason=Reason.SPOT_AT_RISK, message="EC2 wants it back"
    )
    instances = [
        each
        for notice in interruption_notices
        for group in snapshot.account.groups
        for each in group.instances
        if each.id == notice.instance and not why_not_believed(notice, each, snapshot.now)
    ]
    return {f"cool/{each.type}/{each.zone}": spot_at_risk for each in instances}


def is_spot_at_risk(group: Group, paused: Mapping[str, Backoff], now: datetime) -> bool:
    found = [paused.get(f"cool/{instance_type}/{zone}") for instance_type in group.types for zone in group.zones]
    return group.spot and bool(found) and all(each and now < each.until for each in found)


def is_stuck(group: Group, state: State, now: datetime) -> bool:
    """Whether what the group still lacks has been tried, and has failed."""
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
    """The message continues "the group ..."."""

    def pause(*keys: str) -> Why | None:
        for each in filter(None, map(paused.get, keys)):
            if snapshot.now < each.until:
                return Why(
                    Reason(each.reason) if each.reason in tuple(Reason) else Reason.LAUNCH_FAILING,
                    f"is left alone until {clock_time(each.until, snapshot.now)}: {each.message}",
                )
        return None

    def why_not(instance_type: str, zone: str) -> Why | None:
        offered = snapshot.state.fact(zones_key(instance_type))
        if isinstance(offered, list) and offered and zone not in offered:
            return Why(
                Reason.NOT_OFFERED_IN_ZONE, f"is in {zone}, and EC2 offers {instance_type} only in {', '.join(offered)}"
            )
        quota = quota_of(instance_type, group.spot)
        return pause(_offering_key(instance_type, zone, group.spot), f"quota/{quota.code if quota else instance_type}")

    # A reservation has its own capacity, and has passed its quota already.
    whys = (
        []
        if group.reservation
        else [why_not(instance_type, zone) for instance_type in group.types for zone in group.zones]
    )
    return pause(group_key(group)) or (whys[0] if whys and all(whys) else None)


def group_key(group: Group) -> str:
    """A new version of the template is tried at once."""
    return f"group/{group.name}/{group.revision}"


def _offering_keys(group: Group, instance_type: str = "", zone: str = "", spot: bool | None = None) -> list[str]:
    return [
        _offering_key(each, where, group.spot if spot is None else spot)
        for each in ([instance_type] if instance_type else group.types)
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
