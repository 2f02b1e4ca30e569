"""The parts of a pod's spec that depend on other pods: host ports, pod affinity and topology spread."""

from collections.abc import Sequence

from gpuscaler.kube.constraints import REQUIRED, parse_selector
from gpuscaler.model.constraints import HostPort, Labels, PodTerm, Requirement, Selector, Spread
from gpuscaler.wire.fields import Json, flag, integer, parts, required, text, texts


def parse_ports(spec: Json, containers: Sequence[Json]) -> tuple[HostPort, ...]:
    found = []
    for port in (port for container in containers for port in parts(container, "ports")):
        if number := integer(port, "hostPort") or (flag(spec, "hostNetwork") and integer(port, "containerPort")):
            found.append(HostPort(number, text(port, "protocol", "TCP"), text(port, "hostIP", "0.0.0.0")))
    return tuple(found)


def parse_pod_terms(affinity: Json, namespace: str, labels: Labels) -> tuple[PodTerm, ...]:
    terms = []
    for term in parts(affinity, REQUIRED):
        namespaces, by_label = texts(term, "namespaces"), parse_selector(term, "namespaceSelector")
        own = () if namespaces or by_label is not None else (namespace,)
        terms.append(
            PodTerm(_with_own_labels(term, labels), required(term, "topologyKey"), namespaces or own, by_label)
        )
    return tuple(terms)


def parse_spread(spec: Json, namespace: str, labels: Labels) -> tuple[Spread, ...]:
    return tuple(
        Spread(
            term=PodTerm(_with_own_labels(each, labels), required(each, "topologyKey"), (namespace,)),
            max_skew=integer(each, "maxSkew", 1),
            min_domains=integer(each, "minDomains", 1),
            honours_affinity=text(each, "nodeAffinityPolicy", "Honor") == "Honor",
            honours_taints=text(each, "nodeTaintsPolicy") == "Honor",
        )
        for each in parts(spec, "topologySpreadConstraints")
        if text(each, "whenUnsatisfiable", "DoNotSchedule") == "DoNotSchedule"
    )


def _with_own_labels(term: Json, labels: Labels) -> Selector | None:
    """The API server does this to a pod as it is created, and doing it twice changes nothing."""
    selector = parse_selector(term, "labelSelector")
    own = [
        Requirement(key, operator, (labels[key],))
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
        for key in texts(term, field)
        if key in labels
    ]
    return None if selector is None else tuple(dict.fromkeys((*selector, *own)))
