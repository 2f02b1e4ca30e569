"""Allocates a node's devices to claims as kube-scheduler does: it takes the first solution of a depth-first search."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from gpuscaler.model.dra import ClaimSpec, DeviceRequest, NodeDevices
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why
from gpuscaler.schedule.device_selection import outcomes, why_unmet

MAX_DEVICES = 32
"""The most that one claim can be given."""
_MAX_STEPS = 5000
_UNKNOWN = ("unknown",)


class Choice(NamedTuple):
    """The devices that one request gets, by their indexes."""

    claim: int
    request: DeviceRequest
    devices: tuple[int, ...]


class Allocation(NamedTuple):
    choices: tuple[Choice, ...]
    is_unsure: bool
    """Whether it rests on an attribute that is not known before a launch."""

    @property
    def taken(self) -> frozenset[int]:
        return frozenset(index for _, request, devices in self.choices if not request.admin for index in devices)


class _StopError(Exception):
    def __init__(self, why: Why) -> None:
        self.why = why


@lru_cache(maxsize=8192)
def allocate(claims: tuple[ClaimSpec, ...], node: NodeDevices, taken: frozenset[int]) -> Allocation | Why:
    """Allocate all of one pod's claims. A Why continues "the node ..."."""
    search = _Search(claims, node, taken)
    try:
        choices = search.first()
    except _StopError as stop:
        return stop.why
    if choices is None:
        return why_unmet(claims, node, taken)
    return Allocation(choices, any(map(search.is_unsure, choices)))


