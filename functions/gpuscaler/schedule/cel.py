"""Evaluates a DRA selector, which is written in CEL, on a device."""

import re
from functools import cache, lru_cache
from typing import Any, NamedTuple

from gpuscaler.model.dra import Device
from gpuscaler.parsing.text import one_line
from gpuscaler.schedule import cel_functions


class Outcome(NamedTuple):
    matches: bool
    is_unknown: bool = False
    """Whether the answer rests on an attribute that is not known before a launch. `matches` is then True."""
    error: str = ""
    """What went wrong, as with an attribute that the device lacks. `matches` is then False."""


@lru_cache(maxsize=4096)
def evaluate(expression: str, device: Device) -> Outcome:
    """Evaluate the selector on the device."""
    if why := why_unusable(expression):
        return Outcome(False, error=f"the selector {why}")
    domains = re.findall(r"""['"]([\w.-]+)['"]""", expression)
    data: dict[str, Any] = {field: {domain: {} for domain in domains} for field in ("attributes", "capacity")}
    for field, values, wrap in (
        ("attributes", device.attributes, None),
        ("attributes", device.versions, cel_functions.semver),
        ("capacity", device.capacity, cel_functions.quantity),
    ):
        for key, value in values.items():
            domain, _, name = key.rpartition("/")
            if key not in device.unknown:
                data[field].setdefault(domain, {})[name] = wrap(str(value)) if wrap else value
    result = _compile(expression).eval(data={"device": data | {"driver": device.driver}}).value()
    if isinstance(result, bool):
        return Outcome(result)
    if any(key.rpartition("/")[2] in expression for key in device.unknown):
        return Outcome(True, is_unknown=True)
    return Outcome(False, error=one_line(str(result), 200))


def why_unusable(expression: str) -> str:
    """Say why the selector is not evaluated at all, or return "". The text continues "the selector ..."."""
    try:
        _compile(expression)
    except RuntimeError as error:
        return f"does not compile: {one_line(str(error), 200)}"
    return ""


def named_values(expression: str, device: Device) -> str:
    """Return what the device has for the attributes and capacities that the selector names, as in "memory is 15Gi"."""
    values = dict.fromkeys(device.unknown, "not known before a launch")
    values = {key: repr(value) for key, value in device.attributes.items()} | device.versions | device.capacity | values
    words = re.findall(r"\w+", expression)
    return ", ".join(f"{name} is {value}" for key, value in values.items() if (name := key.split("/")[-1]) in words)


@lru_cache(maxsize=512)
def _compile(expression: str) -> Any:
    return _environment().compile(expression)


@cache
def _environment() -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

    dyn = cel.Type.DYN
    functions = [
        cel.FunctionDecl(
            name,
            [
                cel.Overload(
                    f"{name}{count}",
                    dyn,
                    [cel.Type.STRING if name in ("quantity", "semver") else cel.Type.MAP] * count,
                    name not in ("quantity", "semver"),
                    call,
                )
                for count in counts
            ],
        )
        for name, (call, *counts) in cel_functions.FUNCTIONS.items()
    ]
    extensions = [ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()]
    return cel.NewEnv(variables={"device": dyn}, extensions=extensions, functions=functions)
