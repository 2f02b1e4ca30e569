"""Parse ResourceSlices, DeviceClasses, ResourceClaims and their templates, in resource.k8s.io v1 or a beta."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from gpuscaler.errors import InputError
from gpuscaler.kube.constraints import parse_node_terms
from gpuscaler.kube.limits import Limit, check_claim_spec, check_names, check_selectors
from gpuscaler.model.dra import (
    ClaimSource,
    ClaimSpec,
    Device,
    DeviceClass,
    DeviceRequest,
    MatchAttribute,
    ResourceClaim,
)
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.parsing.fields import (
    Json,
    get_bool,
    get_int,
    get_map,
    get_maps,
    get_required,
    get_str,
    get_strs,
    get_time,
)

DeviceId = tuple[str, str, str]
"""A device's driver, pool and name."""

POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"
FOR_EXTENDED_RESOURCE = "resource.kubernetes.io/extended-resource-claim"
_UNSUPPORTED_OF_DEVICE = ("consumesCounters", "allowMultipleAllocations", "bindingConditions")


@dataclass(frozen=True, slots=True)
class ParsedSlice:
    """A ResourceSlice."""

    name: str
    driver: str
    pool: str
    generation: int
    slices_in_pool: int
    devices: tuple[tuple[str, Device], ...]
    """Each device with its node, which is empty if it belongs to no one node."""
    node: str


@dataclass(frozen=True, slots=True)
class ParsedClass:
    """A DeviceClass, with the time that decides between classes that serve one extended resource."""

    device_class: DeviceClass
    created: datetime | None


@dataclass(frozen=True, slots=True)
class ParsedClaim:
    """A ResourceClaim, with the devices that it takes from others."""

    claim: ResourceClaim
    held: tuple[DeviceId, ...]
    owner: str
    """The uid of the pod that it was made for."""
    entry: str
    """The entry of that pod's `resourceClaims` that it was made for. Empty if it is for an extended resource."""


def parse_resource_slice(item: Json) -> ParsedSlice:
    spec, pool = get_map(item, "spec"), get_map(item, "spec", "pool")
    driver, node, devices = get_required(spec, "driver"), get_str(spec, "nodeName"), get_maps(spec, "devices")
    Limit.DEVICES.check(len(devices))
    # v1beta1 keeps all of a device but its name under `basic`.
    devices = [{**get_map(device, "basic"), **device} for device in devices]
    return ParsedSlice(
        name=get_required(get_map(item, "metadata"), "name"),
        driver=driver,
        pool=get_required(pool, "name"),
        generation=get_int(pool, "generation"),
        slices_in_pool=get_int(pool, "resourceSliceCount", 1),
        devices=tuple((node or get_str(device, "nodeName"), _device(driver, device)) for device in devices),
        node=node,
    )


def _device(driver: str, item: Json) -> Device:
    def qualified(name: str) -> str:
        return name if "/" in name else f"{driver}/{name}"

    typed, capacities = get_map(item, "attributes"), get_map(item, "capacity")
    Limit.ATTRIBUTES.check(len(typed) + len(capacities), "a device")
    unsupported = [field for field in _UNSUPPORTED_OF_DEVICE if item.get(field)]
    if any(get_str(taint, "effect") in ("NoSchedule", "NoExecute") for taint in get_maps(item, "taints")):
        unsupported.append("taints")
    attributes: dict[str, bool | int | str] = {}
    versions = {}
    for name in sorted(typed):
        value = get_map(typed, name)
        if value.get("version") is not None:
            versions[qualified(name)] = get_str(value, "version")
        elif value.get("string") is not None:
            attributes[qualified(name)] = get_str(value, "string")
        elif value.get("int") is not None:
            attributes[qualified(name)] = get_int(value, "int")
        elif value.get("bool") is not None:
            attributes[qualified(name)] = get_bool(value, "bool")
        else:
            unsupported.append("an attribute that is not one string, number, boolean or version")
    capacity = {qualified(name): get_required(get_map(capacities, name), "value") for name in sorted(capacities)}
    name = get_required(item, "name")
    check_names(f"{text}" for each in (attributes, versions, capacity) for pair in each.items() for text in pair)
    check_names((driver, name))
    return Device(
        driver,
        name,
        FrozenDict(attributes),
        FrozenDict(versions),
        FrozenDict(capacity),
        unsupported=next(iter(unsupported), ""),
    )


def parse_device_class(item: Json) -> ParsedClass:
    metadata, spec = get_map(item, "metadata"), get_map(item, "spec")
    selectors = _selectors(spec)
    if len(selectors) < len(get_maps(spec, "selectors")):
        raise InputError("one of its selectors has no cel.expression")
    device_class = DeviceClass(get_required(metadata, "name"), selectors, get_str(spec, "extendedResourceName"))
    check_names((device_class.name, device_class.extended_resource))
    return ParsedClass(device_class, get_time(metadata, "creationTimestamp"))


