"""The share of a node's accelerators that each of its pods holds."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Set
from functools import lru_cache

from gpuscaler.decide.view.node import NodeView
from gpuscaler.model.dra import CLASS_RESOURCE, Device, ResourceClaim
from gpuscaler.model.dra_drivers import ACCELERATOR_DRIVERS, PARENT, accelerator_devices, as_resource, as_resources
from gpuscaler.model.group import InstanceType
from gpuscaler.model.node import Node
from gpuscaler.model.node_template import NodeTemplate
from gpuscaler.model.resources import EFA, NEURON, NEURON_CORE, PLAIN_DEVICE, resembles_accelerator

_WHOLE = 7
"""The compute slices of a GPU, in which MIG profiles are named."""
_MIG = re.compile(r"nvidia\.com/mig-(?:[0-9]c\.)?([1-9])g\..*")


def device_shares(
    node_view: NodeView,
    hardware: InstanceType | None,
    template: NodeTemplate | None,
    claims: Mapping[str, ResourceClaim],
    declared: Set[str],
) -> dict[str, float]:
    """Return each holder's share by its key. A MIG slice counts by its compute. The shares add up to 1 at most."""
    pods = [pod for pod in node_view.pods if pod.holds_device]
    if not pods:
        return {}
    node = node_view.node or Node(node_view.name)
    offered = _offered(node, hardware, template)
    whole = sum(count * _weight(name) for name, count in offered.items())
    shares: dict[str, float] = defaultdict(float)
    users: dict[str, list[str]] = defaultdict(list)
    for pod in pods:
        requests = [(name, count) for name, count in pod.requirements.requests.items() if "/" in name]
        known = sum(count * _weight(_plain(name, node, offered)) for name, count in requests)
        if known:
            shares[pod.key] += known / max(whole, known)
        # Cores are the same hardware as whole Neuron devices. Another plugin may share a GPU out by memory.
        others = [
            count / max(count, offered[name])
            for name, count in requests
            if offered.get(name) and (name == NEURON_CORE or (not known and _is_device(name, declared)))
        ]
        if others:
            shares[pod.key] += max(others)
        for source in pod.claim_sources:
            claim = claims.get(f"{pod.namespace}/{source.claim}")
            for name in claim.held if claim else ():
                users[name].append(pod.key)
    for device in accelerator_devices(node.devices) if users and whole else ():
        for key in (keys := users.get(f"{device.driver}/{device.name}", ())):
            shares[key] += (1 if _is_whole_node(device) else _weight(as_resource(device)) / whole) / len(keys)
    held = max(1, sum(shares.values()))
    return {key: share / held for key, share in shares.items()}


def advertised_devices(node: Node | None) -> int:
    """Count the accelerators of a node whose instance type is unknown."""
    offered = _offered(node, None, None) if node else {}
    return -(-sum(count * _weight(name) for name, count in offered.items()) // _WHOLE)


def _offered(node: Node, hardware: InstanceType | None, template: NodeTemplate | None) -> Mapping[str, int]:
    """Count the node's extended resources, with any devices that have failed or whose plugin is down."""
    offered = Counter({name: count for name, count in {**node.allocatable, **node.capacity}.items() if "/" in name})
    if node.devices:
        # Partitionable GPUs are listed whole, and again as every slice that they could become.
        overlapping = [
            each for each in accelerator_devices(node.devices) if each.unsupported and PARENT in each.attributes
        ]
        offered |= as_resources(node.devices) - Counter(map(as_resource, overlapping))
    if template and not any(count and _weight(name) for name, count in offered.items()):
        offered |= Counter({name: count for name, count in template.allocatable.items() if "/" in name})
    plain = PLAIN_DEVICE.get(hardware.maker) if hardware else None
    if hardware and plain and not any(count and name != plain and _weight(name) for name, count in offered.items()):
        offered[plain] = max(offered[plain], hardware.devices)
    return offered


@lru_cache(maxsize=1024)
def _weight(resource: str) -> int:
    """Return the size of one unit of the resource, in compute slices. It is 0 for anything but a known accelerator."""
    if profile := _MIG.fullmatch(resource):
        return int(profile[1])
    return _WHOLE if resource.removesuffix(".shared") in PLAIN_DEVICE.values() else 0


def _plain(resource: str, node: Node, offered: Mapping[str, int]) -> str:
    """Return the plain name of the accelerator that DRA serves an extended resource with, or else the resource."""
    is_served = node.devices and (resource in node.devices.served or resource.startswith(CLASS_RESOURCE))
    if not is_served or _weight(resource) or "compute-domain" in resource or not resembles_accelerator(resource):
        return resource
    return next((name for name in ACCELERATOR_DRIVERS if offered.get(name)), resource)


def _is_device(resource: str, declared: Set[str]) -> bool:
    return resource != EFA and (resource in declared or resembles_accelerator(resource))


def _is_whole_node(device: Device) -> bool:
    return device.attributes.get(f"{ACCELERATOR_DRIVERS[NEURON]}/resourceType") == "neuron_node"
