"""A pod's spec to what it asks of a node."""

import marshal

from gpuscaler.errors import InputError
from gpuscaler.kube.constraints import REQUIRED, parse_equalities, parse_node_terms, parse_resources, parse_tolerations
from gpuscaler.kube.placement import parse_pod_terms, parse_ports, parse_spread
from gpuscaler.model.constraints import Labels
from gpuscaler.model.frozen import NOTHING, Frozen
from gpuscaler.model.pod import Needs
from gpuscaler.model.resources import PODS, is_accelerator, total
from gpuscaler.wire.fields import Json, part, parts, text

_SPEC_FIELDS = (
    "nodeSelector",
    "affinity",
    "tolerations",
    "topologySpreadConstraints",
    "overhead",
    "resources",
    "hostNetwork",
)
_MOST_REMEMBERED = 4096
_parsed: dict[bytes, Needs] = {}


def parse_needs(spec: Json, namespace: str = "default", labels: Labels = NOTHING) -> Needs:
    """Most pods ask for the same as many others, so each distinct set of fields is parsed once."""
    containers = [
        [(each.get("resources"), each.get("ports"), each.get("restartPolicy")) for each in parts(spec, key)]
        for key in ("initContainers", "containers")
    ]
    own = (namespace, dict(labels)) if "affinity" in spec or "topologySpreadConstraints" in spec else None
    try:
        key = marshal.dumps((containers, own, list(map(spec.get, _SPEC_FIELDS))), 2)
    except ValueError:
        raise InputError("its spec is nested too deeply") from None
    if (needs := _parsed.get(key)) is None:
        if len(_parsed) >= _MOST_REMEMBERED:
            _parsed.clear()
        needs = _parsed[key] = _parse(spec, namespace, labels)
    return needs


def _parse(spec: Json, namespace: str, labels: Labels) -> Needs:
    requests = _pod_requests(spec)
    containers = (*parts(spec, "initContainers"), *parts(spec, "containers"))
    most = {
        name: max(_container_requests(container).get(name, 0) for container in containers) if count > 1 else count
        for name, count in requests.items()
        if is_accelerator(name) and containers
    }
    return Needs(
        requests=requests,
        most_to_a_container=Frozen(most),
        node_selector=parse_equalities(spec, "nodeSelector"),
        node_affinity=parse_node_terms(part(spec, "affinity", "nodeAffinity", REQUIRED)),
        tolerations=parse_tolerations(spec),
        ports=parse_ports(spec, [*parts(spec, "containers"), *filter(_is_sidecar, parts(spec, "initContainers"))]),
        affinity=parse_pod_terms(part(spec, "affinity", "podAffinity"), namespace, labels),
        anti_affinity=parse_pod_terms(part(spec, "affinity", "podAntiAffinity"), namespace, labels),
        spread=parse_spread(spec, namespace, labels),
    )


def _is_sidecar(init_container: Json) -> bool:
    return text(init_container, "restartPolicy") == "Always"


def _container_requests(container: Json) -> dict[str, int]:
    resources = part(container, "resources")
    return parse_resources(resources, "limits") | parse_resources(resources, "requests")


def _pod_requests(spec: Json) -> Frozen[int]:
    """The most that is needed at any one time: init containers run one by one, beside the sidecars before them."""
    sidecars: dict[str, int] = {}
    stages = []
    for container in parts(spec, "initContainers"):
        stages.append(total((sidecars, _container_requests(container))))
        if _is_sidecar(container):
            sidecars = stages[-1]
    peak = total((sidecars, *map(_container_requests, parts(spec, "containers"))))
    for stage in stages:
        peak |= {name: value for name, value in stage.items() if value > peak.get(name, 0)}
    whole_pod = part(spec, "resources")
    peak = parse_resources(whole_pod, "limits") | peak | parse_resources(whole_pod, "requests")
    summed = total((peak, parse_resources(spec, "overhead"), {PODS: 1}))
    return Frozen(sorted((name, value) for name, value in summed.items() if value))
