"""Kubernetes' CEL functions for quantities and semantic versions.

The library cannot hold a type of ours, so each value is a map of one key, to the value in a canonical form.
"""

import math
import re
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

Value = dict[str, str]

_QUANTITY_KEY, _SEMVER_KEY = "@quantity", "@semver"
_NANO, _MAX_INT = 10**9, 2**63 - 1
_BINARY = {f"{unit}i": 1024**power for power, unit in enumerate("KMGTPE", 1)}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_QUANTITY = re.compile(r"([-+]?)([0-9]{0,40})(?:\.([0-9]{0,40}))?(?:[eE]([-+]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]?))")
_NUMBER = r"(?:0|[1-9][0-9]{0,18})"
_LABEL = rf"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SEMVER = re.compile(
    rf"({_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-{_LABEL}(?:\.{_LABEL})*)?)(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)
_MAX_VERSION = 128


@lru_cache(maxsize=256)
def quantity(text: str) -> Value:
    """Parse a quantity into billionths, rounded away from zero."""
    if not text or not (match := _QUANTITY.fullmatch(text)):
        raise ValueError(f"{text[:40]!r} is not a quantity such as 40Gi")
    sign, whole, fraction, exponent, suffix = match.groups("")
    number = Fraction(f"0{whole}.{fraction}0")
    if suffix in _BINARY:
        number = min(number * _BINARY[suffix], Fraction(_MAX_INT))
    else:
        number *= Fraction(10) ** int(exponent or _DECIMAL[suffix])
    return {_QUANTITY_KEY: str(math.ceil(number * _NANO) * (-1 if sign == "-" else 1))}


@lru_cache(maxsize=256)
def semver(text: str, normalize: bool = False) -> Value:
    """Parse a version, and drop its build metadata, which no comparison reads."""
    full = text
    if normalize:
        parts = [re.sub(r"^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
        full = ".".join([*parts, "0", "0"][:3]) if len(parts) == 3 or parts[-1].isdigit() else ""
    if len(text) > _MAX_VERSION or not (match := _SEMVER.fullmatch(full)):
        raise ValueError(f"{text[:40]!r} is not a semantic version such as 8.0.0")
    return {_SEMVER_KEY: match[1]}


def _parses(parse: Callable[..., Value]) -> Callable[..., bool]:
    def parses(*arguments: Any) -> bool:
        try:
            return bool(parse(*arguments))
        except ValueError:
            return False

    return parses


def _nanos(value: Value | int) -> int:
    if isinstance(value, int):
        return value * _NANO
    if _QUANTITY_KEY not in value:
        raise ValueError("a quantity is needed")
    return int(value[_QUANTITY_KEY])


def _precedence(value: Value) -> tuple[Any, ...]:
    if _SEMVER_KEY not in value:
        raise ValueError("a semantic version is needed")
    numbers, _, prerelease = value[_SEMVER_KEY].partition("-")
    labels = [(0, int(label)) if label.isdigit() else (1, label) for label in prerelease.split(".")]
    return *map(int, numbers.split(".")), not prerelease, labels


def _compare(left: Value, right: Value) -> int:
    order: Callable[[Value], Any] = _nanos if _QUANTITY_KEY in left else _precedence
    first, second = order(left), order(right)
    return int(first > second) - int(first < second)


def _is_integer(value: Value) -> bool:
    whole, rest = divmod(_nanos(value), _NANO)
    return not rest and -_MAX_INT - 1 <= whole <= _MAX_INT


def _as_integer(value: Value) -> int:
    if not _is_integer(value):
        raise ValueError("the quantity is not an integer")
    return _nanos(value) // _NANO


def _equals_another_type(value: Value) -> bool:
    if _QUANTITY_KEY in value or _SEMVER_KEY in value:
        kind = "quantity" if _QUANTITY_KEY in value else "semver"
        raise ValueError(f"a {kind} can be compared only with {kind}('...')")
    return False


class Overload(NamedTuple):
    """A function's name, its parameters by the library's names for types, and what computes it."""

    name: str
    parameters: str
    compute: Callable[..., Any]
    is_method: bool = True


OVERLOADS = (
    Overload("quantity", "STRING", quantity, False),
    Overload("isQuantity", "STRING", _parses(quantity), False),
    *(Overload("semver", each, semver, False) for each in ("STRING", "STRING BOOL")),
    *(Overload("isSemver", each, _parses(semver), False) for each in ("STRING", "STRING BOOL")),
    Overload("compareTo", "MAP MAP", _compare),
    Overload("isGreaterThan", "MAP MAP", lambda left, right: _compare(left, right) > 0),
    Overload("isLessThan", "MAP MAP", lambda left, right: _compare(left, right) < 0),
    Overload("major", "MAP", lambda version: _precedence(version)[0]),
    Overload("minor", "MAP", lambda version: _precedence(version)[1]),
    Overload("patch", "MAP", lambda version: _precedence(version)[2]),
    *(Overload("sign", "MAP", lambda value: _compare(value, quantity("0")), each) for each in (False, True)),
    Overload("isInteger", "MAP", _is_integer),
    Overload("asInteger", "MAP", _as_integer),
    Overload("asApproximateFloat", "MAP", lambda value: _nanos(value) / _NANO),
    *(Overload("add", f"MAP {to}", lambda a, b: {_QUANTITY_KEY: str(_nanos(a) + _nanos(b))}) for to in ("MAP", "INT")),
    *(Overload("sub", f"MAP {to}", lambda a, b: {_QUANTITY_KEY: str(_nanos(a) - _nanos(b))}) for to in ("MAP", "INT")),
    Overload("@equalsAnotherType", "MAP", _equals_another_type, False),
)
