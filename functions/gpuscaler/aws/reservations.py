"""Finds the capacity reservations that a group launches into, and parses EC2's description of them."""

from collections.abc import Sequence

from gpuscaler.errors import InputError
from gpuscaler.model.group import Group
from gpuscaler.model.reservation import Reservation
from gpuscaler.parsing.fields import Json, get_int, get_map, get_str, get_strs, get_time

_SPECIFICATION, _TARGET = "CapacityReservationSpecification", "CapacityReservationTarget"
_NOT_GIVEN = "it was not given; add the output of ec2 describe-capacity-reservations"


def targets_of(group: Json, templates: Sequence[Json]) -> tuple[str, ...]:
    """Return the targeted reservation ids and resource group ARNs. A target on the group replaces its templates'."""
    target = get_map(group, _SPECIFICATION, _TARGET)
    own = (*get_strs(target, "CapacityReservationIds"), *get_strs(target, "CapacityReservationResourceGroupArns"))
    if own or get_str(get_map(group, _SPECIFICATION), "CapacityReservationPreference") == "none":
        return own
    targets = [get_map(data, _SPECIFICATION, _TARGET) for data in templates]
    named = {
        get_str(target, "CapacityReservationId") or get_str(target, "CapacityReservationResourceGroupArn")
        for target in targets
    }
    return tuple(sorted(named)) if any(named) else ()


def reservations_in_use(groups: Sequence[Group]) -> list[str]:
    """List the reservations that are targeted or hold an instance, which stays in its block if the target changes."""
    targeted = {group.reservation for group in groups}
    return sorted((targeted | {instance.reservation for group in groups for instance in group.instances}) - {""})


def find_reservation(name: str, items: Sequence[Json], why_missing: str = _NOT_GIVEN) -> Reservation:
    """Parse the named reservation. If it is listed twice, use the later copy."""
    item = next((reply for reply in reversed(items) if reply.get("CapacityReservationId") == name), None)
    if item is None:
        return Reservation(name, unknown_because=why_missing)
    try:
        return Reservation(
            id=name,
            state=get_str(item, "State"),
            block=get_str(item, "ReservationType") == "capacity-block",
            type=get_str(item, "InstanceType"),
            zone=get_str(item, "AvailabilityZone"),
            total=get_int(item, "TotalInstanceCount", None),
            available=get_int(item, "AvailableInstanceCount", None),
            starts=get_time(item, "StartDate"),
            ends=get_time(item, "EndDate"),
        )
    except InputError as error:
        return Reservation(name, unknown_because=str(error))
