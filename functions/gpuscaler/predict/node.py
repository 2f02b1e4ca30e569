"""Predict the next node of one instance type, applying each source of evidence in order of trust."""

from gpuscaler.model import well_known
from gpuscaler.model.bootstrap import Image, NodeBootstrap
from gpuscaler.model.gpu_labels import KARPENTER_CAPACITY_TYPE
from gpuscaler.model.group import Group, InstanceType, Mode
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import EFA_HUGE_PAGES, MEMORY, MIB, NEURON_CORE, PLAIN_DEVICE, is_accelerator
from gpuscaler.model.role import Role
from gpuscaler.model.snapshot import Cluster
from gpuscaler.model.state import ObservedNode
from gpuscaler.predict import kubelet
from gpuscaler.predict.dra import leave_to_dra
from gpuscaler.predict.draft import FORMULA, HARDWARE, NODE, OURS, TAG, TEMPLATE, NodeDraft
from gpuscaler.predict.driver import why_no_driver
from gpuscaler.predict.efa import offer_efa
from gpuscaler.predict.instance_labels import market_labels, markets_of, type_labels
from gpuscaler.predict.learning import STEERING_LABELS, accelerators
from gpuscaler.predict.nvidia import start_nvidia
from gpuscaler.predict.sharing_labels import as_advertised
from gpuscaler.predict.tagged import Tagged
from gpuscaler.predict.topology_labels import TopologyLabels

_PLUGINS = {"AMD": Role.AMD_PLUGIN, "AWS": Role.NEURON_PLUGIN, "Habana": Role.GAUDI_PLUGIN}
_LOGICAL_CORES = {"Trainium2": 4, "Trainium3": 4}
"""By default these chips pair their eight physical NeuronCores, which are what EC2 counts."""
_BOTTLEROCKET_EFA_PAGES_PER_CPU = 110
_FOLLOW_THE_CONFIG = ("nvidia.com/gpu.", "nvidia.com/mig", "nvidia.com/mps")
_SET_BY_THE_CONFIG = (".sharing-strategy", ".replicas", "/mps.capable", "/mig.strategy")


def draft_node(
    group: Group,
    instance_type: InstanceType,
    bootstrap: NodeBootstrap,
    tagged: Tagged,
    observed: ObservedNode | None,
    cluster: Cluster,
    topology: TopologyLabels,
    karpenter_labels: bool,
) -> NodeDraft:
    """Predict a node from its hardware, launch template, tags and DaemonSets, and from healthy nodes like it."""
    proven = observed is not None and bool(accelerators(observed.allocatable))
    node = NodeDraft(
        instance_type,
        bootstrap,
        group.zones,
        cluster,
        tagged.taints_over(bootstrap.taints),
        proven,
        group.mode is not Mode.OBSERVE,
        topology_labels=topology.by_zone(group, instance_type.name),
        observed_devices=observed.devices if observed else (),
    )
    node.label(_kubelet_labels(instance_type, group, bootstrap.image), HARDWARE)
    node.label(bootstrap.labels, TEMPLATE)
    node.label(tagged.labels, TAG)
    if observed:
        kept_out = STEERING_LABELS if bootstrap.image and not bootstrap.warnings else ()
        # One node's market says nothing of the next one's.
        by_market = {KARPENTER_CAPACITY_TYPE} if len(markets_of(group)) > 1 else set()
        early = {key: value for key, value in observed.labels.items() if not key.startswith(_FOLLOW_THE_CONFIG)}
        early |= {key: value for key, value in observed.labels.items() if key in STEERING_LABELS or ".deploy." in key}
        node.label({key: value for key, value in early.items() if key not in {*kept_out, *by_market}}, NODE)
    if node.ours_to_label:
        # These come before the devices, so a device plugin may select on them.
        _label_type_and_market(node, group, karpenter_labels)
    _offer_host_resources(node, tagged)
    _offer_devices(node, tagged)
    if observed:
        _apply_observed(node, observed)
    offer_efa(node)
    devices = accelerators(node.resources)
    if node.dra_only and not devices and not node.why_no_devices:
        devices = {PLAIN_DEVICE[instance_type.maker]: instance_type.devices}
    if node.ours_to_label and devices:
        known = node.sharing_labels
        node.label(as_advertised(instance_type, devices, node.labels) if known is None else known, OURS, override=False)
    return node


def _label_type_and_market(node: NodeDraft, group: Group, karpenter_labels: bool) -> None:
    node.label(type_labels(node.instance_type, karpenter_labels), OURS, override=False)
    node.markets = [market_labels(market, karpenter_labels) for market in markets_of(group)]
    if len(node.markets) == 1:
        node.label(node.markets[0], OURS, override=False)


