"""The events that foretell the loss of an instance. Nothing in the account shows them."""

from contextlib import suppress
from email.utils import parsedate_to_datetime

from gpuscaler.errors import InputError
from gpuscaler.model.failures import Omen, Threat
from gpuscaler.wire.fields import Json, moment, part, parts, text

_THREATS = {
    "EC2 Spot Instance Interruption Warning": Threat.INTERRUPTION,
    "EC2 Capacity Reservation Instance Interruption Warning": Threat.INTERRUPTION,
    "EC2 Instance Rebalance Recommendation": Threat.REBALANCE,
}


def instances_in(event: Json) -> list[str]:
    detail = part(event, "detail")
    named = [text(detail, "instance-id"), *(text(each, "entityValue") for each in parts(detail, "affectedEntities"))]
    return [name for name in named if name]


def omens_in(event: Json) -> list[Omen]:
    kind, detail = text(event, "detail-type"), part(event, "detail")
    if kind in _THREATS:
        return [Omen(instance, _THREATS[kind], moment(event, "time")) for instance in instances_in(event)]
    scheduled = (kind, text(detail, "service"), text(detail, "eventTypeCategory")) == (
        "AWS Health Event",
        "EC2",
        "scheduledChange",
    )
    if not scheduled:
        return []
    if text(detail, "statusCode") == "closed":
        return [Omen(instance, Threat.CALLED_OFF, None) for instance in instances_in(event)]
    begins = None
    with suppress(InputError):
        begins = moment(detail, "startTime")
    with suppress(InputError, ValueError):
        # Health writes its times as an e-mail header does.
        begins = begins or moment({"time": parsedate_to_datetime(text(detail, "startTime"))}, "time")
    return [Omen(instance, Threat.RETIREMENT, begins) for instance in instances_in(event)]