class _Search:
    def __init__(self, claims: Sequence[ClaimSpec], node: NodeDevices, taken: frozenset[int]) -> None:
        self._claims, self._node, self._taken, self._steps = claims, node, taken, 0
        self._requests = [(index, request) for index, claim in enumerate(claims) for request in claim.requests]
        self._outcomes = {one: outcomes(one.selectors, node) for _, request in self._requests for one in request}
        matched = sorted({constraint.attribute for claim in claims for constraint in claim.constraints})
        self._kinds = [
            (
                index in taken,
                device.unsupported,
                *(each[index] for each in self._outcomes.values()),
                *(self._value(index, attribute) for attribute in matched),
            )
            for index, device in enumerate(node.devices)
        ]
        """Devices of one kind are interchangeable, so where one has failed, the next is not tried."""

    def first(self) -> tuple[Choice, ...] | None:
        # The scheduler lists the devices of every request for all before it searches, and any error there stops it.
        for request in (request for request in self._outcomes if request.count is None):
            if self._node.is_incomplete:
                raise _StopError(Why(Reason.TOO_FEW_DEVICES, "has not published all of its ResourceSlices yet"))
            for index in range(len(self._node.devices)):
                self._matches(request, index)
        for claim in self._claims:
            if (least := sum(min(map(self._count, request)) for request in claim.requests)) > MAX_DEVICES:
                message = f"has {least} devices for one claim, which can have only {MAX_DEVICES}; ask for a count"
                raise _StopError(Why(Reason.SELECTOR_ERROR, message))
        return self._from(0, ())

    def is_unsure(self, choice: Choice) -> bool:
        attributes = self._attributes(choice.claim, choice.request)
        devices = [self._node.devices[index] for index in choice.devices]
        return any(self._outcomes[choice.request][index].is_unknown for index in choice.devices) or any(
            name in device.unknown and name not in device.attributes for name in attributes for device in devices
        )

    def _count(self, request: DeviceRequest) -> int:
        return request.count or sum(outcome.matches for outcome in self._outcomes[request])

    def _from(self, position: int, made: tuple[Choice, ...]) -> tuple[Choice, ...] | None:
        if position == len(self._requests):
            return made
        claim, alternatives = self._requests[position]
        room = MAX_DEVICES - sum(len(choice.devices) for choice in made if choice.claim == claim)
        for request in alternatives:
            self._step()
            choice = Choice(claim, request, ())
            if request.count is None:
                options = self._all(choice, made, room)
            else:
                options = self._some(choice, made, self._free(choice, made)) if request.count <= room else iter(())
            for option in options:
                if (found := self._from(position + 1, (*made, option))) is not None:
                    return found
        return None

    def _all(self, choice: Choice, made: Sequence[Choice], room: int) -> Iterator[Choice]:
        wanted = [index for index, outcome in enumerate(self._outcomes[choice.request]) if outcome.matches]
        free = self._free(choice, made)
        for index in wanted if len(wanted) <= room else ():
            if index not in free or self._node.devices[index].unsupported:
                return
            if not self._agrees(choice, index, made):
                message = f"has devices that fail the matchAttribute of request {choice.request.name}, which wants all"
                raise _StopError(Why(Reason.SELECTOR_ERROR, message))
            choice = choice._replace(devices=(*choice.devices, index))
        if choice.devices:
            yield choice

    def _some(self, choice: Choice, made: Sequence[Choice], free: Sequence[int]) -> Iterator[Choice]:
        """Yield each way to complete the choice from the free devices."""
        lacking, found = (choice.request.count or 0) - len(choice.devices), self._outcomes[choice.request]
        if not lacking:
            yield choice
            return
        if sum(found[index].matches for index in free) < lacking and not any(found[index].error for index in free):
            return
        held, tried = {index: other.claim for other in made for index in other.devices}, set()
        for place, index in enumerate(free):
            if (kind := (self._kinds[index], held.get(index))) in tried:
                continue
            tried.add(kind)
            self._step()
            is_usable = self._matches(choice.request, index) and not self._node.devices[index].unsupported
            if is_usable and self._agrees(choice, index, made):
                yield from self._some(choice._replace(devices=(*choice.devices, index)), made, free[place + 1 :])

    def _free(self, choice: Choice, made: Sequence[Choice]) -> list[int]:
        """Return the devices that the request may have. Admin access gets any that its own claim has not."""
        if choice.request.admin:
            used = {index for other in made if other.claim == choice.claim for index in other.devices}
        else:
            used = {*self._taken, *(index for other in made for index in other.devices)}
        return [index for index in range(len(self._node.devices)) if index not in used]

    def _matches(self, request: DeviceRequest, index: int) -> bool:
        if (outcome := self._outcomes[request][index]).error:
            device = self._node.devices[index].name
            message = f"has a device, {device}, on which a selector of request {request.name} fails: {outcome.error}"
            raise _StopError(Why(Reason.SELECTOR_ERROR, message))
        return outcome.matches

    def _agrees(self, choice: Choice, index: int, made: Sequence[Choice]) -> bool:
        """Tell whether the device has the value that the claim's other devices have, for each `matchAttribute`."""
        for constraint in self._claims[choice.claim].constraints:
            if _covers(constraint.requests, choice.request):
                own = self._value(index, constraint.attribute)
                values = (
                    self._value(device, constraint.attribute)
                    for other in (*made, choice)
                    if other.claim == choice.claim and _covers(constraint.requests, other.request)
                    for device in other.devices[:1]
                )
                if own is None or any(value != own and _UNKNOWN not in (value, own) for value in values):
                    return False
        return True

    def _attributes(self, claim: int, request: DeviceRequest) -> list[str]:
        return [each.attribute for each in self._claims[claim].constraints if _covers(each.requests, request)]

    def _value(self, index: int, attribute: str) -> tuple[object, ...] | None:
        """Return an attribute's type and value, since 1 is not true and a version is no string."""
        device = self._node.devices[index]
        if attribute in device.attributes:
            return type(device.attributes[attribute]), device.attributes[attribute]
        if attribute in device.versions:
            return "version", device.versions[attribute]
        return _UNKNOWN if attribute in device.unknown else None

    def _step(self) -> None:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            message = f"has devices whose allocation to the pod's claims was not found in {_MAX_STEPS:,} steps"
            raise _StopError(Why(Reason.RESOURCE_CLAIM, message))


def _covers(names: Sequence[str], request: DeviceRequest) -> bool:
    return not names or request.name in names or request.name.partition("/")[0] in names
