"""Writes DRA's model values as the Kubernetes objects that parse to them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuscaler.kube import kinds
from gpuscaler.model.dra import ClaimSpec, Device, DeviceRequest, NodeDevices, ResourceClaim
from gpuscaler.model.node import Node
from gpuscaler.model.pod import Pod
from gpuscaler.model.snapshot import Cluster
from gpuscaler.sim.api_server import Object
from gpuscaler.sim.convert.objects import extended_claim, filled, kube_object, node_selector
from gpuscaler.sim.kubelets import slice_object

_TYPES = {bool: "bool", int: "int", str: "string"}


def slices_of(published: NodeDevices | None) -> dict[str, list[Object]]:
    """Write a node's devices by driver, as a machine's `slices`."""
    found = defaultdict(list)
    for device in published.devices if published else ():
        found[device.driver].append(_device(device))
    return dict(found)


def _device(device: Device) -> Object:
    def own(values: Object) -> Object:
        return {name.removeprefix(f"{device.driver}/"): value for name, value in values.items()}

    attributes: Object = {name: {_TYPES[type(value)]: value} for name, value in device.attributes.items()}
    attributes |= {name: {"version": value} for name, value in device.versions.items()}
    capacity = {name: {"value": value} for name, value in device.capacity.items()}
    return filled(name=device.name, attributes=own(attributes), capacity=own(capacity))


def claimed_objects(cluster: Cluster) -> list[Object]:
    """Write the classes, the templates, and the claims that pods name in their specs."""
    named = {f"{pod.namespace}/{each.claim}" for pod in cluster.pods for each in pod.claim_sources if not each.template}
    return [
        *(
            kube_object(
                kinds.DEVICE_CLASS,
                each.name,
                spec=filled(selectors=_selectors(each.selectors), extendedResourceName=each.extended_resource),
            )
            for each in cluster.device_classes
        ),
        *(kube_object(kinds.CLAIM_TEMPLATE, t.key, spec={"spec": _spec(t.spec)}) for t in _templates(cluster)),
        *(
            kube_object(kinds.RESOURCE_CLAIM, c.key, spec=_spec(c.spec))
            for c in cluster.resource_claims
            if c.key in named
        ),
    ]


def _templates(cluster: Cluster) -> tuple[ResourceClaim, ...]:
    """Return the templates that pods name. One that was not read is taken to be as a claim that was made from it."""
    specs = {claim.key: claim.spec for claim in cluster.resource_claims}
    found = {
        f"{pod.namespace}/{source.template}": spec
        for pod in cluster.pods
        for source in pod.claim_sources
        if source.template and (spec := specs.get(f"{pod.namespace}/{source.claim}"))
    }
    found |= {template.key: template.spec for template in cluster.claim_templates}
    return tuple(ResourceClaim(key, found[key]) for key in sorted(found))


def without_claims_of_waiting_pods(cluster: Cluster) -> Cluster:
    """Put templates in place of the claims that were made for waiting pods, which the model makes anew."""

    def as_submitted(pod: Pod) -> Pod:
        sources = (replace(source, claim="") if source.template else source for source in pod.claim_sources)
        return pod if pod.node else replace(pod, claim_sources=tuple(sources))

    pods = tuple(map(as_submitted, cluster.pods))
    named = {f"{pod.namespace}/{source.claim}" for pod in pods for source in pod.claim_sources}
    claims = tuple(claim for claim in cluster.resource_claims if claim.key in named)
    return replace(cluster, pods=pods, resource_claims=claims, claim_templates=_templates(cluster))


def objects_at_start(cluster: Cluster) -> list[Object]:
    """Write all of DRA's objects, with the slices, and the claims of bound pods as allocated."""
    written = claimed_objects(cluster)
    for node in cluster.nodes:
        written += (slice_object(node.name, *each) for each in slices_of(node.devices).items())
        written += _allocated_claims(node, cluster)
    return list({(item["kind"], *item["metadata"].values()): item for item in written}.values())


def _allocated_claims(node: Node, cluster: Cluster) -> Iterator[Object]:
    """Deal the node's taken devices out to its pods' claims, since a recording does not say which holds which."""
    taken = [node.devices.devices[index] for index in node.devices.taken] if node.devices else []
    claims = {claim.key: claim for claim in cluster.resource_claims}
    counts: dict[str, int] = {}
    for pod in (pod for pod in cluster.pods if pod.node == node.name and not pod.finished):
        for key in (f"{pod.namespace}/{source.claim}" for source in pod.claim_sources):
            if claim := claims.get(key):
                counts[key] = sum((each[0].count or len(taken)) * (not each[0].admin) for each in claim.spec.requests)
        if name := extended_claim(pod):
            requests = pod.requirements.requests
            counts[f"{pod.namespace}/{name}"] = sum(requests[each] for each in pod.requirements.devices(frozenset()))
    for key, count in counts.items():
        held, taken, claim = taken[:count], taken[count:], claims.get(key)
        results = [{"driver": device.driver, "pool": node.name, "device": device.name} for device in held]
        where = filled(nodeSelector=claim and claim.nodes and node_selector(claim.nodes))
        status = {
            "allocation": {"devices": {"results": results}} | where,
            "reservedFor": [{"resource": "pods"} for _ in range(claim.consumers if claim else 1)],
        }
        yield kube_object(kinds.RESOURCE_CLAIM, key, spec=claim and _spec(claim.spec), status=status)


def _spec(spec: ClaimSpec) -> Object:
    constraints = [filled(matchAttribute=each.attribute, requests=list(each.requests)) for each in spec.constraints]
    return {"devices": filled(requests=list(map(_request, spec.requests)), constraints=constraints)}


def _request(alternatives: Sequence[DeviceRequest]) -> Object:
    def body(request: DeviceRequest) -> Object:
        return filled(
            name=request.name.partition("/")[2],
            deviceClassName=request.device_class,
            selectors=_selectors(request.selectors),
            allocationMode=request.count is None and "All",
            count=request.count,
            adminAccess=request.admin,
        )

    name, is_listed, _ = alternatives[0].name.partition("/")
    bodies = list(map(body, alternatives))
    return {"name": name} | ({"firstAvailable": bodies} if is_listed else {"exactly": bodies[0]})


def _selectors(expressions: Sequence[str]) -> list[Object]:
    return [{"cel": {"expression": expression}} for expression in expressions]
