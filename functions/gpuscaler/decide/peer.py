"""Living with Cluster Autoscaler.

It keeps the last Ready node of a group as that group's template, for ten years, even one that shows 0 GPUs, and tags
do not override that. It passes over such a node only if the node carries the accelerator label.
"""

from collections.abc import Iterator

from gpuscaler.decide.pools import Pool
from gpuscaler.model import marks
from gpuscaler.model.actions import Mark
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.group import Mode
from gpuscaler.model.plan import Finding, NodeState, Severity
from gpuscaler.model.resources import NVIDIA_GPU
from gpuscaler.model.why import Why
from gpuscaler.predict.learning import accelerators


def label_nodes(pool: Pool) -> Iterator[Mark | Finding]:
    shape = pool.shape
    if pool.group.mode is Mode.OBSERVE or not shape or NVIDIA_GPU not in shape.hardware:
        return
    unknown_to_it = _only_other_names(shape.allocatable)
    if unknown_to_it and (pool.group.mode is Mode.ASSIST or pool.shared_with_peer):
        message = (
            f"group {pool.name} advertises only {', '.join(accelerators(shape.allocatable))}, so the label "
            f"{marks.ACCELERATOR_LABEL} would keep its nodes unready for Cluster Autoscaler. Give it a short "
            "--node-info-cache-expire-time, and a --startup-taint that is lifted once the devices appear"
        )
        yield Finding(f"group/{pool.name}", Severity.WARNING, Why("PeerNeedsFlag", message))
    for member in pool.members:
        if not (node := member.node) or member.state in (NodeState.LEAVING, NodeState.STOPPED):
            continue
        harmful = _only_other_names(node.allocatable) or (unknown_to_it and not node.allocatable.get(NVIDIA_GPU))
        value = (pool.shape_of(member.instance) or shape).labels.get(marks.ACCELERATOR_LABEL)
        if harmful and marks.LABELLED in node.annotations:
            why = Why("LabelHarmful", f"take {marks.ACCELERATOR_LABEL} off {node.name}, which has no {NVIDIA_GPU}")
            yield Mark(
                pool.name, node.name, why, Frozen({marks.ACCELERATOR_LABEL: None}), Frozen({marks.LABELLED: None})
            )
        elif value and not harmful and marks.ACCELERATOR_LABEL not in node.labels:
            why = Why("LabelMissing", f"label {node.name} {marks.ACCELERATOR_LABEL}={value}")
            yield Mark(
                pool.name, node.name, why, Frozen({marks.ACCELERATOR_LABEL: value}), Frozen({marks.LABELLED: "1"})
            )


def _only_other_names(resources: Frozen[int]) -> bool:
    return bool(accelerators(resources)) and not resources.get(NVIDIA_GPU)
