"""The limits on one Kubernetes object, which are far above what real ones need. docs/interface.md lists them.

The API server accepts a megabyte of almost anything. An object past a limit raises InputError, so it is reported as
unreadable and cannot slow the decision or fill the state.
"""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum

from gpuscaler.errors import InputError
from gpuscaler.model.constraints import NodeTerm, Selector
from gpuscaler.model.dra import ClaimSpec
from gpuscaler.model.gang_kinds import NAMING_ANNOTATIONS
from gpuscaler.model.pod import Pod, PodRequirements


class Limit(Enum):
    """The most that one object may have of something."""

    NAME = 512, "characters in a name or label"
    IMAGE = 1024, "characters in an image"
    ANNOTATION = 16_384, "characters in an annotation"
    LABELS = 1000, "labels"
    CONTAINERS = 200, "containers"
    RESOURCES = 100, "requested resources"
    CLAIMS = 500, "volume claims"
    HOST_PORTS = 500, "host ports"
    TOLERATIONS = 500, "tolerations"
    POD_TERMS = 100, "pod affinity and anti-affinity terms"
    SPREAD = 100, "topology spread constraints"
    NODE_TERMS = 1000, "node selector terms"
    REQUIREMENTS = 2000, "selector requirements"
    VALUES = 10_000, "selector values"
    RESOURCE_CLAIMS = 100, "resource claims"
    DEVICE_REQUESTS = 256, "device requests and alternatives"
    DEVICE_CONSTRAINTS = 100, "device constraints"
    DEVICE_SELECTORS = 256, "device selectors"
    EXPRESSION = 10_240, "characters in a CEL expression"
    EXPRESSIONS = 65_536, "characters of CEL"
    DEVICES = 1000, "devices"
    ATTRIBUTES = 200, "attributes and capacities"

    def __init__(self, most: int, noun: str) -> None:
        self.most, self.noun = most, noun

    def check(self, count: int, where: str = "it") -> None:
        """Raise InputError if the count is past the limit."""
        if count > self.most:
            raise InputError(f"{where} has {count:,} {self.noun}, and the limit is {self.most:,}")


def check_names(names: Iterable[str]) -> None:
    Limit.NAME.check(max(map(len, names), default=0))


def check_pod(pod: Pod) -> None:
    """Raise InputError if the pod's metadata or claims are past a limit."""
    names = [pod.namespace, pod.name, pod.uid, pod.scheduler, *pod.labels, *pod.labels.values(), *pod.gates]
    if pod.owner:
        names += pod.owner.kind, pod.owner.name
    if pod.claims:
        Limit.CLAIMS.check(len(pod.claims))
        names += (claim.key for claim in pod.claims)
    check_names(names)
    Limit.LABELS.check(len(pod.labels))


def check_claim_spec(spec: ClaimSpec) -> None:
    """Raise InputError if a ResourceClaim's or a ResourceClaimTemplate's requests are together past a limit."""
    requests = [request for alternatives in spec.requests for request in alternatives]
    expressions = [expression for request in requests for expression in request.selectors]
    Limit.DEVICE_REQUESTS.check(len(requests))
    Limit.DEVICE_CONSTRAINTS.check(len(spec.constraints))
    Limit.DEVICE_SELECTORS.check(len(expressions))
    Limit.EXPRESSIONS.check(sum(map(len, expressions)))
    check_names(name for request in requests for name in (request.name, request.device_class))
    for constraint in spec.constraints:
        Limit.DEVICE_REQUESTS.check(len(constraint.requests), "a constraint")
        check_names((constraint.attribute, *constraint.requests))


def check_annotations(annotations: Mapping[str, str]) -> None:
    for key, value in annotations.items():
        (Limit.NAME if key in NAMING_ANNOTATIONS else Limit.ANNOTATION).check(len(value), key)


def checked_requirements(requirements: PodRequirements) -> PodRequirements:
    """Return a pod's or a DaemonSet's requirements, or raise InputError if they are past a limit."""
    terms, node_terms = requirements.terms, requirements.node_affinity or ()
    Limit.HOST_PORTS.check(len(requirements.ports))
    Limit.TOLERATIONS.check(len(requirements.tolerations))
    Limit.POD_TERMS.check(len(requirements.affinity) + len(requirements.anti_affinity))
    Limit.SPREAD.check(len(requirements.spread))
    namespaces = [namespace for term in terms for namespace in term.namespaces]
    Limit.VALUES.check(len(namespaces))
    check_names((*requirements.requests, *namespaces, *(term.key for term in terms)))
    check_names(name for toleration in requirements.tolerations for name in (toleration.key, toleration.value))
    selectors = [selector for term in terms for selector in (term.selector, term.namespace_selector)]
    check_selectors(requirements.node_selector, *selectors, node_terms=node_terms)
    return requirements


def check_selectors(*selectors: Selector | None, node_terms: Sequence[NodeTerm] = ()) -> None:
    """Raise InputError if the selectors and node selector terms of one object are together past a limit."""
    Limit.NODE_TERMS.check(len(node_terms))
    selectors += tuple(term.labels + term.fields for term in node_terms)
    requirements = [requirement for selector in selectors for requirement in selector or ()]
    Limit.REQUIREMENTS.check(len(requirements))
    Limit.VALUES.check(sum(len(requirement.values) for requirement in requirements))
    check_names(name for requirement in requirements for name in (requirement.key, *requirement.values))
