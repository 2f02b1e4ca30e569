"""Bounds the time and memory that a selector can take on any device, from its syntax tree alone.

Every value gets an upper bound on its size, and every call is charged for what it takes and gives. A function that is
not listed here has no bound, so it is refused.
"""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from gpuscaler.errors import InputError
from gpuscaler.parsing.text import one_line
from gpuscaler.schedule.cel.functions import OVERLOADS
from gpuscaler.schedule.cel.syntax import Term

MAX_STEPS = 100_000
_MAX_DEPTH = 5
_TERM, _PYTHON_CALL, _UNICODE_CLASS = 2, 100, 20_000
"""What each costs in steps. A byte that is read or written costs one."""


class _Size(NamedTuple):
    """The most bytes in a string or entries in a list or map, and the size of any one value and key of those."""

    length: int = 8
    value: "_Size | None" = None
    key: "_Size | None" = None
    patterns: frozenset[str] | None = frozenset()
    """The strings that it can be. None if it is computed."""

    @property
    def whole(self) -> int:
        return max(self.length, 1) * (1 + sum(part.whole for part in (self.value, self.key) if part))

    @property
    def depth(self) -> int:
        return max((1 + part.depth for part in (self.value, self.key) if part), default=0)


_SCALAR, _SHORT_TEXT = _Size(), _Size(64, patterns=None)
# The API server allows a device 32 attributes and capacities, with names and values of at most 64 bytes.
_DOMAINS = _Size(32, _Size(32, _SHORT_TEXT, _SHORT_TEXT), _SHORT_TEXT)
_DEVICE = _Size(3, _DOMAINS._replace(length=64, patterns=None), _SHORT_TEXT)