def _selectors(parent: Json) -> tuple[str, ...]:
    given = get_maps(parent, "selectors")
    Limit.DEVICE_SELECTORS.check(len(given))
    expressions = tuple(filter(None, (get_str(get_map(selector, "cel"), "expression") for selector in given)))
    Limit.EXPRESSION.check(max(map(len, expressions), default=0))
    return expressions


def parse_resource_claim(item: Json) -> ParsedClaim:
    metadata, status = get_map(item, "metadata"), get_map(item, "status")
    nodes = parse_node_terms(get_map(status, "allocation", "nodeSelector"))
    check_selectors(node_terms=nodes or ())
    held = held_by(item)
    claim = ResourceClaim(
        key=_key(metadata),
        spec=_claim_spec(get_map(item, "spec", "devices")),
        is_allocated=status.get("allocation") is not None,
        nodes=nodes,
        consumers=len(get_maps(status, "reservedFor")),
        deleting=bool(metadata.get("deletionTimestamp")),
        held=tuple(f"{driver}/{name}" for driver, _, name in held),
    )
    owners = [each for each in get_maps(metadata, "ownerReferences") if each.get("kind") == "Pod"]
    annotations = get_map(metadata, "annotations")
    is_generated = owners and (POD_CLAIM_NAME in annotations or FOR_EXTENDED_RESOURCE in annotations)
    owner = get_str(owners[0], "uid") if is_generated else ""
    return ParsedClaim(claim, held, owner, get_str(annotations, POD_CLAIM_NAME))


def held_by(claim: Json) -> tuple[DeviceId, ...]:
    """Return the devices that a ResourceClaim is allocated, other than for admin access."""
    return tuple(
        (get_required(result, "driver"), get_required(result, "pool"), get_required(result, "device"))
        for result in get_maps(get_map(claim, "status", "allocation", "devices"), "results")
        if not get_bool(result, "adminAccess")
    )


def parse_claim_template(item: Json) -> ResourceClaim:
    return ResourceClaim(_key(get_map(item, "metadata")), _claim_spec(get_map(item, "spec", "spec", "devices")))


def _key(metadata: Json) -> str:
    namespace, name = get_str(metadata, "namespace", "default"), get_required(metadata, "name")
    check_names((namespace, name))
    return f"{namespace}/{name}"


def _claim_spec(devices: Json) -> ClaimSpec:
    given, constraints = (
        [_alternatives(each) for each in get_maps(devices, "requests")],
        get_maps(devices, "constraints"),
    )
    unsupported = [field for each in given for _, request in each for field in _unsupported_fields(request)]
    unsupported += [
        "distinctAttribute" if constraint.get("distinctAttribute") else "a constraint other than matchAttribute"
        for constraint in constraints
        if not constraint.get("matchAttribute")
    ]
    spec = ClaimSpec(
        requests=tuple(tuple(_request(name, request) for name, request in each) for each in given),
        constraints=tuple(
            MatchAttribute(attribute, get_strs(constraint, "requests"))
            for constraint in constraints
            if (attribute := get_str(constraint, "matchAttribute"))
        ),
        unsupported=next(iter(unsupported), ""),
    )
    check_claim_spec(spec)
    return spec


def _alternatives(request: Json) -> list[tuple[str, Json]]:
    """Return the names and bodies of a request's alternatives. v1beta1 has no `exactly`, and puts its fields inline."""
    name = get_required(request, "name")
    listed = [(f"{name}/{get_required(each, 'name')}", each) for each in get_maps(request, "firstAvailable")]
    return listed or [(name, get_map(request, "exactly") or request)]


def _request(name: str, request: Json) -> DeviceRequest:
    count = None if get_str(request, "allocationMode") == "All" else get_int(request, "count") or 1
    if count is not None and count < 0:
        raise InputError("a request's count is negative")
    device_class = get_required(request, "deviceClassName")
    return DeviceRequest(name, device_class, _selectors(request), count, get_bool(request, "adminAccess"))


def _unsupported_fields(request: Json) -> Iterator[str]:
    if get_map(request, "capacity", "requests"):
        yield "capacity.requests"
    if get_maps(request, "tolerations"):
        yield "tolerations"
    if get_str(request, "allocationMode") not in ("", "ExactCount", "All"):
        yield "an allocationMode other than ExactCount and All"
    if len(_selectors(request)) < len(get_maps(request, "selectors")):
        yield "a selector other than cel"


def parse_claim_sources(spec: Json, status: Json) -> tuple[ClaimSource, ...]:
    """Return the names of a pod's claims and templates, less the entries that its status says need no claim."""
    entries = get_maps(spec, "resourceClaims")
    Limit.RESOURCE_CLAIMS.check(len(entries))
    made = {
        get_str(each, "name"): get_str(each, "resourceClaimName") for each in get_maps(status, "resourceClaimStatuses")
    }
    sources = []
    for entry in entries:
        name, template = get_str(entry, "name"), get_str(entry, "resourceClaimTemplateName")
        if claim := get_str(entry, "resourceClaimName"):
            sources.append(ClaimSource(claim))
        elif made.get(name) != "":
            sources.append(ClaimSource(made.get(name, ""), template))
    check_names(name for source in sources for name in (source.claim, source.template))
    return tuple(sources)
