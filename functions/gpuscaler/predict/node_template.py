"""Predict a group's next node, which has only what all of the group's instance types have."""

from collections.abc import Callable, Mapping, Set
from typing import NamedTuple

from gpuscaler.model import well_known
from gpuscaler.model.bootstrap import Image, NodeBootstrap
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.group import Group
from gpuscaler.model.node_template import NodeTemplate
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import NVIDIA_GPU, PLAIN_DEVICE
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.state import ObservedNode
from gpuscaler.model.why import Why
from gpuscaler.predict.daemons import DaemonShare, LiveDaemons
from gpuscaler.predict.dra import accelerator_driver, node_devices, publish_devices
from gpuscaler.predict.draft import OURS, NodeDraft
from gpuscaler.predict.kubelet import volume_gib
from gpuscaler.predict.node import draft_node
from gpuscaler.predict.tagged import read_tags
from gpuscaler.predict.topology_labels import TopologyLabels


class Prediction(NamedTuple):
    """A group's predicted node, overall and for each instance type."""

    node_template: NodeTemplate | None
    by_type: Mapping[str, NodeTemplate]
    warnings: list[Why]
    """If `node_template` is None, the first warning says why."""


Predictor = Callable[
    [Group, Snapshot, Mapping[str, ObservedNode], LiveDaemons, TopologyLabels, Set[str], Set[str], bool], Prediction
]


def predict(
    group: Group,
    snapshot: Snapshot,
    observed_nodes: Mapping[str, ObservedNode],
    daemons: LiveDaemons,
    topology: TopologyLabels,
    own_nodes: Set[str],
    startup_taints: Set[str],
    karpenter_labels: bool,
) -> Prediction:
    """Predict the group's next node.

    `own_nodes` names the group's current nodes, and `startup_taints` the taints that go, beside the well-known ones.
    """
    types = snapshot.account.instance_types
    tagged = read_tags(group, startup_taints)
    # Its instances may be of types that it no longer launches.
    bootstraps = {instance.type: next(iter(group.bootstraps), NodeBootstrap()) for instance in group.instances}
    bootstraps |= zip(group.types, group.bootstraps, strict=True)
    nodes = {
        name: draft_node(
            group,
            types[name],
            bootstrap,
            tagged,
            observed_nodes.get(name),
            snapshot.cluster,
            topology,
            karpenter_labels,
        )
        for name, bootstrap in bootstraps.items()
        if name in types
    }
    for node in nodes.values():
        others = (seen for name, seen in observed_nodes.items() if name != node.instance_type.name)
        publish_devices(node, (run for seen in others for run in seen.devices))
        if node.ours_to_label and node.resources.get(NVIDIA_GPU):
            node.label(
                {well_known.ACCELERATOR_LABEL: well_known.accelerator_name(node.instance_type.model)},
                OURS,
                override=False,
            )
    shares = {name: daemons.share(node, own_nodes) for name, node in nodes.items()}
    by_type = {name: _common([node], [shares[name]]) for name, node in nodes.items()}
    if group.unknown_because:
        return Prediction(None, by_type, [Why(Reason.UNKNOWN_TEMPLATE, group.unknown_because)])
    if missing := [name for name in group.types if name not in types]:
        why = Why(Reason.UNKNOWN_INSTANCE_TYPE, f"the instance type {missing[0]} is not in the catalogue")
        return Prediction(None, by_type, [why])
    drafts = [nodes[name] for name in group.types]
    warnings = [*tagged.warnings, *(why for node in drafts for why in node.warnings)]
    warnings += [
        Why(Reason.USER_DATA_UNCLEAR, f"{warning}; node-template tags can state what is missing")
        for bootstrap in group.bootstraps
        for warning in bootstrap.warnings
    ]
    node_template = (
        by_type[group.types[0]] if len(drafts) == 1 else _common(drafts, [shares[name] for name in group.types])
    )
    return Prediction(node_template, by_type, list(dict.fromkeys(warnings)))


def _common(drafts: list[NodeDraft], shares: list[DaemonShare]) -> NodeTemplate:
    first, requests = drafts[0], [share.requests for share in shares]
    least = {name: min(drafts, key=lambda node: node.resources.get(name, 0)) for name in sorted(first.resources)}
    offered = {name: node.resources[name] for name, node in least.items() if node.resources.get(name)}
    makers = {node.instance_type.maker for node in drafts}
    has_plain_name = len(makers) == 1 and first.bootstrap.image is not Image.WINDOWS
    plain = PLAIN_DEVICE.get(first.instance_type.maker) if has_plain_name else None
    poorest = min(drafts, key=_richness)
    daemon_pods = tuple(
        Pod(
            each.namespace,
            each.name,
            each.requirements,
            labels=each.labels,
            role=each.role,
            claim_sources=each.claim_sources,
        )
        for each in shares[0].daemon_sets
    )
    return NodeTemplate(
        allocatable=FrozenDict(offered),
        variants=tuple(FrozenDict(labels) for node in drafts for labels in node.variants()),
        taints=tuple(sorted({taint for node in drafts for taint in node.taints})),
        sources=FrozenDict(
            {key: first.sources[key] for key in first.labels}
            | {name: least[name].sources[name] for name in offered}
            | {driver: poorest.sources[driver] for driver in poorest.devices}
        ),
        daemons=FrozenDict({name: max(other.get(name, 0) for other in requests) for own in requests for name in own}),
        daemons_by_name=FrozenDict({key: FrozenDict(own) for share in shares for key, own in share.by_name.items()}),
        daemon_pods=daemon_pods,
        hardware=FrozenDict({plain: min(node.instance_type.devices for node in drafts)} if plain else {}),
        configured=all(node.configured for node in drafts),
        sliced_by_manager=all(node.sliced_by_manager for node in drafts),
        plugin_on_host=any(node.bootstrap.host_plugin for node in drafts),
        builds_driver=any(node.builds_driver for node in drafts),
        one_at_most=tuple(sorted({name for node in drafts for name in node.one_at_most})),
        fractional=any(node.instance_type.device_share < 1 for node in drafts),
        volume_gib=min(volume_gib(node.instance_type, node.bootstrap) for node in drafts),
        why_no_devices=next((node.why_no_devices for node in drafts if node.why_no_devices), None),
        why_not_offered=FrozenDict(pair for node in drafts for pair in node.why_not_offered.items()),
        devices=node_devices(poorest, daemon_pods),
    )


def _richness(node: NodeDraft) -> tuple[int, int, int, bool]:
    """Rank a type by its published accelerators, their memory and its other devices. One that was seen comes first."""
    counts = {driver: len(devices) for driver, devices in node.devices.items()}
    memory = node.instance_type.device_memory_mib
    return counts.get(accelerator_driver(node), 0), memory, sum(counts.values()), not node.observed_devices
