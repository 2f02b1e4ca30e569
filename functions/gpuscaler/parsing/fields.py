"""Reads the fields of a document, checking their types.

A missing or null field gives an empty value, and a field of the wrong type raises InputError. These getters are used
instead of pydantic models because they run for every pod in the cluster: validating a pod with pydantic takes longer
than all of `parse_pod`.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TypeAlias, cast

from gpuscaler.errors import InputError

Json: TypeAlias = Mapping[str, Any]

_EMPTY: Json = {}


def get_map(parent: Json, *path: str) -> Json:
    for key in path:
        value = parent.get(key)
        if value is None:
            return _EMPTY
        if not isinstance(value, dict):
            raise InputError(f"{key} is not a mapping")
        parent = value
    return parent


def get_maps(parent: Json, key: str) -> Sequence[Json]:
    if (values := parent.get(key)) is None:
        return ()
    if type(values) is not list:
        values = _list(parent, key)
    for value in values:
        if not isinstance(value, dict):
            raise InputError(f"{key} is not a list of mappings")
    return cast("Sequence[Json]", values)


def get_str(parent: Json, key: str, default: str = "") -> str:
    value = parent.get(key)
    if type(value) is str:
        return value or default
    return default if value is None else _as_text(key, value)


def get_required(parent: Json, key: str) -> str:
    if value := get_str(parent, key):
        return value
    raise InputError(f"{key} is missing")


def get_strs(parent: Json, key: str) -> tuple[str, ...]:
    return tuple(_as_text(key, value) for value in _list(parent, key))


def get_str_map(parent: Json, key: str) -> dict[str, str]:
    return {
        name: value if type(value) is str else _as_text(name, value) for name, value in get_map(parent, key).items()
    }


def get_int(parent: Json, key: str, default: int | None = 0) -> int:
    """Read a whole number. If `default` is None, the field is required."""
    value = parent.get(key)
    if value is None:
        if default is None:
            raise InputError(f"{key} is missing")
        return default
    if isinstance(value, str) and len(value) < 19 and value.removeprefix("-").isdecimal():
        return int(value)
    if type(value) in (int, float) and abs(value) < 2**63 and value == int(value):
        return int(value)
    raise InputError(f"{key} is not a whole number")


def get_bool(parent: Json, key: str, default: bool = False) -> bool:
    value = parent.get(key)
    if value is None:
        return default
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and value.lower() in ("true", "false", "yes", "no", "on", "off"):
        return value.lower() in ("true", "yes", "on")
    raise InputError(f"{key} is not true or false")


def get_time(parent: Json, key: str) -> datetime | None:
    """Read a time from RFC 3339 text, boto3's datetime, or the epoch seconds that version 1 of the AWS CLI prints."""
    value = parent.get(key)
    if value is None or value == "":
        return None
    try:
        if isinstance(value, int | float):
            found = datetime.fromtimestamp(value, UTC)
        else:
            found = value if isinstance(value, datetime) else datetime.fromisoformat(value)
        if 1970 <= found.year < 9000:
            if found.tzinfo is UTC:
                return found
            return found.astimezone(UTC) if found.tzinfo else found.replace(tzinfo=UTC)
    except (TypeError, ValueError, OverflowError, OSError):
        pass
    raise InputError(f"{key} is not a time such as 2026-12-01T12:00:00Z")


def rfc3339(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _list(parent: Json, key: str) -> Sequence[Any]:
    values = parent.get(key)
    if values is None:
        return ()
    if not isinstance(values, list):
        raise InputError(f"{key} is not a list")
    return values


def _as_text(key: str, value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str | int | float):
        return str(value)
    if value is None:
        return ""
    raise InputError(f"{key} is not text")
