"""Join ResourceSlices, ResourceClaims and DeviceClasses into the devices of each node."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from operator import attrgetter

from gpuscaler.kube.dra import DeviceId, ParsedClass, ParsedSlice
from gpuscaler.model.dra import Device, DeviceClass, NodeDevices
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.node import Node


def device_classes(parsed: Iterable[ParsedClass]) -> tuple[DeviceClass, ...]:
    """Return the classes by name. Of those that name one extended resource, only the newest keeps it, as upstream."""
    classes, served = [], set()
    for each in sorted(parsed, key=lambda c: (-c.created.timestamp() if c.created else -1e18, c.device_class.name)):
        resource = each.device_class.extended_resource
        classes.append(replace(each.device_class, extended_resource="") if resource in served else each.device_class)
        served.add(resource)
    return tuple(sorted(classes, key=attrgetter("name")))


class PublishedDevices:
    """The devices of each pool's highest generation, by pool, then by slice, then as the slice lists them."""

    def __init__(self, slices: Sequence[ParsedSlice]) -> None:
        newest = {(each.driver, each.pool): each.generation for each in sorted(slices, key=attrgetter("generation"))}
        current = [each for each in slices if each.generation == newest[each.driver, each.pool]]
        counts = Counter((each.driver, each.pool) for each in current)
        self._by_node: dict[str, list[tuple[DeviceId, Device]]] = defaultdict(list)
        self._incomplete: set[str] = set()
        for each in sorted(current, key=attrgetter("driver", "pool", "name")):
            self._by_node.setdefault(each.node, [])
            for node, device in each.devices:
                self._by_node[node].append(((each.driver, each.pool, device.name), device))
            if counts[each.driver, each.pool] != each.slices_in_pool:
                self._incomplete |= {each.node, *(node for node, _ in each.devices)}

    def remote(self) -> tuple[Device, ...]:
        return tuple(device for _, device in self._by_node.get("", ()))

    def ids_on(self, node: str) -> list[DeviceId]:
        return [key for key, _ in self._by_node.get(node, ())]

    def added_to(
        self, nodes: Iterable[Node], classes: Sequence[DeviceClass], held: Set[DeviceId], in_doubt: Set[str]
    ) -> Iterator[Node]:
        """Yield the nodes with their devices. A node in doubt has an unreadable slice or claim, so none is free."""
        for node in nodes:
            if node.name not in self._by_node and node.name not in in_doubt:
                yield node
                continue
            found = self._by_node.get(node.name, ())
            served = {
                each.extended_resource: each.selectors
                for each in classes
                if each.extended_resource and node.allocatable.get(each.extended_resource, 0) <= 0
            }
            devices = NodeDevices(
                devices=tuple(device for _, device in found),
                taken=tuple(index for index, (key, _) in enumerate(found) if key in held or node.name in in_doubt),
                served=FrozenDict(served),
                is_incomplete=node.name in self._incomplete or node.name in in_doubt,
            )
            yield replace(node, devices=devices)
