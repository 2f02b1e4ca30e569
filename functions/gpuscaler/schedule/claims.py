"""Finds the ResourceClaims that a pod is to be planned for with, or why it can be placed on no node."""

from collections import Counter
from dataclasses import replace
from functools import cached_property

from gpuscaler.model.dra import CLASS_RESOURCE, DEVICES, ClaimSource, ClaimSpec, DeviceRequest, NodeDevices, PodClaim
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.pod import Pod, PodRequirements
from gpuscaler.model.reason import Reason
from gpuscaler.model.snapshot import Cluster
from gpuscaler.model.why import Why
from gpuscaler.schedule.allocator import MAX_DEVICES
from gpuscaler.schedule.cel.budget import SelectorBudget
from gpuscaler.schedule.cel.evaluate import why_unusable
from gpuscaler.schedule.device_selection import outcomes, quoted


class Claims:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._classes = {device_class.name: device_class for device_class in cluster.device_classes}
        self._claims = {claim.key: claim for claim in cluster.resource_claims}
        self._templates = {template.key: template for template in cluster.claim_templates}
        self._specs: dict[ClaimSpec, ClaimSpec | str] = {}
        self._requirements: dict[object, PodRequirements] = {}

    def added_to(self, pod: Pod) -> Pod | Why:
        """Return the pod with its claims in its requirements. A running pod gets them as its replacement would."""
        requests = pod.requirements.requests
        by_class = [name for name in requests if name.startswith(CLASS_RESOURCE)]
        if not pod.claim_sources and not by_class:
            is_plain = not pod.resource_claims or pod.requirements.devices(frozenset())
            return pod if is_plain else _blocked(f"its ResourceClaim {pod.resource_claims[0]} is not known")
        if self._cluster.dra_unread:
            return _blocked(f"it has a claim, and {self._cluster.dra_unread}")
        found = [self._claim(pod, source) for source in pod.claim_sources]
        for name in by_class:
            request = DeviceRequest(name, name.removeprefix(CLASS_RESOURCE), count=requests[name])
            spec = self._with_classes(ClaimSpec(((request,),)))
            found.append(_blocked(f"its request for {name} {spec}") if isinstance(spec, str) else PodClaim(spec))
        if why := next((each for each in found if isinstance(each, Why)), None):
            return why
        claims = tuple(each for each in found if isinstance(each, PodClaim))
        if (requirements := self._requirements.get(key := (pod.requirements, claims))) is None:
            least = {DEVICES: sum(_least(claim.spec) for claim in claims if not claim.key)}
            kept = {name: count for name, count in (requests | least).items() if count and name not in by_class}
            requirements = self._requirements[key] = replace(
                pod.requirements, requests=FrozenDict(sorted(kept.items())), device_claims=tuple(_once_each(claims))
            )
        return replace(pod, requirements=requirements)

    def _claim(self, pod: Pod, source: ClaimSource) -> PodClaim | Why:
        kind, name, known = ("ResourceClaim", source.claim, self._claims)
        key = f"{pod.namespace}/{name}"
        # A claim that is made from a template may be newer than our list, or not made yet.
        if (
            key not in known
            and source.template
            and (not name or f"{pod.namespace}/{source.template}" in self._templates)
        ):
            kind, key, known = "ResourceClaimTemplate", f"{pod.namespace}/{source.template}", self._templates
        if (claim := known.get(key)) is None:
            cause = next((item.cause for item in self._cluster.unreadable if (item.kind, item.name) == (kind, key)), "")
            return _blocked(f"its {kind} {key} " + (f"cannot be read: {cause}" if cause else "does not exist"))
        if claim.deleting and not pod.node:
            return _blocked(f"its {kind} {key} is being deleted")
        is_shared = not source.template and (self._users[key] > 1 or claim.consumers > 1)
        if claim.is_allocated and (is_shared or not pod.node):
            return PodClaim(ClaimSpec(), key, is_allocated=True, nodes=claim.nodes)
        selectors = (selector for each in claim.spec.requests for one in each for selector in one.selectors)
        if refused := self._budget.first_refused(pod.namespace, selectors):
            return _blocked(
                f"its {kind} {key} has the selector {quoted(refused)}, with which the selectors of namespace "
                f"{pod.namespace} cost more than their limit; use fewer and shorter ones, and none that reads a uuid"
            )
        if isinstance(spec := self._with_classes(claim.spec), str):
            return _blocked(f"its {kind} {key} {spec}")
        return PodClaim(spec, key if is_shared else "")

    def _with_classes(self, spec: ClaimSpec) -> ClaimSpec | str:
        """Put each class's selectors before its requests' own, or say what is wrong. That continues "the claim ..."."""
        if spec not in self._specs:
            wrong = next(filter(None, (self._why_unusable(one) for each in spec.requests for one in each)), "")
            if spec.unsupported:
                wrong = f"uses {spec.unsupported}, which is not modelled"
            elif _least(spec, admin=True) > MAX_DEVICES:
                wrong = f"asks for more than the {MAX_DEVICES} devices that one claim can have"
            self._specs[spec] = wrong or replace(
                spec, requests=tuple(tuple(map(self._with_class, each)) for each in spec.requests)
            )
        return self._specs[spec]

    def _with_class(self, request: DeviceRequest) -> DeviceRequest:
        return replace(request, selectors=(*self._classes[request.device_class].selectors, *request.selectors))

    def _why_unusable(self, request: DeviceRequest) -> str:
        if request.device_class not in self._classes:
            is_listed = any(
                (item.kind, item.name) == ("DeviceClass", request.device_class) for item in self._cluster.unreadable
            )
            return (
                f"names the DeviceClass {request.device_class}, which "
                f"{'cannot be read' if is_listed else 'does not exist'}"
            )
        selectors = self._with_class(request).selectors
        for selector in selectors:
            if why := why_unusable(selector):
                return f"has the selector {quoted(selector)}, which {why}"
        if any(outcome.matches for outcome in outcomes(selectors, self._remote)):
            return (
                f"can be given devices of class {request.device_class} that are on no one node, which is not modelled"
            )
        return ""

    @cached_property
    def _budget(self) -> SelectorBudget:
        local = (device for node in self._cluster.nodes if node.devices for device in node.devices.devices)
        return SelectorBudget([*local, *self._cluster.remote_devices])

    @cached_property
    def _remote(self) -> NodeDevices:
        return NodeDevices(self._cluster.remote_devices)

    @cached_property
    def _users(self) -> Counter[str]:
        pods = (pod for pod in self._cluster.pods if pod.claim_sources and not pod.finished)
        return Counter(f"{pod.namespace}/{name}" for pod in pods for name in {each.claim for each in pod.claim_sources})


def _once_each(claims: tuple[PodClaim, ...]) -> list[PodClaim]:
    return [claim for index, claim in enumerate(claims) if not claim.key or claim not in claims[:index]]


def _least(spec: ClaimSpec, admin: bool = False) -> int:
    return sum(min((one.count or 1) * (admin or not one.admin) for one in each) for each in spec.requests)


def _blocked(message: str) -> Why:
    return Why(Reason.RESOURCE_CLAIM, message)
