"""Taints, tolerations and selectors, each with Kubernetes' own meaning."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

Labels: TypeAlias = Mapping[str, str]

EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")
OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
_INTEGER = re.compile(r"[-+]?[0-9]{1,19}")


@dataclass(frozen=True, slots=True, order=True)
class Taint:
    """A taint on a Node."""

    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


@dataclass(frozen=True, slots=True)
class Toleration:
    """A pod's toleration of taints."""

    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or (self.operator == "Equal" and self.value == taint.value))
        )


@dataclass(frozen=True, slots=True)
class Requirement:
    """One expression of a label selector."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Labels) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or len(self.values) != 1 or not all(map(_INTEGER.fullmatch, (value, *self.values))):
            return False
        return int(value) > int(self.values[0]) if self.operator == "Gt" else int(value) < int(self.values[0])

    def __str__(self) -> str:
        if self.operator == "In" and len(self.values) == 1:
            return f"{self.key}={self.values[0]}"
        return f"{self.key} {self.operator}" + (f" ({', '.join(self.values)})" if self.values else "")


Selector: TypeAlias = tuple[Requirement, ...]
"""All must match, so an empty selector matches everything."""


def selects(selector: Selector, labels: Labels) -> bool:
    return all(requirement.matches(labels) for requirement in selector)


@dataclass(frozen=True, slots=True)
class NodeTerm:
    """One alternative of a required node affinity."""

    labels: Selector = ()
    fields: Selector = ()

    def matches(self, name: str, labels: Labels) -> bool:
        return (
            bool(self.labels or self.fields)
            and selects(self.labels, labels)
            and selects(self.fields, {"metadata.name": name})
        )

    def __str__(self) -> str:
        return " and ".join(map(str, self.labels + self.fields)) or "an empty term"


@dataclass(frozen=True, slots=True)
class HostPort:
    """A port that a pod binds on its node."""

    number: int
    protocol: str = "TCP"
    address: str = "0.0.0.0"

    def clashes_with(self, other: "HostPort") -> bool:
        same_port = (self.number, self.protocol) == (other.number, other.protocol)
        return same_port and (self.address == other.address or "0.0.0.0" in (self.address, other.address))


@dataclass(frozen=True, slots=True)
class PodTerm:
    """Some pods, and the node label whose values are the domains in which they are counted."""

    selector: Selector | None
    """None matches no pod."""
    key: str
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None

    def matches(self, namespace: str, namespace_labels: Labels, labels: Labels) -> bool:
        by_label = self.namespace_selector is not None and selects(self.namespace_selector, namespace_labels)
        return (
            (by_label or namespace in self.namespaces) and self.selector is not None and selects(self.selector, labels)
        )

    def __str__(self) -> str:
        return ", ".join(map(str, self.selector or ())) or "any pod"


@dataclass(frozen=True, slots=True)
class Spread:
    """A topology spread constraint that the scheduler enforces."""

    term: PodTerm
    max_skew: int = 1
    min_domains: int = 1
    honours_affinity: bool = True
    honours_taints: bool = False
