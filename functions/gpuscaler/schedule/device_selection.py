"""Which of a node's devices pass a request's selectors, and what to say when too few do."""

from collections.abc import Sequence
from functools import lru_cache

from gpuscaler.model.dra import ClaimSpec, Device, DeviceRequest, NodeDevices
from gpuscaler.model.formatting import abbreviate, pluralize
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why
from gpuscaler.schedule.cel.evaluate import Outcome, evaluate, named_values

_MAX_QUOTED = 200


@lru_cache(maxsize=8192)
def outcomes(selectors: tuple[str, ...], node: NodeDevices) -> tuple[Outcome, ...]:
    return tuple(_outcome(selectors, device) for device in node.devices)


def _outcome(selectors: Sequence[str], device: Device) -> Outcome:
    is_unknown = False
    for selector in selectors:
        if not (outcome := evaluate(selector, device)).matches:
            return outcome
        is_unknown |= outcome.is_unknown
    return Outcome(True, is_unknown)


def quoted(selector: str) -> str:
    text = " ".join(selector.split())
    return f"`{text}`" if len(text) <= _MAX_QUOTED else f"`{text[:_MAX_QUOTED]}...`"


def why_unmet(claims: Sequence[ClaimSpec], node: NodeDevices, taken: frozenset[int]) -> Why:
    """Say why the claims cannot be allocated. The message continues "the node ..."."""
    for alternatives in (request for claim in claims for request in claim.requests):
        whys = [_why_short(request, node, taken) for request in alternatives]
        if all(whys) and (found := [why for why in whys if why]):
            return Why(found[-1].reason, abbreviate([why.message for why in found], 2).replace(", has ", ", and has "))
    if attributes := sorted({constraint.attribute for claim in claims for constraint in claim.constraints}):
        return Why(Reason.TOO_FEW_DEVICES, f"has too few free devices with one value of {abbreviate(attributes)}")
    return Why(Reason.TOO_FEW_DEVICES, "has too few free devices for all of the pod's requests together")


def _why_short(request: DeviceRequest, node: NodeDevices, taken: frozenset[int]) -> Why | None:
    matching = [index for index, outcome in enumerate(outcomes(request.selectors, node)) if outcome.matches]
    wanted = f"request {request.name}, of class {request.device_class}"
    if not matching:
        return Why(Reason.NO_MATCHING_DEVICE, f"has no device for {wanted}{_nearest_miss(request, node)}")
    usable = [index for index in matching if not node.devices[index].unsupported]
    free = [index for index in usable if request.admin or index not in taken]
    if len(free) >= (count := request.count or len(matching)):
        return None
    if len(usable) < count and (feature := max(node.devices[index].unsupported for index in matching)):
        return Why(Reason.RESOURCE_CLAIM, f"has devices for {wanted} that use {feature}, which is not modelled")
    asked = "all" if request.count is None else count
    return Why(
        Reason.TOO_FEW_DEVICES, f"has {pluralize(len(free), 'free device')} for {wanted}, which asks for {asked}"
    )


def _nearest_miss(request: DeviceRequest, node: NodeDevices) -> str:
    """Quote the selector that fails on the device that passes the most before it."""

    def passed(device: Device) -> int:
        return next(place for place, each in enumerate(request.selectors) if not evaluate(each, device).matches)

    if not (device := max(node.devices, key=passed, default=None)):
        return ""
    selector = request.selectors[passed(device)]
    values = named_values(selector, device)
    return f": it fails the selector {quoted(selector)}" + (f" ({values})" if values else "")
