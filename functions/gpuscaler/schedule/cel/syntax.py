"""The syntax tree of a CEL expression, read from and written as the protobuf message cel.expr.ParsedExpr.

The CEL library gives and takes a tree only in that form. The field numbers are those of cel-spec's syntax.proto.
"""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from gpuscaler.errors import InputError

MAX_TERMS = 1000
_NO_ITEM = "#unused"
_TYPE_URL = b"type.googleapis.com/cel.expr.ParsedExpr"


class Term(NamedTuple):
    """One node of the tree."""

    kind: Literal["constant", "string", "variable", "select", "has", "function", "method", "list", "map", "loop"]
    name: str = ""
    """A string's value, or the name of the variable, field, function or loop's accumulator."""
    parts: tuple["Term", ...] = ()
    """A method's first is its target. A map's alternate keys and values. A loop's are its range, and its accumulator's
    first value, the condition, the step and the result."""
    detail: Any = None
    """A constant's message, a loop's variable, or which entries of a list or map are optional."""

    @property
    def is_binding(self) -> bool:
        """Whether it is a cel.bind, which is a loop over nothing."""
        return self.kind == "loop" and self.detail == _NO_ITEM


def call(function: str, *arguments: Term) -> Term:
    return Term("function", function, arguments)


def bind(name: str, value: Term, result: Term) -> Term:
    false = Term("constant", detail=b"\x10\x00")
    return Term("loop", name, (Term("list", detail=b""), value, false, Term("variable", name), result), _NO_ITEM)


def decode(parsed: bytes) -> Term:
    """Read a serialized expression. Raise InputError if it is too large, or builds a message."""
    return _term(_fields(_fields(parsed)[2][0])[2][0], iter(range(1, MAX_TERMS + 1)))


def encode(term: Term) -> bytes:
    return _field(1, _TYPE_URL) + _field(2, _field(2, _message(term)))


def _term(message: bytes, room: Iterator[int]) -> Term:
    if not next(room, 0):
        raise InputError(f"has more than the limit of {MAX_TERMS:,} terms")
    kind, (body,) = max(_fields(message).items())
    fields = _fields(body)

    def text(number: int) -> str:
        return str(fields.get(number, [b""])[0].decode())

    def parts(*numbers: int) -> tuple[Term, ...]:
        return tuple([_term(each, room) for number in numbers for each in fields.get(number, ())])

    match kind:
        case 3:
            return Term("string", text(6)) if 6 in fields else Term("constant", detail=body)
        case 4:
            return Term("variable", text(1))
        case 5:
            return Term("has" if 3 in fields else "select", text(2), parts(1))
        case 6:
            return Term("method" if 1 in fields else "function", text(2), parts(1, 3))
        case 7:
            return Term("list", "", parts(1), fields.get(2, [b""])[0])
        case 9:
            return Term("loop", text(3), parts(2, 4, 5, 6, 7), text(1))
    if 1 in fields:
        raise InputError("builds a protobuf message, which gpuscaler does not evaluate")
    entries = [_fields(each) for each in fields.get(2, ())]
    pairs = tuple(_term(entry[number][0], room) for entry in entries for number in (3, 4))
    return Term("map", "", pairs, [5 in entry for entry in entries])


def _message(term: Term) -> bytes:
    name, parts = term.name.encode(), [_message(part) for part in term.parts]
    match term.kind:
        case "constant":
            return _field(3, term.detail)
        case "string":
            return _field(3, _field(6, name))
        case "variable":
            return _field(4, _field(1, name))
        case "select" | "has":
            return _field(5, _field(1, *parts) + _field(2, name) + b"\x18\x01" * (term.kind == "has"))
        case "function":
            return _field(6, _field(2, name) + _field(3, *parts))
        case "method":
            return _field(6, _field(1, parts[0]) + _field(2, name) + _field(3, *parts[1:]))
        case "list":
            return _field(7, _field(1, *parts) + _field(2, term.detail))
        case "map":
            entries = zip(parts[::2], parts[1::2], term.detail, strict=True)
            return _field(8, _field(2, *(_field(3, k) + _field(4, v) + b"\x28\x01" * maybe for k, v, maybe in entries)))
        case "loop":
            loop = b"".join(map(_field, (2, 4, 5, 6, 7), parts))
            return _field(9, _field(1, term.detail.encode()) + _field(3, name) + loop)


def _fields(message: bytes) -> dict[int, list[Any]]:
    """Return a message's values by field number."""
    fields: dict[int, list[Any]] = {}
    at = 0
    while at < len(message):
        tag = message[at]
        size, at = (8, at + 1) if tag & 7 == 1 else _varint(message, at + 1)
        end = at + size if tag & 7 else at
        fields.setdefault(tag >> 3, []).append(message[at:end] if tag & 7 else size)
        at = end
    return fields


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while message[at] > 127:
        value, shift, at = value | (message[at] & 127) << shift, shift + 7, at + 1
    return value | message[at] << shift, at + 1


def _field(number: int, *values: bytes) -> bytes:
    written = bytearray()
    for value in values:
        written.append(number << 3 | 2)
        size = len(value)
        while size > 127:
            written.append(size & 127 | 128)
            size >>= 7
        written.append(size)
        written += value
    return bytes(written)
