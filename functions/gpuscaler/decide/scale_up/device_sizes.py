"""Turns claims into sizes that the packer can add up.

What a claim takes depends on the node: all devices, the first alternative that is there, or only the large MIG slices.
So each set of a node's devices that some request matches is a dimension, which every request within that set draws on.
Nodes share a dimension wherever the pods' sizes in it agree, so whole GPUs need only one.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuscaler.decide.placement.pod_classes import PodClass
from gpuscaler.model.dra import NodeDevices
from gpuscaler.model.why import Why
from gpuscaler.schedule.allocator import Allocation
from gpuscaler.schedule.device_selection import outcomes
from gpuscaler.schedule.devices import allocation


class FreeDevices(NamedTuple):
    devices: NodeDevices | None
    taken: frozenset[int]


class DeviceSizes:
    def __init__(
        self, pod_classes: Sequence[PodClass], bins: Sequence[tuple[FreeDevices, frozenset[PodClass]]]
    ) -> None:
        """Each bin is given with the classes that it accepts."""
        self._columns: list[dict[PodClass, int]] = []
        self._capacities: list[dict[int, int]] = []
        for free, suited in bins:
            self._capacities.append(capacities := {})
            for capacity, sizes in _dimensions(free, [each for each in pod_classes if each in suited]):
                agreeing = (
                    index
                    for index, column in enumerate(self._columns)
                    if index not in capacities and all(column.get(each, size) == size for each, size in sizes.items())
                )
                if (index := next(agreeing, len(self._columns))) == len(self._columns):
                    self._columns.append({})
                self._columns[index] |= sizes
                capacities[index] = capacity
        self._ample = [sum(size * len(each.pods) for each, size in column.items()) for column in self._columns]

    def size(self, pod_class: PodClass) -> tuple[int, ...]:
        return tuple(column.get(pod_class, 0) for column in self._columns)

    def capacity(self, bin_index: int) -> tuple[int, ...]:
        return tuple(self._capacities[bin_index].get(index, ample) for index, ample in enumerate(self._ample))


def _dimensions(free: FreeDevices, pod_classes: Sequence[PodClass]) -> Iterator[tuple[int, Mapping[PodClass, int]]]:
    """Yield each capacity of the node, with what each class takes of it."""
    if (node := free.devices) is None:
        return
    needs: dict[PodClass, list[tuple[frozenset[int], int]]] = {}
    for pod_class in pod_classes:
        if isinstance(found := allocation(pod_class.requirements, node, free.taken), Why):
            yield 0, {each: int(each is pod_class) for each in pod_classes}
            continue
        needs[pod_class] = [
            (_matching(request.selectors, node) - free.taken, len(devices))
            for _, request, devices in found.choices
            if not request.admin
        ]
        # Devices that must share an attribute may leave some over that no such claim can use.
        if any(claim.spec.constraints for claim in pod_class.requirements.device_claims):
            yield _copies(pod_class, free), {each: int(each is pod_class) for each in pod_classes}
    for devices in dict.fromkeys(devices for need in needs.values() for devices, _ in need):
        sizes = {each: sum(count for own, count in needs.get(each, ()) if own <= devices) for each in pod_classes}
        yield len(devices), sizes


def _matching(selectors: tuple[str, ...], node: NodeDevices) -> frozenset[int]:
    return frozenset(index for index, outcome in enumerate(outcomes(selectors, node)) if outcome.matches)


def _copies(pod_class: PodClass, free: FreeDevices) -> int:
    count, taken = 0, free.taken
    while isinstance(found := allocation(pod_class.requirements, free.devices, taken), Allocation) and found.taken:
        count, taken = count + 1, taken | found.taken
    return count
