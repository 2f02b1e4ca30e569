"""The settings of one cluster. The CLI, the functions and the CDK stack all validate with this model."""

from collections.abc import Mapping
from datetime import timedelta
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from gpuscaler.errors import InputError
from gpuscaler.model.words import duration, parse_duration
from gpuscaler.wire.documents import document
from gpuscaler.wire.text import decode, one_line

MAX_SETTINGS_BYTES = 256 * 1024


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


def _duration(value: Any) -> timedelta:
    return parse_duration(str(value) if isinstance(value, str | int | float) else type(value).__name__)


Duration = Annotated[timedelta, BeforeValidator(_duration), PlainSerializer(duration)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_not_a_flag)]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_not_a_flag)]


class _Keys(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=to_camel, coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return {} if given is None else given
        known = {to_camel(name).lower(): to_camel(name) for name in cls.model_fields}
        for key in given:
            if key not in known.values():
                nearest = get_close_matches(key[:80].lower(), known, n=1, cutoff=0)[0]
                raise ValueError(f"unknown key {key[:80]!r}; did you mean {known[nearest]!r}?")
        return {key: value for key, value in given.items() if value is not None}


class _Timings(_Keys):
    startup_timeout: Duration | None = None
    idle_timeout: Duration = timedelta(minutes=5)
    unhealthy_timeout: Duration = timedelta(minutes=10)
    scale_down: Literal["terminate", "stop"] = "terminate"
    keep_failed_for: Duration = timedelta()
    max_stopped: Count = 3
    max_stopped_age: Duration = timedelta(days=7)


class GroupSettings(_Timings):
    write_tags: bool = True


class Settings(_Timings):
    version: Literal[1] = 1
    cluster: str | None = None
    kubeconfig_secret: str | None = None
    """The name or ARN of a secret that holds a kubeconfig, for a cluster that is not on EKS."""
    dry_run: bool = False
    max_hourly_cost: Dollars | None = None
    max_concurrent_removals: Count = 10
    groups: dict[str, GroupSettings] = {}

    def for_group(self, name: str) -> GroupSettings:
        """The cluster's values, then each matching glob in the file's order, then the group's own name."""
        values = {key: getattr(self, key) for key in _Timings.model_fields}
        for pattern in sorted(self.groups, key=lambda pattern: pattern == name):
            if pattern == name or fnmatchcase(name, pattern):
                overrides = self.groups[pattern]
                values |= {key: getattr(overrides, key) for key in overrides.model_fields_set}
        return GroupSettings.model_construct(**values)

    def as_json(self) -> str:
        """Text that `parse_settings` reads back to the same settings."""
        return self.model_dump_json(by_alias=True, exclude_unset=True)


def parse_settings(data: bytes) -> Settings:
    try:
        return Settings.model_validate(document(decode(data, MAX_SETTINGS_BYTES)))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        cause = first["msg"].removeprefix("Value error, ")
        raise InputError(one_line(f"{place}: {cause}" if place else cause)) from None
