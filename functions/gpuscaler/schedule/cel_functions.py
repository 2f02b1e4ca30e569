"""Kubernetes' CEL functions for quantities and semantic versions."""

import re
from typing import Any

_UNITS = {"": 1} | {unit: 1000**n for n, unit in enumerate("kMGTPE", 1)}
_UNITS |= {f"{unit}i": 1024**n for n, unit in enumerate("KMGTPE", 1)}


def quantity(text: str) -> dict[str, Any]:
    if not (match := re.fullmatch(r"([\d.]+)(\w*)", text)) or match[2] not in _UNITS:
        raise ValueError(f"{text!r} is not a quantity")
    return {"parts": [int(float(match[1]) * _UNITS[match[2]])]}


def semver(text: str) -> dict[str, Any]:
    major, minor, patch = map(int, text.split("-")[0].split("."))
    return {"parts": [major, minor, patch]}


def _compare(left: dict[str, Any], right: dict[str, Any]) -> int:
    return int(left["parts"] > right["parts"]) - int(left["parts"] < right["parts"])


FUNCTIONS: dict[str, tuple[Any, int]] = {
    "quantity": (quantity, 1),
    "semver": (semver, 1),
    "compareTo": (_compare, 2),
    "isGreaterThan": (lambda left, right: _compare(left, right) > 0, 2),
    "isLessThan": (lambda left, right: _compare(left, right) < 0, 2),
    "major": (lambda version: version["parts"][0], 1),
    "minor": (lambda version: version["parts"][1], 1),
}
