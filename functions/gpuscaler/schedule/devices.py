"""The scheduler's DynamicResources filter: whether a node's free devices serve a pod's claims and plain requests."""

from collections.abc import Container

from gpuscaler.model.dra import DEVICES, ClaimSpec, DeviceRequest, NodeDevices
from gpuscaler.model.pod import PodRequirements
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why
from gpuscaler.schedule.allocator import Allocation, allocate
from gpuscaler.schedule.device_selection import outcomes

NOTHING = Allocation((), is_unsure=False)


def allocation(
    requirements: PodRequirements, node: NodeDevices | None, taken: frozenset[int], allocated: Container[str] = ()
) -> Allocation | Why:
    """Allocate what the pod needs of a node's devices, but for the shared claims that are `allocated`."""
    specs = [claim.spec for claim in requirements.device_claims if claim.spec.requests and claim.key not in allocated]
    if node is None:
        if not specs:
            return NOTHING
        wanted = specs[0].requests[0][0].device_class
        return Why(Reason.NO_MATCHING_DEVICE, f"is not known to publish devices for a claim of class {wanted}")
    for name, selectors in node.served.items():
        if count := requirements.requests.get(name):
            specs.append(ClaimSpec(((DeviceRequest(name, name, selectors, count),),)))
    return allocate(tuple(specs), node, taken) if specs else NOTHING


def free_counts(node: NodeDevices | None, taken: frozenset[int]) -> dict[str, int]:
    """Count the free devices, and those for each extended resource that they serve."""
    if node is None:
        return {}
    free = [index for index, device in enumerate(node.devices) if index not in taken and not device.unsupported]
    counts = {DEVICES: len(free)}
    for name, selectors in node.served.items():
        found = outcomes(selectors, node)
        if any(outcome.matches for outcome in found):
            counts[name] = sum(found[index].matches for index in free)
    return counts
