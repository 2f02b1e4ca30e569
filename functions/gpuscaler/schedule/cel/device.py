"""The functions through which a rewritten selector reads the device.

Reading what is not known before a launch is an error, which CEL's && and || absorb if the other side decides.
"""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from gpuscaler.model.dra import Device
from gpuscaler.schedule.cel.functions import Overload, quantity, semver


@dataclass
class Evaluation:
    """The device that is being tested, and whether the selector has asked for something unknown."""

    device: Device
    met_unknown: bool = False


EVALUATION: ContextVar[Evaluation] = ContextVar("evaluation")


def domains(device: Device, field: str) -> frozenset[str]:
    """Return the domains in which the device has attributes, or capacities."""
    return frozenset(key.partition("/")[0] for key in _keys(device, field))


def _keys(device: Device, field: str) -> list[str]:
    return list(device.capacity) if field == "capacity" else [*device.attributes, *device.versions, *device.unknown]


def _find(field: str, domain: str, name: str) -> list[Any]:
    """Return a list of the value, or an empty one."""
    evaluation, key = EVALUATION.get(), f"{domain}/{name}"
    device = evaluation.device
    if field == "capacity":
        return [quantity(device.capacity[key])] if key in device.capacity else []
    if key in device.unknown:
        evaluation.met_unknown = True
        raise ValueError(f"{key} is not known before a launch")
    if key in device.versions:
        return [semver(device.versions[key])]
    return [device.attributes[key]] if key in device.attributes else []


def _get(field: str, domain: str, name: str) -> Any:
    if not (found := _find(field, domain, name)):
        raise ValueError(f"the device has no {'capacity' if field == 'capacity' else 'attribute'} {domain}/{name}")
    return found[0]


def _has_domain(field: str, domain: str) -> bool:
    unknown = EVALUATION.get().device.unknown if field == "attributes" else ()
    keys = [key for key in _keys(EVALUATION.get().device, field) if key.startswith(f"{domain}/")]
    return any(key not in unknown for key in keys) or any(_find(field, *key.split("/", 1)) for key in keys)


def _whole(field: str = "", domain: str | None = None) -> dict[str, Any]:
    device = EVALUATION.get().device
    if not field:
        return {"driver": device.driver, "attributes": _whole("attributes"), "capacity": _whole("capacity")}
    if domain is None:
        return {each: _whole(field, each) for each in sorted(domains(device, field))}
    names = [key.partition("/")[2] for key in _keys(device, field) if key.startswith(f"{domain}/")]
    return {name: _get(field, domain, name) for name in names}


OVERLOADS = (
    Overload("@driver", "", lambda: EVALUATION.get().device.driver, False),
    Overload("@find", "STRING STRING STRING", _find, False),
    Overload("@get", "STRING STRING STRING", _get, False),
    Overload("@hasDomain", "STRING STRING", _has_domain, False),
    *(Overload("@whole", "STRING " * count, _whole, False) for count in range(3)),
)
