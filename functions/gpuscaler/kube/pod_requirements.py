"""Parse a pod's spec into what the pod requires of a node."""

import marshal

from gpuscaler.errors import InputError
from gpuscaler.kube.constraints import REQUIRED, parse_equalities, parse_node_terms, parse_resources, parse_tolerations
from gpuscaler.kube.limits import Limit, checked_requirements
from gpuscaler.kube.pod_constraints import parse_pod_terms, parse_ports, parse_spread
from gpuscaler.model.constraints import Labels
from gpuscaler.model.frozen import EMPTY, FrozenDict
from gpuscaler.model.pod import PodRequirements
from gpuscaler.model.resources import PODS, is_accelerator, total
from gpuscaler.parsing.fields import Json, get_map, get_maps, get_str

_SPEC_FIELDS = (
    "nodeSelector",
    "affinity",
    "tolerations",
    "topologySpreadConstraints",
    "overhead",
    "resources",
    "hostNetwork",
)
_MAX_REMEMBERED_BYTES = 1024 * 1024
"""The limit is on the keys' bytes and not on their number, since one pod's affinity can take 100 KB."""
_parsed: dict[bytes, PodRequirements] = {}
_remembered_bytes = 0


def parse_pod_requirements(spec: Json, namespace: str = "default", labels: Labels = EMPTY) -> PodRequirements:
    """Return a pod's requirements. Many pods have the same ones, so each distinct set of fields is parsed once."""
    global _remembered_bytes
    containers = [
        [
            (container.get("resources"), container.get("ports"), container.get("restartPolicy"))
            for container in get_maps(spec, key)
        ]
        for key in ("initContainers", "containers")
    ]
    own = (namespace, dict(labels)) if "affinity" in spec or "topologySpreadConstraints" in spec else None
    try:
        key = marshal.dumps((containers, own, list(map(spec.get, _SPEC_FIELDS))), 2)
    except ValueError:
        raise InputError("its spec is nested too deeply") from None
    if (requirements := _parsed.get(key)) is None:
        if (_remembered_bytes := _remembered_bytes + len(key)) > _MAX_REMEMBERED_BYTES:
            _parsed.clear()
            _remembered_bytes = len(key)
        requirements = _parsed[key] = checked_requirements(_parse(spec, namespace, labels))
    return requirements


def _parse(spec: Json, namespace: str, labels: Labels) -> PodRequirements:
    containers = (*get_maps(spec, "initContainers"), *get_maps(spec, "containers"))
    Limit.CONTAINERS.check(len(containers))
    requests = _pod_requests(spec)
    Limit.RESOURCES.check(len(requests))
    most = {
        name: max(_container_requests(container).get(name, 0) for container in containers) if count > 1 else count
        for name, count in requests.items()
        if is_accelerator(name) and containers
    }
    return PodRequirements(
        requests=requests,
        most_to_a_container=FrozenDict(most),
        node_selector=parse_equalities(spec, "nodeSelector"),
        node_affinity=parse_node_terms(get_map(spec, "affinity", "nodeAffinity", REQUIRED)),
        tolerations=parse_tolerations(spec),
        ports=parse_ports(
            spec, [*get_maps(spec, "containers"), *filter(_is_sidecar, get_maps(spec, "initContainers"))]
        ),
        affinity=parse_pod_terms(get_map(spec, "affinity", "podAffinity"), namespace, labels),
        anti_affinity=parse_pod_terms(get_map(spec, "affinity", "podAntiAffinity"), namespace, labels),
        spread=parse_spread(spec, namespace, labels),
    )


def _is_sidecar(init_container: Json) -> bool:
    return get_str(init_container, "restartPolicy") == "Always"


def _container_requests(container: Json) -> dict[str, int]:
    resources = get_map(container, "resources")
    return parse_resources(resources, "limits") | parse_resources(resources, "requests")


def _pod_requests(spec: Json) -> FrozenDict[int]:
    """Return the pod's peak requests. Init containers run one by one, beside the sidecars that started earlier."""
    sidecars: dict[str, int] = {}
    stages = []
    for container in get_maps(spec, "initContainers"):
        stages.append(total((sidecars, _container_requests(container))))
        if _is_sidecar(container):
            sidecars = stages[-1]
    peak = total((sidecars, *map(_container_requests, get_maps(spec, "containers"))))
    for stage in stages:
        peak |= {name: value for name, value in stage.items() if value > peak.get(name, 0)}
    whole_pod = get_map(spec, "resources")
    peak = parse_resources(whole_pod, "limits") | peak | parse_resources(whole_pod, "requests")
    summed = total((peak, parse_resources(spec, "overhead"), {PODS: 1}))
    return FrozenDict(sorted((name, value) for name, value in summed.items() if value))
