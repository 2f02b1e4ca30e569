"""A group's next node: only what every type that it may launch will have."""

from collections.abc import Mapping, Set
from typing import NamedTuple

from gpuscaler.model import marks
from gpuscaler.model.boot import Boot
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.group import Group
from gpuscaler.model.pod import Pod
from gpuscaler.model.resources import NVIDIA_GPU, PLAIN_DEVICE
from gpuscaler.model.shape import Shape
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.state import Lesson
from gpuscaler.model.why import Why
from gpuscaler.predict.daemons import LiveDaemons
from gpuscaler.predict.draft import NodeDraft
from gpuscaler.predict.kubelet import volume_gib
from gpuscaler.predict.node import draft_node
from gpuscaler.predict.tagged import read_tags


class Prediction(NamedTuple):
    shape: Shape | None
    by_type: Mapping[str, Shape]
    doubts: list[Why]
    """With no shape, the first says why."""


def predict(
    group: Group, snapshot: Snapshot, lessons: Mapping[str, Lesson], daemons: LiveDaemons, peers: Set[str]
) -> Prediction:
    types = snapshot.account.instance_types
    tagged = read_tags(group)
    # Its instances may be of types that it no longer launches.
    boots = {each.type: next(iter(group.boots), Boot()) for each in group.instances}
    boots |= zip(group.types, group.boots, strict=True)
    nodes = {
        name: draft_node(group, types[name], boot, tagged, lessons.get(name), snapshot.cluster)
        for name, boot in boots.items()
        if name in types
    }
    for node in nodes.values():
        if node.ours_to_label and node.resources.get(NVIDIA_GPU):
            node.label({marks.ACCELERATOR_LABEL: marks.accelerator_name(node.kind.model)}, "gpuscaler", override=False)
    shares = {name: daemons.share(node, peers) for name, node in nodes.items()}
    by_type = {name: _common([node], [shares[name]]) for name, node in nodes.items()}
    if group.unknown_because:
        return Prediction(None, by_type, [Why("UnknownTemplate", group.unknown_because)])
    if missing := [name for name in group.types if name not in types]:
        why = Why("UnknownInstanceType", f"the instance type {missing[0]} is not in the catalogue")
        return Prediction(None, by_type, [why])
    drafts = [nodes[name] for name in group.types]
    doubts = [*tagged.doubts, *(why for node in drafts for why in node.doubts)]
    doubts += [
        Why("UserDataUnclear", f"{doubt}; node-template tags can state what is missing")
        for boot in group.boots
        for doubt in boot.doubts
    ]
    shape = by_type[group.types[0]] if len(drafts) == 1 else _common(drafts, [shares[name] for name in group.types])
    return Prediction(shape, by_type, list(dict.fromkeys(doubts)))


def _common(drafts: list[NodeDraft], shares: list[dict[str, int]]) -> Shape:
    first = drafts[0]
    least = {name: min(drafts, key=lambda node: node.resources.get(name, 0)) for name in sorted(first.resources)}
    offered = {name: node.resources[name] for name, node in least.items() if node.resources.get(name)}
    makers = {node.kind.maker for node in drafts}
    plain = PLAIN_DEVICE.get(first.kind.maker) if len(makers) == 1 else None
    return Shape(
        allocatable=Frozen(offered),
        variants=tuple(Frozen(labels) for node in drafts for labels in node.variants()),
        taints=tuple(sorted({taint for node in drafts for taint in node.taints})),
        sources=Frozen(
            {key: first.sources[key] for key in first.labels} | {name: least[name].sources[name] for name in offered}
        ),
        daemons=Frozen({name: max(each.get(name, 0) for each in shares) for share in shares for name in share}),
        daemon_pods=tuple(
            Pod(each.namespace, each.name, each.needs, labels=each.labels, role=each.role)
            for each in first.cluster.daemon_sets
            if not first.why_not(each)
        ),
        hardware=Frozen({plain: min(node.kind.devices for node in drafts)} if plain else {}),
        configured=all(node.configured for node in drafts),
        sliced_by_manager=all(node.sliced_by_manager for node in drafts),
        plugin_on_host=any(node.boot.host_plugin for node in drafts),
        builds_driver=any(node.builds_driver for node in drafts),
        one_at_most=tuple(sorted({name for node in drafts for name in node.one_at_most})),
        fractional=any(node.kind.device_share < 1 for node in drafts),
        volume_gib=min(volume_gib(node.kind, node.boot) for node in drafts),
        futile=next((node.futile for node in drafts if node.futile), None),
    )
