"""The settings of one cluster. The CLI, the functions and the CDK stack all validate with this model."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import Annotated, Literal, TypeAlias

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from gpuscaler.errors import InputError
from gpuscaler.model.disruption_budget import DisruptionBudget
from gpuscaler.model.headroom import Headroom
from gpuscaler.model.pool_settings import PoolSettings, TaintKey
from gpuscaler.model.resources import PLAIN_DEVICE
from gpuscaler.model.settings_base import (
    FROM_FILE,
    Count,
    Dollars,
    Duration,
    SettingsModel,
    matching,
    matching_or_token,
)
from gpuscaler.model.stack_settings import StackSettings
from gpuscaler.model.tokens import Tokens
from gpuscaler.model.well_known import CORDON_TAINT
from gpuscaler.parsing.documents import handwritten_document
from gpuscaler.parsing.text import decode
from gpuscaler.parsing.validation import first_error

MAX_SETTINGS_BYTES = 256 * 1024
BUNDLED_SETTINGS = "settings.json"
"""The file that the stack adds to this package in the functions' code."""

Consolidate: TypeAlias = Literal["annotated", "replicas", "all"]
ConfigMapName = Annotated[str, Field(pattern=r"^[a-z0-9][-a-z0-9]*/[a-z0-9][-a-z0-9.]*$")]


def _not_zero(span: timedelta) -> timedelta:
    if not span:
        raise ValueError("it must be more than 0")
    return span


def _goes_by_itself(key: str) -> str:
    if key in (*PLAIN_DEVICE.values(), CORDON_TAINT) or key.startswith("gpuscaler/"):
        raise ValueError(f"{key} is not lifted when a node is up, so healthy nodes would be replaced for having it")
    return key


def _bus_or_false(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    with suppress(ValidationError):
        if str(value).lower() not in ("true", "yes", "on"):
            return validate(False if str(value).lower() in ("false", "no", "off") else value)
    raise ValueError("it should be a bus's name, such as default, or its ARN, or false")


_Bus = Annotated[
    str,
    matching_or_token(
        r"(arn:[a-z-]+:events:[a-z\d-]+:\d{12}:event-bus/)?[\w.-]{1,256}", "a bus's name or ARN, or false"
    ),
]


def _as_list(value: object) -> object:
    return [value] if isinstance(value, dict) else value


class _Timings(SettingsModel):
    """The settings that can be given for the cluster and overridden for a group."""

    startup_timeout: Duration | None = None
    startup_taints: list[Annotated[TaintKey, AfterValidator(_goes_by_itself)]] = []
    idle_timeout: Duration = timedelta(minutes=5)
    unhealthy_timeout: Duration = timedelta(minutes=10)
    gang_timeout: Annotated[Duration, AfterValidator(_not_zero)] = timedelta(minutes=10)
    scale_down: Literal["terminate", "stop"] = "terminate"
    keep_failed_for: Duration = timedelta()
    paid_fallback: bool = True
    karpenter_labels: bool = False
    """Whether nodes also get Karpenter's well-known instance labels and its capacity-type label."""
    steer_pods: bool = True
    max_stopped: Count = 3
    max_stopped_age: Duration = timedelta(days=7)
    replace_outdated: bool = False
    max_node_age: Annotated[Duration, AfterValidator(_not_zero)] | None = None
    drain_first: bool = False
    """Whether an outdated node is drained before its replacement is launched, when there is no room for both."""
    consolidate: Consolidate = "annotated"
    """Whose pods may be moved to save money: those marked safe to evict, also replicas, or also a Job's."""


class GroupSettings(_Timings):
    """The settings of the groups that one name or glob matches."""

    write_tags: bool = True
    headroom: Annotated[
        list[Headroom], BeforeValidator(_as_list, json_schema_input_type=list[Headroom] | Headroom)
    ] = []


class Settings(_Timings):
    takes_tokens = dict.fromkeys(("cluster", "kubeconfig_secret", "event_bus"), Tokens.VALUES) | {"groups": Tokens.KEYS}

    version: Annotated[Literal[1], BeforeValidator(lambda value: 1 if value == "1" else value)] = 1
    cluster: str | None = None
    kubeconfig_secret: Annotated[str, matching(r"\S{0,700}", "a secret's name or ARN, not its content")] | None = None
    """The name or ARN of a secret that holds a kubeconfig, for a cluster that is not on EKS."""
    event_bus: Annotated[_Bus | Literal[False] | None, WrapValidator(_bus_or_false)] = None
    """The name or ARN of the bus that gets gpuscaler's events, or false. If it is unset, a stack uses `default`."""
    dry_run: bool = False
    accept_requests: bool = False
    """Whether a queue message may make or cancel a capacity request."""
    max_hourly_cost: Dollars | None = None
    max_concurrent_removals: Count = 10
    canary_time: Annotated[Duration, AfterValidator(_not_zero)] = timedelta(minutes=10)
    """How long the pods on the first node of a new image must stay Ready, before other nodes are replaced."""
    disruption_budgets: Annotated[
        list[DisruptionBudget],
        Field(max_length=50),
        BeforeValidator(_as_list, json_schema_input_type=list[DisruptionBudget] | DisruptionBudget),
    ] = []
    groups: dict[str, GroupSettings] = {}
    config_maps: list[ConfigMapName] = []
    """The device plugin's and MIG manager's ConfigMaps, if their names are not the usual ones. RBAC allows them."""
    stack: StackSettings = Field(default_factory=StackSettings)
    pools: dict[str, PoolSettings] = {}

    def for_group(self, name: str) -> GroupSettings:
        """Merge a group's settings: the cluster's, then each matching glob's in file order, then its own name's."""
        values = {key: getattr(self, key) for key in _Timings.model_fields}
        for pattern in sorted(self.groups, key=lambda pattern: pattern == name):
            if _covers(pattern, name):
                overrides = self.groups[pattern]
                values |= {key: getattr(overrides, key) for key in overrides.model_fields_set}
        return GroupSettings.model_construct(**values)

    @property
    def uses_stop(self) -> bool:
        """Whether `scaleDown: stop` is set for the cluster or any group. IAM allows stopping and starting only then."""
        return any(level.scale_down == "stop" for level in (self, *self.groups.values()))

    def bus(self, in_stack: bool) -> str:
        """Return the name or ARN of the bus that gets the events, or "" if none does."""
        return "default" if self.event_bus is None and in_stack else self.event_bus or ""

    def unmatched(self, names: Sequence[str]) -> list[str]:
        """Return the keys under `groups` that match none of these group names."""
        return [pattern for pattern in self.groups if not any(_covers(pattern, name) for name in names)]

    def as_json(self) -> str:
        """Serialise the settings that the functions need, as text that `parse_settings` reads."""
        return self.model_dump_json(by_alias=True, exclude_unset=True, exclude={"config_maps", "stack", "pools"})


def _covers(pattern: str, name: str) -> bool:
    return pattern == name or fnmatchcase(name, pattern)


def parse_settings(data: bytes) -> Settings:
    try:
        return Settings.model_validate(handwritten_document(decode(data, MAX_SETTINGS_BYTES)), context=FROM_FILE)
    except ValidationError as error:
        raise InputError(first_error(error)) from None
