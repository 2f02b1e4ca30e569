"""Which reservation a group launches into, and what EC2 says of it."""

from collections.abc import Sequence

from gpuscaler.errors import InputError
from gpuscaler.model.group import Group
from gpuscaler.model.reservation import Reservation
from gpuscaler.wire.fields import Json, integer, moment, part, text, texts

_SPECIFICATION, _TARGET = "CapacityReservationSpecification", "CapacityReservationTarget"
_NOT_GIVEN = "it was not given; add the output of ec2 describe-capacity-reservations"


def targets_of(group: Json, templates: Sequence[Json]) -> tuple[str, ...]:
    """Ids of reservations, and ARNs of groups of them. A target on the group replaces its templates'."""
    target = part(group, _SPECIFICATION, _TARGET)
    own = (*texts(target, "CapacityReservationIds"), *texts(target, "CapacityReservationResourceGroupArns"))
    if own or text(part(group, _SPECIFICATION), "CapacityReservationPreference") == "none":
        return own
    targets = [part(data, _SPECIFICATION, _TARGET) for data in templates]
    named = {
        text(each, "CapacityReservationId") or text(each, "CapacityReservationResourceGroupArn") for each in targets
    }
    return tuple(sorted(named)) if any(named) else ()


def reservations_in_use(groups: Sequence[Group]) -> list[str]:
    """An instance stays in its block when its group's template moves on to the next."""
    targeted = {group.reservation for group in groups}
    return sorted((targeted | {each.reservation for group in groups for each in group.instances}) - {""})


def find_reservation(name: str, items: Sequence[Json], why_missing: str = _NOT_GIVEN) -> Reservation:
    """Of two copies the later counts."""
    item = next((each for each in reversed(items) if each.get("CapacityReservationId") == name), None)
    if item is None:
        return Reservation(name, unknown_because=why_missing)
    try:
        return Reservation(
            id=name,
            state=text(item, "State"),
            block=text(item, "ReservationType") == "capacity-block",
            type=text(item, "InstanceType"),
            zone=text(item, "AvailabilityZone"),
            total=integer(item, "TotalInstanceCount", None),
            available=integer(item, "AvailableInstanceCount", None),
            starts=moment(item, "StartDate"),
            ends=moment(item, "EndDate"),
        )
    except InputError as error:
        return Reservation(name, unknown_because=str(error))
