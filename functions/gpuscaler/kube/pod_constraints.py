"""Parse the parts of a pod's spec that depend on other pods: host ports, pod affinity and topology spread."""

from collections.abc import Sequence

from gpuscaler.kube.constraints import REQUIRED, parse_selector
from gpuscaler.model.constraints import HostPort, Labels, PodTerm, Requirement, Selector, Spread
from gpuscaler.parsing.fields import Json, get_bool, get_int, get_maps, get_required, get_str, get_strs


def parse_ports(spec: Json, containers: Sequence[Json]) -> tuple[HostPort, ...]:
    found = []
    for port in (port for container in containers for port in get_maps(container, "ports")):
        if number := get_int(port, "hostPort") or (get_bool(spec, "hostNetwork") and get_int(port, "containerPort")):
            found.append(HostPort(number, get_str(port, "protocol", "TCP"), get_str(port, "hostIP", "0.0.0.0")))
    return tuple(found)


def parse_pod_terms(affinity: Json, namespace: str, labels: Labels) -> tuple[PodTerm, ...]:
    terms = []
    for term in get_maps(affinity, REQUIRED):
        namespaces, by_label = get_strs(term, "namespaces"), parse_selector(term, "namespaceSelector")
        own = () if namespaces or by_label is not None else (namespace,)
        terms.append(
            PodTerm(_with_own_labels(term, labels), get_required(term, "topologyKey"), namespaces or own, by_label)
        )
    return tuple(terms)


def parse_spread(spec: Json, namespace: str, labels: Labels) -> tuple[Spread, ...]:
    return tuple(
        Spread(
            term=PodTerm(_with_own_labels(constraint, labels), get_required(constraint, "topologyKey"), (namespace,)),
            max_skew=get_int(constraint, "maxSkew", 1),
            min_domains=get_int(constraint, "minDomains", 1),
            honours_affinity=get_str(constraint, "nodeAffinityPolicy", "Honor") == "Honor",
            honours_taints=get_str(constraint, "nodeTaintsPolicy") == "Honor",
        )
        for constraint in get_maps(spec, "topologySpreadConstraints")
        if get_str(constraint, "whenUnsatisfiable", "DoNotSchedule") == "DoNotSchedule"
    )


def _with_own_labels(term: Json, labels: Labels) -> Selector | None:
    """Return the term's selector with `matchLabelKeys` and `mismatchLabelKeys` merged in.

    The API server does the same when a pod is created, and doing it twice changes nothing.
    """
    selector = parse_selector(term, "labelSelector")
    own = [
        Requirement(key, operator, (labels[key],))
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
        for key in get_strs(term, field)
        if key in labels
    ]
    return None if selector is None else tuple(dict.fromkeys((*selector, *own)))
