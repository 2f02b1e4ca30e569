"""Parses the events that warn of the loss of an instance. `confirmation.py` checks them with EC2."""

from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime

from gpuscaler.errors import InputError
from gpuscaler.model.digests import digest
from gpuscaler.model.failures import InterruptionNotice, NoticeType
from gpuscaler.parsing.fields import Json, get_map, get_maps, get_str, get_time
from gpuscaler.parsing.text import one_line

_NOTICE_TYPES = {
    "EC2 Spot Instance Interruption Warning": NoticeType.INTERRUPTION,
    "EC2 Capacity Reservation Instance Interruption Warning": NoticeType.RESERVATION_INTERRUPTION,
    "EC2 Instance Rebalance Recommendation": NoticeType.REBALANCE,
}
_SCHEDULED = "AWS Health Event", "EC2", "scheduledChange"
_ENDING = frozenset(("RETIREMENT", "STOP", "TERMINATION"))
"""The parts of an eventTypeCode, such as AWS_EC2_INSTANCE_STOP_SCHEDULED, that mean the instance will end."""
_LONGEST_CODE = 100


def instances_in(event: Json) -> list[str]:
    detail = get_map(event, "detail")
    named = [
        get_str(detail, "instance-id"),
        *(get_str(entity, "entityValue") for entity in get_maps(detail, "affectedEntities")),
    ]
    return [name for name in named if name]


def notices_in(event: Json) -> list[InterruptionNotice]:
    kind, detail = get_str(event, "detail-type"), get_map(event, "detail")
    if notice_type := _NOTICE_TYPES.get(kind):
        ends = (
            _time(detail, "instance-termination-time") if notice_type is NoticeType.RESERVATION_INTERRUPTION else None
        )
        return [
            InterruptionNotice(instance, notice_type, get_time(event, "time"), ends) for instance in instances_in(event)
        ]
    if (kind, get_str(detail, "service"), get_str(detail, "eventTypeCategory")) != _SCHEDULED:
        return []
    code = one_line(get_str(detail, "eventTypeCode"))[:_LONGEST_CODE]
    is_ending = not _ENDING.isdisjoint(code.split("_"))
    if get_str(detail, "statusCode") == "closed":
        notice_type = NoticeType.CALLED_OFF if is_ending or not code else NoticeType.MAINTENANCE_OVER
    else:
        notice_type = NoticeType.RETIREMENT if is_ending else NoticeType.MAINTENANCE
    begins, ends, sent = _time(detail, "startTime"), _time(detail, "endTime"), _time(event, "time")
    name = digest([get_str(detail, "eventArn") or [code, get_str(detail, "startTime")]], 6)
    return [
        InterruptionNotice(instance, notice_type, begins, ends, sent, code, name) for instance in instances_in(event)
    ]


def _time(parent: Json, key: str) -> datetime | None:
    """Read a time in RFC 3339, or as in an e-mail header, which is how Health writes it. Return None for any other."""
    with suppress(InputError):
        return get_time(parent, key)
    with suppress(InputError, ValueError, OverflowError):
        return get_time({key: parsedate_to_datetime(get_str(parent, key))}, key)
    return None