def _kubelet_labels(instance_type: InstanceType, group: Group, image: Image) -> dict[str, str]:
    labels = {
        "kubernetes.io/os": "windows" if image is Image.WINDOWS else "linux",
        "kubernetes.io/arch": instance_type.arch,
        well_known.INSTANCE_TYPE: instance_type.name,
    }
    labels |= {f"beta.kubernetes.io/{key.partition('/')[2]}": value for key, value in labels.items()}
    return labels | dict.fromkeys(well_known.REGION_LABELS if group.region else (), group.region)


def _efa_huge_pages(node: NodeDraft) -> dict[str, int]:
    """Return the huge pages that the image sets aside by itself when it finds an EFA device."""
    if not node.bootstrap.efa_interfaces:
        return {}
    count = EFA_HUGE_PAGES
    if node.bootstrap.image is Image.BOTTLEROCKET:
        count = _BOTTLEROCKET_EFA_PAGES_PER_CPU * kubelet.cpus(node.instance_type, node.bootstrap)
    return {"hugepages-2Mi": count * 2 * MIB}


def _offer_host_resources(node: NodeDraft, tagged: Tagged) -> None:
    pages = _efa_huge_pages(node) | node.bootstrap.huge_pages
    node.offer(pages, TEMPLATE)
    pages |= {name: size for name, size in tagged.resources.items() if name.startswith("hugepages-")}
    node.offer(kubelet.allocatable(node.instance_type, node.bootstrap, sum(pages.values())), FORMULA)
    node.offer({name: value for name, value in tagged.resources.items() if not is_accelerator(name)}, TAG)
    if MEMORY in tagged.resources and tagged.resources[MEMORY] >= node.instance_type.memory_mib * MIB:
        node.warn(
            Reason.BAD_TAG,
            f"its memory tag gives all of a {node.instance_type.name}'s memory or more, which no pod can have",
        )


def _offer_devices(node: NodeDraft, tagged: Tagged) -> None:
    instance_type = node.instance_type
    # The makers' device plugins are for Linux, so a Windows node offers only what a tag or a node like it says.
    is_linux = node.bootstrap.image is not Image.WINDOWS
    if is_linux and instance_type.maker == "NVIDIA":
        start_nvidia(node)
    elif is_linux and instance_type.maker in _PLUGINS and not leave_to_dra(node, _PLUGINS[instance_type.maker]):
        node.require(_PLUGINS[instance_type.maker])
        if not node.installed(_PLUGINS[instance_type.maker]) and not node.proven:
            node.warn(
                Reason.PLUGIN_UNSEEN,
                f"no {_PLUGINS[instance_type.maker]} DaemonSet was found; assuming that the AMI runs one",
                hint="kubectl get daemonsets -A",
            )
        per_device = _LOGICAL_CORES.get(instance_type.model, instance_type.device_cores)
        cores = {NEURON_CORE: instance_type.devices * per_device} if per_device else {}
        node.offer(
            {} if node.why_no_devices else {PLAIN_DEVICE[instance_type.maker]: instance_type.devices} | cores, HARDWARE
        )
    if no_driver := why_no_driver(node):
        node.why_no_devices = node.why_no_devices or no_driver
        node.resources = {name: value for name, value in node.resources.items() if not is_accelerator(name)}
    devices = {name: count for name, count in tagged.resources.items() if is_accelerator(name)}
    if devices and not node.configured and not node.why_no_devices and not node.dra_only:
        _replace_devices(node, devices, TAG)


def _apply_observed(node: NodeDraft, observed: ObservedNode) -> None:
    node.offer({name: value for name, value in observed.allocatable.items() if not is_accelerator(name)}, NODE)
    devices = accelerators(observed.allocatable)
    # Fewer than a tag says, yet not the physical count, is a lost GPU.
    lowers = node.instance_type.devices != sum(devices.values()) < sum(
        accelerators(node.resources).values()
    ) and TAG in map(node.sources.get, devices)
    if devices and not node.configured and not node.why_no_devices and not lowers:
        _replace_devices(node, devices, NODE)
    if devices == accelerators(node.resources):
        late = {key: value for key, value in observed.labels.items() if key.startswith(_FOLLOW_THE_CONFIG)}
        late = {key: value for key, value in late.items() if not (node.configured and key.endswith(_SET_BY_THE_CONFIG))}
        node.label({key: value for key, value in late.items() if key not in STEERING_LABELS}, NODE)


def _replace_devices(node: NodeDraft, devices: dict[str, int], source: str) -> None:
    """Set the node's devices.

    NVIDIA's resource names all divide the same GPUs, so evidence about one replaces them all.
    """
    if any(count and name.startswith("nvidia.com/") for name, count in devices.items()):
        node.resources = {name: value for name, value in node.resources.items() if not is_accelerator(name)}
    node.offer(devices, source)
    node.sharing_labels = None
