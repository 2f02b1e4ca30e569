"""Label nodes so that Cluster Autoscaler does not use a broken one as a template.

Cluster Autoscaler keeps the last Ready node of a group as that group's template for ten years, even one that shows 0
GPUs, and tags do not override that. It skips such a node only if the node has the accelerator label.
"""

from collections.abc import Iterator

from gpuscaler.decide.view.cluster import GroupView
from gpuscaler.model import well_known
from gpuscaler.model.actions import PatchNode
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.group import Mode
from gpuscaler.model.plan import Finding, NodeState, Severity
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import NVIDIA_GPU
from gpuscaler.model.why import Why
from gpuscaler.predict.dra import is_dra_only
from gpuscaler.predict.learning import accelerators, has_accelerators


def label_nodes(group: GroupView) -> Iterator[PatchNode | Finding]:
    """Add the accelerator label to the group's nodes, and remove it where it would keep them unready for Cluster
    Autoscaler.
    """
    node_template = group.node_template
    if group.asg.mode is Mode.OBSERVE or not node_template or NVIDIA_GPU not in node_template.hardware:
        return
    unknown_to_it = _only_other_names(node_template.allocatable)
    if unknown_to_it and (group.asg.mode is Mode.ASSIST or group.shared_with_cluster_autoscaler):
        message = (
            f"group {group.name} advertises only "
            f"{', '.join(accelerators(node_template.allocatable))}, so the label "
            f"{well_known.ACCELERATOR_LABEL} would keep its nodes unready for Cluster Autoscaler. Give it a short "
            "--node-info-cache-expire-time, and a --startup-taint that is lifted once the devices appear"
        )
        yield Finding(f"group/{group.name}", Severity.WARNING, Why(Reason.PEER_NEEDS_FLAG, message))
    for node_view in group.nodes:
        if not (node := node_view.node) or node_view.state in (NodeState.LEAVING, NodeState.STOPPED):
            continue
        is_served_otherwise = unknown_to_it or is_dra_only(node_template) or has_accelerators(node)
        harmful = is_served_otherwise and not node.allocatable.get(NVIDIA_GPU)
        value = (group.node_template_of(node_view.instance) or node_template).labels.get(well_known.ACCELERATOR_LABEL)
        if harmful and well_known.LABELLED in node.annotations:
            why = Why(
                Reason.LABEL_HARMFUL, f"take {well_known.ACCELERATOR_LABEL} off {node.name}, which has no {NVIDIA_GPU}"
            )
            yield PatchNode(
                group.name,
                node.name,
                why,
                FrozenDict({well_known.ACCELERATOR_LABEL: None}),
                FrozenDict({well_known.LABELLED: None}),
            )
        elif value and not harmful and well_known.ACCELERATOR_LABEL not in node.labels:
            why = Why(Reason.LABEL_MISSING, f"label {node.name} {well_known.ACCELERATOR_LABEL}={value}")
            yield PatchNode(
                group.name,
                node.name,
                why,
                FrozenDict({well_known.ACCELERATOR_LABEL: value}),
                FrozenDict({well_known.LABELLED: "1"}),
            )


def _only_other_names(resources: FrozenDict[int]) -> bool:
    return bool(accelerators(resources)) and not resources.get(NVIDIA_GPU)
