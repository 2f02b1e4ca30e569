"""Selectors, taints and resource lists, as they appear in many kinds of object."""

from gpuscaler.errors import InputError
from gpuscaler.model.constraints import OPERATORS, NodeTerm, Requirement, Selector, Taint, Toleration
from gpuscaler.model.frozen import NOTHING, Frozen
from gpuscaler.model.marks import KEPT_ANNOTATIONS
from gpuscaler.model.resources import amount
from gpuscaler.wire.fields import Json, part, parts, required, text, text_map, texts

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def parse_resources(parent: Json, key: str) -> dict[str, int]:
    return {name: amount(name, value) for name, value in text_map(parent, key).items()}


def parse_equalities(parent: Json, key: str) -> Selector:
    return tuple(Requirement(name, "In", (value,)) for name, value in sorted(text_map(parent, key).items()))


def parse_requirements(parent: Json, key: str) -> Selector:
    found = tuple(
        Requirement(required(each, "key"), required(each, "operator"), texts(each, "values"))
        for each in parts(parent, key)
    )
    for requirement in found:
        if requirement.operator not in OPERATORS:
            raise InputError(f"{requirement.operator[:40]!r} is not one of the operators {', '.join(OPERATORS)}")
    return found


def parse_node_terms(selector: Json) -> tuple[NodeTerm, ...] | None:
    if not selector:
        return None
    return tuple(
        NodeTerm(parse_requirements(term, "matchExpressions"), parse_requirements(term, "matchFields"))
        for term in parts(selector, "nodeSelectorTerms")
    )


def parse_tolerations(spec: Json) -> tuple[Toleration, ...]:
    return tuple(
        Toleration(text(each, "key"), text(each, "operator", "Equal"), text(each, "value"), text(each, "effect"))
        for each in parts(spec, "tolerations")
    )


def parse_taints(spec: Json) -> tuple[Taint, ...]:
    return tuple(
        Taint(required(each, "key"), text(each, "value"), text(each, "effect")) for each in parts(spec, "taints")
    )


def parse_annotations(metadata: Json) -> Frozen[str]:
    given = part(metadata, "annotations")
    return Frozen({key: text(given, key) for key in given if key.startswith(KEPT_ANNOTATIONS)}) if given else NOTHING


def parse_selector(parent: Json, key: str) -> Selector | None:
    if parent.get(key) is None:
        return None
    return parse_equalities(part(parent, key), "matchLabels") + parse_requirements(
        part(parent, key), "matchExpressions"
    )
