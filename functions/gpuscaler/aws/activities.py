"""Finds a group's current launch failure from its scaling activities and the events that mirror them."""

import re
from collections.abc import Sequence
from contextlib import suppress

from gpuscaler.errors import InputError
from gpuscaler.model.failures import Cause, Failure
from gpuscaler.parsing.fields import Json, get_map, get_str, get_time
from gpuscaler.parsing.text import one_line

# The code is often missing from the message, so phrases are matched too.
_CAUSES = {
    Cause.QUOTA: "VcpuLimitExceeded|current vCPU limit|MaxSpotInstanceCountExceeded|Max spot instance count",
    Cause.SHORTAGE: (
        "InsufficientInstanceCapacity|do not have sufficient|Insufficient capacity|UnfulfillableCapacity"
        "|Unable to fulfill capacity|no Spot capacity|lower than the minimum required Spot|ReservationCapacityExceeded"
    ),
    Cause.UNSUPPORTED: "not supported in your requested Availability Zone",
}


def activity_of(event: Json) -> Json | None:
    """Convert a Launch Unsuccessful event to an activity, since the event may arrive before the activity is listed."""
    if get_str(event, "detail-type") != "EC2 Instance Launch Unsuccessful":
        return None
    detail = get_map(event, "detail")
    return {"StartTime": event.get("time"), **detail, "Description": "Launching", "StatusCode": "Failed"}


def standing_failure(activities: Sequence[Json]) -> Failure | None:
    """Return the last failed launch, unless a later launch has begun and has not failed."""
    launches = []
    for activity in activities:
        with suppress(InputError):
            began, status = get_time(activity, "StartTime"), get_str(activity, "StatusCode")
            message = get_str(activity, "StatusMessage") or get_str(activity, "Description")
            failed = status in ("Failed", "Cancelled")
            if began and get_str(activity, "Description", "Launching").startswith("Launching"):
                launches.append((began, failed, message, str(activity.get("Details"))))
    if not launches or not max(launches)[1]:
        return None
    began, _, message, details = max(launches)
    cause = next((cause for cause, phrases in _CAUSES.items() if re.search(phrases, message, re.I)), Cause.BROKEN)
    kind = re.search(r"(?:sufficient |type \()([-a-z0-9]+\.[-a-z0-9]+)", message)
    zone = re.search(r"Zone (?:you requested )?\(([-a-z0-9]+)\)", message)
    zone = zone or re.search(r"Availability Zone['\"]: ?['\"]([-a-z0-9]+)", details)
    market = re.search(r"Could not launch (Spot|On-Demand)", message)
    said = one_line(message.replace("Launching EC2 instance failed.", "")).rstrip(".")
    return Failure(
        began, cause, said, kind[1] if kind else "", zone[1] if zone else "", market[1] == "Spot" if market else None
    )