_LOGIC = {"_&&_", "_||_", "!_", "@not_strictly_false", "hasValue", "size", "type", "none", "optional.none"}
_LOOKUPS = {"_[_]", "_[?_]", "_?._"}
_CHOICES = {"_?_:_", "dyn", "optional.of", "of", "ofNonZeroValue", "or", "orValue", "value"}
_ARITHMETIC = {"_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "_-_", "_*_", "_/_", "_%_", "-_", "@in"}
_SCANS = _ARITHMETIC | {"bool", "int", "uint", "double", "startsWith", "endsWith"}
_SEARCHES = {"contains", "indexOf", "lastIndexOf"}
_COPIES = {"string", "bytes", "charAt", "lowerAscii", "upperAscii", "substring", "trim"}
_LIBRARIES = {"sets", "lists", "math", "format", "ip", "base64"}
_SUPPLIED = {overload.name for overload in OVERLOADS}


def most_steps(term: Term) -> int:
    """Bound the steps. Raise InputError if they are too many, or it calls a function whose cost is not known."""
    return _estimate(term, {"device": _DEVICE})[1]


def _estimate(term: Term, scope: dict[str, _Size]) -> tuple[_Size, int]:
    """Return the most that the term's value can hold, and the most steps that it takes."""
    if term.kind == "loop":
        size, steps = _loop(term, scope)
    else:
        parts = [_estimate(part, scope) for part in term.parts]
        size, steps = _own(term, [size for size, _ in parts], scope)
        steps += sum(steps for _, steps in parts)
    if steps > MAX_STEPS:
        raise InputError(
            f"may take more than the limit of {MAX_STEPS:,} steps; use fewer loops, shorter strings or simpler patterns"
        )
    return size, steps + _TERM


def _loop(term: Term, scope: dict[str, _Size]) -> tuple[_Size, int]:
    (over, before), (total, first) = (_estimate(part, scope) for part in term.parts[:2])
    if not term.is_binding:
        inner = scope | {term.name: total, term.detail: over.key or over.value or _SCALAR}
        total, each = _estimate(term.parts[3], inner)
        before += over.length * (each + 10 * _TERM)
        if total.value:
            total = total._replace(length=over.length)
    size, last = _estimate(term.parts[4], scope | {term.name: total})
    return size, before + first + last


def _own(term: Term, parts: list[_Size], scope: dict[str, _Size]) -> tuple[_Size, int]:
    match term.kind:
        case "constant":
            return _Size(len(term.detail), patterns=None), 0
        case "string":
            return _Size(len(term.name.encode()), patterns=frozenset([term.name])), 0
        case "variable":
            size = scope.get(term.name, _SHORT_TEXT)
            return size, _PYTHON_CALL if size.key else 0  # A map of the device's is built at each use.
        case "select" if parts[0] is _DEVICE:
            return _SHORT_TEXT if term.name == "driver" else _DOMAINS, _PYTHON_CALL
        case "select" | "has":
            return (parts[0].value or _SHORT_TEXT) if term.kind == "select" else _SCALAR, _PYTHON_CALL
        case "list":
            size = _Size(len(parts), _largest(parts) or _SCALAR)
        case "map":
            size = _Size(len(parts) // 2, _largest(parts[1::2]), _largest(parts[::2]))
        case _:
            is_qualified = term.kind == "method" and term.parts[0].name in _LIBRARIES - scope.keys()
            is_qualified = is_qualified and term.parts[0].kind == "variable"
            return _call(f"{term.parts[0].name}.{term.name}" if is_qualified else term.name, parts)
    if size.depth > _MAX_DEPTH:
        raise InputError(f"nests lists and maps deeper than the limit of {_MAX_DEPTH} levels")
    return size, size.whole


def _call(name: str, parts: list[_Size]) -> tuple[_Size, int]:
    if name in _LOGIC:
        return _SHORT_TEXT if name == "type" else _SCALAR, sum(part.length for part in parts)
    if name in _CHOICES:
        return _largest(parts[name in ("_?_:_", "of", "ofNonZeroValue") :]) or _SCALAR, 0
    first, second, third = (*parts, _SCALAR, _SCALAR, _SCALAR)[:3]
    if name in _LOOKUPS:
        return first.value or _SHORT_TEXT, _PYTHON_CALL + second.whole
    if name == "@in" and second.key:
        return _SCALAR, _PYTHON_CALL + first.whole * second.length
    steps = sum(part.whole for part in parts)
    if name in _SCANS:
        return _SCALAR, steps
    if name in _SEARCHES:
        return _SCALAR, steps + first.length * second.length
    if name in _SUPPLIED:
        return _SHORT_TEXT, steps + _PYTHON_CALL
    if name == "matches":
        if second.patterns is None:
            raise InputError("calls matches with a pattern that is computed; write the pattern as a literal")
        return _SCALAR, steps + max(map(_pattern_size, second.patterns), default=0) * (20 + first.length // 4)
    size = _built(name, first, second, third)
    return size, steps + size.whole + (first.length * second.length if name in ("split", "replace") else 0)


def _built(name: str, first: _Size, second: _Size, third: _Size) -> _Size:
    """Return the size of the string or list that the function builds."""
    if name == "_+_":
        return _Size(first.length + second.length, _largest([first.value, second.value]), patterns=None)
    if name == "split":
        return _Size(first.length + 1, _Size(first.length, patterns=None))
    lengths = dict.fromkeys(_COPIES, max(first.length, 32)) | {
        "replace": first.length + (first.length + 1) * third.length,
        "join": first.whole + first.length * second.length,
        "quote": 2 * second.length + 2,
        "format": first.length
        + 1000 * second.length
        + 40 * second.whole,  # A double has up to 309 digits and 1,000 decimals.
    }
    if name not in lengths:
        raise InputError(f"uses the function {one_line(name, 60)}, which gpuscaler does not evaluate")
    return _Size(lengths[name], patterns=None)


def _largest(some: Iterable[_Size | None]) -> _Size | None:
    """Return a size that holds any of these."""
    sizes = list({id(size): size for size in some if size}.values())
    if len(sizes) < 2:
        return sizes[0] if sizes else None
    literals = [size.patterns for size in sizes if size.patterns is not None]
    # A loop runs over a map's keys and a list's values, so a value that may be either counts both as keys.
    keys = [size.key or size.value for size in sizes] if any(size.key for size in sizes) else []
    return _Size(
        max(size.length for size in sizes),
        _largest(size.value for size in sizes),
        _largest(keys),
        frozenset().union(*literals) if len(literals) == len(sizes) else None,
    )


def _pattern_size(pattern: str) -> int:
    """Bound the instructions of the RE2 program, in which a counted repetition is written out."""
    repeats = re.findall(r"(.?)\{(?:[0-9]+,)?([0-9]{1,9}),?\}", pattern, re.DOTALL)
    size = len(pattern) + sum(int(count) for _, count in repeats)
    if classes := len(re.findall(r"\\[pP]|\\x\{|[^\x00-\x7f]", pattern)):
        size += (classes + sum(int(count) for _, count in repeats)) * _UNICODE_CLASS // 20
    return size * math.prod(int(count) or 1 for before, count in repeats if before in ")E")
