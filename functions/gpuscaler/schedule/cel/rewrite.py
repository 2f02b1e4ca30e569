"""Rewrites a selector so that it reads the device through the functions of device.py.

A plain map could not give an empty map for any domain, nor fail has() for an attribute that is not known yet. The
rewrite also lists what the selector can read, by which its results are cached.
"""

from typing import NamedTuple

from gpuscaler.errors import InputError
from gpuscaler.parsing.text import one_line
from gpuscaler.schedule.cel.syntax import Term, bind, call

_DRIVER = call("@driver")
_ZERO = Term("constant", detail=b"\x18\x00")
_MAP = call("type", Term("map", detail=()))


class Reads(NamedTuple):
    """What a selector can read of a device, beside its driver."""

    names: dict[str, None]
    """Attributes and capacities, in the order written. One without a domain is in the driver's."""
    wholes: set[str]
    """Domains of which it can read any name, each followed by a slash, or "" for all."""
    domains: set[str]
    """The fields of which it asks whether they have some domain."""

    @property
    def values_read(self) -> int:
        """About how many values that is."""
        return 1 + len(self.names) + 10 * (bool(self.wholes) + len(self.domains))


class _Path(NamedTuple):
    """The device, its `attributes` or `capacity`, or one domain of those."""

    keys: tuple[Term, ...] = ()
    is_optional: bool = False


_Scope = dict[str, _Path | None]


def rewrite(term: Term) -> tuple[Term, Reads]:
    """Return the rewritten selector and what it can read. Raise InputError if it names a field that no device has."""
    reads = Reads({}, set(), set())
    return _value(_visit(term, {"device": _Path()}, reads), reads), reads


def _visit(term: Term, scope: _Scope, reads: Reads) -> Term | _Path:
    if term.kind == "variable":
        path = scope.get(term.name)
        return term if path is None else path
    if term.kind == "loop":
        return _loop(term, scope, reads)
    parts = [_visit(part, scope, reads) for part in term.parts]
    if term.kind in ("select", "has") and isinstance(parts[0], _Path):
        return _look_up(parts[0], Term("string", term.name), term.kind, reads)
    if term.kind == "function" and term.name in ("_[_]", "_[?_]", "_?._", "@in"):
        container, key = reversed(parts) if term.name == "@in" else parts
        if isinstance(container, _Path) and isinstance(key, Term) and (container.keys or key.kind == "string"):
            return _look_up(container, key, {"_[_]": "select", "@in": "has"}.get(term.name, "optional"), reads)
    if term.kind == "method" and term.name in ("value", "orValue") and isinstance(parts[0], _Path):
        return _Path(parts[0].keys)
    values = tuple([_value(part, reads) for part in parts])
    if term.kind == "function" and term.name == "_==_" and term.parts[0].kind not in ("constant", "string"):
        return _equals(*values)
    return term._replace(parts=values)


def _loop(term: Term, scope: _Scope, reads: Reads) -> Term | _Path:
    over, first = (_visit(part, scope, reads) for part in term.parts[:2])
    if term.is_binding and isinstance(first, _Path) and all(k.kind == "string" or k == _DRIVER for k in first.keys):
        return _visit(term.parts[4], scope | {term.name: first}, reads)
    inner = scope | {term.name: None, term.detail: None}
    parts = over, first, *(_visit(part, inner, reads) for part in term.parts[2:])
    return term._replace(parts=tuple(_value(part, reads) for part in parts))


def _look_up(path: _Path, key: Term, how: str, reads: Reads) -> Term | _Path:
    is_optional = path.is_optional or how == "optional"
    if not path.keys:
        if key.name not in ("driver", "attributes", "capacity"):
            raise InputError(f"reads device.{one_line(key.name, 60)}, not its driver, attributes or capacity")
        if how == "has":
            return Term("constant", detail=b"\x10\x01")
        if key.name == "driver":
            return _optional(_DRIVER) if is_optional else _DRIVER
    if len(path.keys) < 2:
        if how != "has":
            return _Path((*path.keys, key), is_optional)
        reads.domains.add(path.keys[0].name)
        return call("@hasDomain", *path.keys, key)
    domain = path.keys[1]
    if key.kind == "string" and (domain.kind == "string" or domain == _DRIVER):
        reads.names[key.name if domain == _DRIVER else f"{domain.name}/{key.name}"] = None
    else:
        reads.wholes.add(_prefix(path))
    if how == "has":
        return call("_!=_", call("size", call("@find", *path.keys, key)), _ZERO)
    return call("_[?_]", call("@find", *path.keys, key), _ZERO) if is_optional else call("@get", *path.keys, key)


def _value(part: Term | _Path, reads: Reads) -> Term:
    """Return the term, or one that builds the whole map at the path."""
    if isinstance(part, Term):
        return part
    reads.wholes.add(_prefix(part))
    whole = call("@whole", *part.keys)
    return _optional(whole) if part.is_optional else whole


def _prefix(path: _Path) -> str:
    return f"{path.keys[1].name}/" if len(path.keys) == 2 and path.keys[1].kind == "string" else ""


def _optional(term: Term) -> Term:
    return call("optional.of", term)


def _equals(first: Term, second: Term) -> Term:
    """Build an == that fails, as Kubernetes' does, if a quantity or version is compared with another type."""
    left, right = Term("variable", "@left"), Term("variable", "@right")
    is_map, mismatch = call("_==_", call("type", left), _MAP), call("@equalsAnotherType", left)
    if second.kind in ("constant", "string"):
        return bind(left.name, first, call("_?_:_", is_map, mismatch, call("_==_", left, second)))
    differs = call("_&&_", is_map, call("_!=_", call("type", right), _MAP))
    result = call("_?_:_", differs, mismatch, call("_==_", left, right))
    return bind(left.name, first, bind(right.name, second, result))
