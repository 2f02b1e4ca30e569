"""Learn from healthy nodes' ResourceSlices what the next node's will publish."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from gpuscaler.model.dra import Device
from gpuscaler.model.frozen import FrozenDict, V
from gpuscaler.model.node import Node
from gpuscaler.model.state import ObservedDevices
from gpuscaler.predict.dra_devices import Value, made_up, qualified

_MAX_BYTES = 24 * 1024
"""The most that is stored of one instance type's devices. A driver that does not fit is not learned."""
_NAME_OF_ONE_NODE = re.compile(
    r"(?i:uuid|guid|serial)|/(mac|ipv4|ipv6|networkNodeLayer\d|capacityBlockId|devicegroup\d+_id)$"
)
_VALUE_OF_ONE_NODE = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}|\bi-[0-9a-f]{17}")
_OF_THE_SOFTWARE = re.compile(r"(?i:version)$|/addressingMode$")
_PREFIX = re.compile(r"(GPU|MIG)-")
_MADE_UP_NUMBERS = 2**62
_TAINTS = "taints"


def observe_devices(nodes: Sequence[Node], earlier: Sequence[ObservedDevices]) -> tuple[ObservedDevices, ...]:
    """Summarize each driver's devices by the newest of the nodes that have the most. Fewer than before are ignored."""
    shown: dict[str, list[tuple[Node, list[Device]]]] = defaultdict(list)
    for node in sorted(nodes, key=lambda node: (node.created.timestamp() if node.created else 0, node.name)):
        for driver, devices in by_driver(node.devices.devices if node.devices else ()).items():
            shown[driver].insert(0, (node, devices))
    runs: dict[str, list[ObservedDevices]] = defaultdict(list)
    for run in earlier:
        runs[run.driver].append(run)
    # Drivers share attributes such as the PCIe root, so one value is replaced by the same one in all of them.
    numbers: dict[Value, int] = {}
    for driver, seen in sorted(shown.items()):
        node, devices = max(seen, key=lambda pair: len(pair[1]))
        if len(devices) >= sum(run.count for run in runs[driver]):
            own = _of_one_node(node, devices, [others for _, others in seen if len(others) == len(devices)])
            runs[driver] = list(_runs([_without_identity(device, own, numbers) for device in devices]))
    sizes = {driver: sum(len(run.model_dump_json()) for run in each) for driver, each in runs.items()}
    while sum(sizes.values()) > _MAX_BYTES:
        del sizes[max(sizes, key=sizes.__getitem__)]
    return tuple(run for driver in sorted(sizes) for run in runs[driver])


def learned_devices(runs: Iterable[ObservedDevices]) -> dict[str, list[Device]]:
    """Return by driver the devices that the summaries stand for."""
    devices: dict[str, list[Device]] = defaultdict(list)
    for run in runs:
        versions, capacity = (
            FrozenDict({qualified(run.driver, name): value for name, value in values.items()})
            for values in (run.versions, run.capacity)
        )
        for index in range(run.count):
            attributes = {qualified(run.driver, name): each[index % len(each)] for name, each in run.attributes.items()}
            name = f"device-{len(devices[run.driver])}"
            devices[run.driver].append(
                Device(run.driver, name, FrozenDict(attributes), versions, capacity, unsupported=run.unsupported)
            )
    return dict(devices)


def settled(devices: Sequence[Device], seen: Device) -> list[Device]:
    """Return predicted devices with nothing unknown, given a device of their driver on another of the group's types.

    The types share an image, so its versions hold. The group may never launch this type, and so never learn the rest:
    each other attribute gets a value that no selector expects and that no other device has.
    """
    result = []
    for index, device in enumerate(devices):
        attributes, versions, capacity = dict(device.attributes), dict(device.versions), dict(device.capacity)
        for key in device.unknown:
            is_shared = _OF_THE_SOFTWARE.search(key)
            if key in seen.versions:
                versions[key] = seen.versions[key] if is_shared else "0.0.0"
            elif key in seen.capacity:
                capacity.setdefault(key, "0")
            elif key in seen.attributes:
                value = seen.attributes[key]
                attributes.setdefault(key, value if is_shared else _stand_in(value, index))
        known = FrozenDict(attributes), FrozenDict(versions), FrozenDict(capacity)
        result.append(Device(device.driver, device.name, *known))
    return result


def by_driver(devices: Iterable[Device]) -> dict[str, list[Device]]:
    grouped = defaultdict(list)
    for device in devices:
        grouped[device.driver].append(device)
    return dict(grouped)


def _of_one_node(node: Node, devices: Sequence[Device], peers: Sequence[Sequence[Device]]) -> set[str]:
    """Return the attributes that the next node will have other values for, by their names, values or other nodes."""
    own = set()
    for key in {key for device in devices for key in device.attributes}:
        values = {device.attributes.get(key) for device in devices}
        if not _OF_THE_SOFTWARE.search(key) and (
            _NAME_OF_ONE_NODE.search(key)
            or any(node.name in f"{value}" or _VALUE_OF_ONE_NODE.search(f"{value}") for value in values)
            or any(values != {device.attributes.get(key) for device in peer} for peer in peers)
        ):
            own.add(key)
    return own


def _without_identity(device: Device, own: set[str], numbers: dict[Value, int]) -> Device:
    attributes = {
        key: _stand_in(value, numbers.setdefault(value, len(numbers))) if key in own else value
        for key, value in device.attributes.items()
    }
    # A taint marks one node's device.
    unsupported = "" if device.unsupported == _TAINTS else device.unsupported
    return replace(device, attributes=FrozenDict(attributes), unsupported=unsupported)


def _stand_in(value: Value, number: int) -> Value:
    if isinstance(value, str):
        return made_up(number, prefix[0] if (prefix := _PREFIX.match(value)) else "")
    return value if isinstance(value, bool) else _MADE_UP_NUMBERS + number


def _runs(devices: Sequence[Device]) -> Iterator[ObservedDevices]:
    for _, alike in groupby(
        devices, lambda each: (each.attributes.keys(), each.versions, each.capacity, each.unsupported)
    ):
        first, *_ = run = list(alike)
        columns = {key: tuple(device.attributes[key] for device in run) for key in first.attributes}
        yield ObservedDevices(
            driver=first.driver,
            count=len(run),
            attributes=_short(
                first.driver, {key: each if len(set(each)) > 1 else each[:1] for key, each in columns.items()}
            ),
            versions=_short(first.driver, first.versions),
            capacity=_short(first.driver, first.capacity),
            unsupported=first.unsupported,
        )


def _short(driver: str, values: Mapping[str, V]) -> dict[str, V]:
    return {key.removeprefix(f"{driver}/"): value for key, value in values.items()}
