"""The events that foretell the loss of an instance, as their senders tell them. `confirmation.py` asks EC2."""

from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime

from gpuscaler.errors import InputError
from gpuscaler.model.digests import digest
from gpuscaler.model.failures import Omen, Threat
from gpuscaler.wire.fields import Json, moment, part, parts, text
from gpuscaler.wire.text import one_line

_THREATS = {
    "EC2 Spot Instance Interruption Warning": Threat.INTERRUPTION,
    "EC2 Capacity Reservation Instance Interruption Warning": Threat.RESERVATION_INTERRUPTION,
    "EC2 Instance Rebalance Recommendation": Threat.REBALANCE,
}
_SCHEDULED = "AWS Health Event", "EC2", "scheduledChange"
_ENDING = frozenset(("RETIREMENT", "STOP", "TERMINATION"))
"""The parts of an eventTypeCode, such as AWS_EC2_INSTANCE_STOP_SCHEDULED, by which it ends the instance."""
_LONGEST_CODE = 100


def instances_in(event: Json) -> list[str]:
    detail = part(event, "detail")
    named = [text(detail, "instance-id"), *(text(each, "entityValue") for each in parts(detail, "affectedEntities"))]
    return [name for name in named if name]


def omens_in(event: Json) -> list[Omen]:
    kind, detail = text(event, "detail-type"), part(event, "detail")
    if threat := _THREATS.get(kind):
        ends = _time(detail, "instance-termination-time") if threat is Threat.RESERVATION_INTERRUPTION else None
        return [Omen(instance, threat, moment(event, "time"), ends) for instance in instances_in(event)]
    if (kind, text(detail, "service"), text(detail, "eventTypeCategory")) != _SCHEDULED:
        return []
    code = one_line(text(detail, "eventTypeCode"))[:_LONGEST_CODE]
    is_ending = not _ENDING.isdisjoint(code.split("_"))
    if text(detail, "statusCode") == "closed":
        threat = Threat.CALLED_OFF if is_ending or not code else Threat.MAINTENANCE_OVER
    else:
        threat = Threat.RETIREMENT if is_ending else Threat.MAINTENANCE
    begins, ends, sent = _time(detail, "startTime"), _time(detail, "endTime"), _time(event, "time")
    name = digest([text(detail, "eventArn") or [code, text(detail, "startTime")]], 6)
    return [Omen(instance, threat, begins, ends, sent, code, name) for instance in instances_in(event)]


def _time(parent: Json, key: str) -> datetime | None:
    """Read a time in RFC 3339, or as in an e-mail header, which is how Health writes it. Return None for any other."""
    with suppress(InputError):
        return moment(parent, key)
    with suppress(InputError, ValueError, OverflowError):
        return moment({key: parsedate_to_datetime(text(parent, key))}, key)
    return None
